import { createHash } from "node:crypto";
import { toYaml } from "../../platform/yaml.js";
import { installationLabels } from "./labels.js";

export interface Manifest {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: {
    readonly name: string;
    readonly namespace?: string;
    readonly labels?: Readonly<Record<string, string>>;
    readonly annotations?: Readonly<Record<string, string>>;
  };
  readonly [field: string]: unknown;
}

/** One installation in one namespace. */
export interface Site {
  readonly name: string;
  readonly namespace: string;
}

export function metadataOf({ name, namespace }: Site, component: string): Manifest["metadata"] {
  return { name: `${name}-${component}`, namespace, labels: installationLabels(name, component) };
}

/** Named after its content, so that a change rolls the Pods, and an old Pod that restarts still finds its own. */
export function contentConfigMap(site: Site, component: string, data: Readonly<Record<string, string>>): Manifest {
  const hash = createHash("sha256").update(JSON.stringify(data)).digest("hex").slice(0, 10);
  const metadata = metadataOf(site, component);
  return {
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { ...metadata, name: `${metadata.name}-${hash}` },
    immutable: true,
    data,
  };
}

export function formatYaml(manifests: readonly Manifest[]): string {
  return manifests.map((manifest) => `---\n${toYaml(manifest)}`).join("");
}
