import { writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { parseAllDocuments } from "yaml";
import type { FleetSettings } from "../../cluster/fleet-secrets.js";
import { readTextFile } from "../../platform/text-file.js";
import { BUILT_INS } from "../../runtime/config/built-ins.js";
import { loadConfig, type Config } from "../../runtime/config/config.js";
import type { ClusterSettings } from "../../runtime/config/schema.js";
import { moduleSettingNames } from "../../sdk/module-setting.js";
import { needsWebhook } from "../manifests/conversions.js";
import { crdsFor } from "../manifests/crds.js";
import type { Manifest } from "../manifests/manifest.js";

export interface ProjectRequest {
  readonly config: string;
  /** Where to write the configuration that the services get. */
  readonly copy: string;
  /** Stands for the cluster `default`. Without it, every cluster is in the services' KUBECONFIG. */
  readonly cluster?: ClusterSettings;
}

/** What `reckon dev` needs to know of a configuration, as plain data. */
export interface Project {
  readonly name: string;
  readonly controllers: readonly string[];
  readonly files: readonly string[];
  readonly sensitive: boolean;
  readonly hasWebhooks: boolean;
  readonly clusters: readonly {
    readonly name: string;
    readonly settings: ClusterSettings;
    readonly crds: Manifest[];
  }[];
  readonly fleets: readonly { readonly name: string; readonly settings: FleetSettings; readonly crds: Manifest[] }[];
}

interface Written {
  readonly controllers: readonly { readonly use: string; readonly settings?: Record<string, unknown> | null }[];
}

/** The file's own values, with paths that hold from any folder. */
function withAbsoluteModules(path: string, { plans }: Config): Written {
  const documents = parseAllDocuments(readTextFile(path, "Give the file with --config."), { merge: true });
  const written = documents.map((document) => document.toJS() as unknown).find(Boolean) as Written;
  const controllers = written.controllers.map(({ use, settings, ...entry }, index) => {
    const modules = moduleSettingNames(plans[index]?.definition.settings).flatMap((name) =>
      typeof settings?.[name] === "string" ? [[name, resolve(dirname(path), settings[name])] as const] : [],
    );
    const place = BUILT_INS.includes(use) ? use : resolve(dirname(path), use);
    return { ...entry, use: place, settings: { ...settings, ...Object.fromEntries(modules) } };
  });
  return { ...written, controllers };
}

/** Loads the author's modules into this process. Throws `UsageError`. */
export async function readProject({ config: path, copy, cluster: given }: ProjectRequest): Promise<Project> {
  const config = await loadConfig(path);
  const crdsIn = (cluster: string): Manifest[] => crdsFor(config, { upstream: !given, cluster });
  // Local clusters share one API server, unless a controller reaches from one into another.
  const apart = config.plans.flatMap(({ cluster, rosters }) =>
    rosters.flatMap((one) => (one.across === "cluster" ? [cluster, one.cluster] : [])),
  );
  const local = (name: string): ClusterSettings =>
    name !== "default" && apart.includes(name) ? { context: name } : {};
  const clusters = [...config.clusters].map(([name, configured]) => ({
    name,
    settings: given ? (name === "default" ? given : configured) : local(name),
    crds: crdsIn(name),
  }));
  const settings = Object.fromEntries(clusters.map((one) => [one.name, one.settings]));
  // The local bus is one server, whatever production has.
  const bus = { maxBytes: String(config.bus.maxBytes) };
  writeFileSync(copy, JSON.stringify({ ...withAbsoluteModules(path, config), clusters: settings, bus }, null, 2));
  return {
    name: config.name,
    controllers: config.plans.map(({ name }) => name),
    files: config.files,
    sensitive: config.plans.some(({ sensitive }) => sensitive),
    hasWebhooks: needsWebhook(config.plans),
    clusters,
    fleets: [...(config.fleets ?? [])].map(([name, settings]) => ({ name, settings, crds: crdsIn(name) })),
  };
}
