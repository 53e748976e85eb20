import { z } from "zod";
import { explainIssues } from "../../core/controller/issues.js";
import { messageOf } from "../../platform/error-message.js";
import { readTextFile } from "../../platform/text-file.js";
import { UsageError } from "../../platform/usage-error.js";
import { defineKind, type KindNames } from "../../sdk/kind.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import { parseManifests, type ObjectRef } from "../stack/manifests.js";
import { shapeOf, type Shape } from "./shape.js";

/** The one version of a CRD that is imported. */
export interface Crd {
  /** `plural.group`. */
  readonly name: string;
  readonly names: KindNames;
  readonly shape: Shape;
}

export interface FileContents {
  readonly crds: Crd[];
  /** What was passed over, and why. */
  readonly skipped: string[];
}

const LARGEST_MIB = 32;
const CRD = "CustomResourceDefinition";
const API_VERSION = "apiextensions.k8s.io/v1";

const crdSchema = z.object({
  apiVersion: z.literal(API_VERSION, `only ${API_VERSION} is read, as Kubernetes has served no other since 1.22`),
  spec: z.object({
    group: z.string(),
    scope: z.enum(["Namespaced", "Cluster"]),
    names: z.object({ kind: z.string(), plural: z.string() }),
    versions: z.array(
      z.object({
        name: z.string(),
        served: z.boolean(),
        storage: z.boolean(),
        subresources: z.object({ status: z.object({}).nullish() }).nullish(),
        schema: z.object({ openAPIV3Schema: z.unknown().optional() }).nullish(),
      }),
    ),
  }),
});

function objectsIn(text: string): unknown[] {
  let objects: ObjectRef[];
  try {
    objects = parseManifests(text, "the file");
  } catch (cause) {
    const [problem = ""] = messageOf(cause).split("\n");
    const fix = text.includes("{{") ? "If it is a Helm template, render it with `helm template`." : "Correct the file.";
    throw new Error(`${problem.replace(/[.:]$/, "")}. ${fix}`, { cause });
  }
  // The API server's own lists name the type of their items only once.
  return objects.flatMap((object): unknown[] => {
    const items = fieldOf(object, "items");
    if (fieldOf(object, "kind") !== `${CRD}List` || !Array.isArray(items)) return [object];
    return items.map((item: object) => ({ apiVersion: object.apiVersion, kind: CRD, ...item }));
  });
}

/** The stored version, or else the first that is served. `undefined` if none is. */
function crdOf(object: unknown): Crd | undefined {
  const { data, error } = crdSchema.safeParse(object);
  if (error) {
    const problems = explainIssues(error, crdSchema);
    throw new Error(problems[0]?.startsWith("apiVersion") ? problems[0] : problems.join("; "));
  }
  const { group, scope, names, versions } = data.spec;
  const served = versions.filter((one) => one.served);
  const version = served.find((one) => one.storage) ?? served[0];
  if (!version) return undefined;
  const kind: KindNames = {
    apiVersion: `${group}/${version.name}`,
    kind: names.kind,
    plural: names.plural,
    namespaced: scope === "Namespaced",
    statusSubresource: Boolean(version.subresources?.status),
    external: true,
  };
  // The names become a file's name and an identifier, which this check makes safe.
  defineKind(kind);
  const shape = shapeOf(version.schema?.openAPIV3Schema ?? {}, [version.name]);
  return { name: `${names.plural}.${group}`, names: kind, shape };
}

function contentsOf(objects: readonly unknown[]): FileContents {
  const given = objects.filter((object) => fieldOf(object, "kind") === CRD);
  const contents: FileContents = { crds: [], skipped: given.length === 0 ? ["it holds no CRD"] : [] };
  for (const [index, object] of given.entries()) {
    const name = fieldOf(fieldOf(object, "metadata"), "name");
    const label = `the CRD ${typeof name === "string" ? name : `number ${index + 1}`}`;
    try {
      const crd = crdOf(object);
      if (crd) contents.crds.push(crd);
      else contents.skipped.push(`${label} serves no version`);
    } catch (cause) {
      const problem = messageOf(cause).replace(/^defineKind: |\.$/g, "");
      throw new Error(`${label}: ${problem}. Correct it, or take it from a cluster: kubectl get crd NAME -o yaml`, {
        cause,
      });
    }
  }
  return contents;
}

/** The CRDs in a YAML or JSON file. Objects of other kinds, as in an installation's bundle, are passed over. */
export function readCrds(file: string): FileContents {
  const text = readTextFile(file, "Name YAML or JSON files with CRDs, such as crds/*.yaml.", LARGEST_MIB);
  try {
    return contentsOf(objectsIn(text));
  } catch (cause) {
    throw new UsageError(`${file}: ${messageOf(cause)}`, { cause });
  }
}
