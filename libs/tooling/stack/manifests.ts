import { readFile, readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { type Tags, parseAllDocuments } from "yaml";

export interface ObjectRef {
  apiVersion: string;
  kind: string;
  metadata: { name?: string; namespace?: string };
}

export interface StackObject extends ObjectRef {
  metadata: {
    name?: string;
    namespace?: string;
    uid?: string;
    resourceVersion?: string;
    generation?: number;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    finalizers?: string[];
    [field: string]: unknown;
  };
  [field: string]: unknown;
}

/** An object, YAML or JSON text, or the path of a file or of a folder of such files. */
type Manifest = ObjectRef | StackObject | string | URL;
export type Manifests = Manifest | readonly Manifest[];

export function parseManifests(text: string, origin: string): ObjectRef[] {
  // Kubernetes reads YAML 1.1, with its octals (a file mode of 0644) and merge keys.
  const options = { version: "1.1", customTags: kubernetesScalars } as const;
  return parseAllDocuments(text, options).flatMap((document, index) => {
    const [error] = document.errors;
    if (error) throw new Error(`${origin} is not valid YAML: ${error.message}`);
    const value = document.toJS() as (Partial<ObjectRef> & { items?: ObjectRef[] }) | null;
    if (value === null) return [];
    if (value.kind === "List") return value.items ?? [];
    if (!value.apiVersion || !value.kind) {
      throw new Error(`Document ${index + 1} of ${origin} needs an apiVersion and a kind.`);
    }
    return [value as ObjectRef];
  });
}

/** Leaves as strings what YAML 1.1 would make a date, a clock time (12:30) or a number without digits (`.`, `e2`). */
function kubernetesScalars(tags: Tags): Tags {
  return tags.flatMap((tag): Tags => {
    if (typeof tag === "string" || tag.collection) return [tag];
    if (tag.tag === "tag:yaml.org,2002:timestamp" || tag.format === "TIME") return [];
    if (tag.tag !== "tag:yaml.org,2002:float" || !tag.test) return [tag];
    return [{ ...tag, test: new RegExp(`^(?=[-+]?\\.?\\d)${tag.test.source}`) }];
  });
}

async function readPath(path: string): Promise<ObjectRef[]> {
  if (!(await stat(path)).isDirectory()) return parseManifests(await readFile(path, "utf8"), path);
  const names = (await readdir(path)).filter((name) => /\.(ya?ml|json)$/.test(name) && !/^kustomization\./.test(name));
  return readManifests(names.sort().map((name) => pathToFileURL(join(path, name))));
}

export async function readManifests(manifests: Manifests): Promise<ObjectRef[]> {
  const objects = [manifests].flat().map(async (manifest): Promise<ObjectRef[]> => {
    if (manifest instanceof URL) return readPath(fileURLToPath(manifest));
    if (typeof manifest !== "string") return [manifest];
    return /\n|^\s*\{/.test(manifest) ? parseManifests(manifest, "the given text") : readPath(manifest);
  });
  return (await Promise.all(objects)).flat();
}
