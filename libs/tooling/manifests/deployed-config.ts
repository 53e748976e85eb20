import { existsSync } from "node:fs";
import { dirname, join, posix, relative, resolve, sep } from "node:path";
import { parseAllDocuments, stringify } from "yaml";
import { readTextFile } from "../../platform/text-file.js";
import { UsageError } from "../../platform/usage-error.js";
import { BUILT_INS } from "../../runtime/config/built-ins.js";
import type { Config } from "../../runtime/config/config.js";
import type { ClusterSettings } from "../../runtime/config/schema.js";
import { moduleSettingNames } from "../../sdk/module-setting.js";

interface Written {
  readonly controllers: readonly {
    readonly use: string;
    readonly settings?: Readonly<Record<string, unknown>> | null;
  }[];
  readonly bus?: object | null;
}

export const kubeconfigFolder = (cluster: string): string => `/etc/reckon/clusters/${cluster}`;

/** A cluster that the configuration says nothing about is the one that the Pods run in. */
export const isRemote = ({ kubeconfig, context }: ClusterSettings = {}): boolean => Boolean(kubeconfig ?? context);

/** Whether this cluster or fleet is the cluster that the Pods run in. */
export const isHome = ({ clusters, fleets }: Config, name: string): boolean =>
  !fleets?.has(name) && !isRemote(clusters.get(name));

/** The nearest folder with a package.json, from `folder` up; else `folder`. */
function projectRoot(folder: string): string {
  for (let at = folder; ; at = dirname(at)) {
    if (existsSync(join(at, "package.json"))) return at;
    if (at === dirname(at)) return folder;
  }
}

/** The configuration file as the Pods read it: modules where the image has them, and kubeconfigs where they are mounted. */
export function deployedConfig(config: Config, appDir: string, busReplicas: number | undefined): string {
  const [path = ""] = config.files;
  const root = projectRoot(dirname(path));
  const inImage = (module: string): string => {
    const parts = relative(root, resolve(dirname(path), module)).split(sep);
    if (parts[0] !== "..") return posix.join(appDir, ...parts);
    throw new UsageError(
      `${module} is outside the project at ${root}, so the image would not hold it. Move it inside.`,
    );
  };
  const documents = parseAllDocuments(readTextFile(path, "Give the configuration file with --config."), {
    merge: true,
  });
  const written = documents.map((document) => document.toJS() as Written | null).find(Boolean);

  const controllers = written?.controllers.map((entry, index) => {
    const settings = { ...entry.settings };
    for (const name of moduleSettingNames(config.plans[index]?.definition.settings)) {
      if (typeof settings[name] === "string") settings[name] = inImage(settings[name]);
    }
    const use = BUILT_INS.includes(entry.use) ? entry.use : inImage(entry.use);
    return { ...entry, use, settings: entry.settings ? settings : undefined };
  });
  const clusters = [...config.clusters].flatMap(([name, settings]): [string, ClusterSettings][] =>
    isRemote(settings)
      ? [[name, { ...settings, kubeconfig: `${kubeconfigFolder(name)}/kubeconfig` }]]
      : name === "default"
        ? []
        : [[name, {}]],
  );
  const bus = busReplicas === undefined ? written?.bus : { ...written?.bus, replicas: busReplicas };
  const deployed = {
    ...written,
    controllers,
    clusters: clusters.length > 0 ? Object.fromEntries(clusters) : undefined,
    bus,
    deploy: undefined,
  };
  return stringify(deployed, { lineWidth: 0, aliasDuplicateObjects: false });
}
