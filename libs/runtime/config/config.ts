import { readdirSync } from "node:fs";
import { extname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { FleetSettings } from "../../cluster/fleet-secrets.js";
import { checkDefinition } from "../../core/controller/definition.js";
import { planController, SettingsError, type Plan } from "../../core/controller/plan.js";
import { shortDigest } from "../../platform/short-digest.js";
import { UsageError } from "../../platform/usage-error.js";
import { isJsonObject } from "../../sdk/merge-patch.js";
import { moduleSettingNames } from "../../sdk/module-setting.js";
import { formatSelector, parseSelector } from "../../sdk/selector.js";
import { BUILT_INS } from "./built-ins.js";
import { readConfigFile, type ConfigFile } from "./config-file.js";
import type { DeploySettings } from "./deploy-schema.js";
import { hashFiles, loadModule, ModuleError, type LoadedModule } from "./module.js";
import type { ClusterSettings, ConfigValues, ControllerEntry } from "./schema.js";

/** Where a controller's code came from. */
export interface ControllerModule {
  /** With its local imports. Absent for a built-in. */
  readonly code?: string;
  /** For each setting that names a module: the hash of that. */
  readonly settingHashes: Readonly<Record<string, string>>;
}

/** A configuration with its controllers loaded. */
export interface Config {
  readonly name: string;
  /** The clusters that some controller uses, with absolute paths. */
  readonly clusters: ReadonlyMap<string, ClusterSettings>;
  /** The fleets that some controller names. */
  readonly fleets?: ReadonlyMap<string, FleetSettings>;
  readonly plans: readonly Plan[];
  /** By controller. */
  readonly modules?: ReadonlyMap<string, ControllerModule>;
  readonly bus: { readonly replicas: number; readonly maxBytes: number };
  readonly webhooks?: ConfigValues["webhooks"];
  readonly deploy?: DeploySettings;
  /** Its streams will come from `reckon copy`, so the services make none. */
  readonly awaitsCopy?: boolean;
  readonly historyWindowMs: number;
  readonly watchTimeoutMs: number;
  readonly drainTimeoutMs: number;
  /** The configuration file, and every module of the author's that it loaded. */
  readonly files: readonly string[];
}

async function loadBuiltIn(name: string): Promise<LoadedModule> {
  const folder = fileURLToPath(new URL(`../../controllers/${name}`, import.meta.url));
  const code = readdirSync(folder).filter((file) => /(?<!\.d)\.(js|ts|json)$/.test(file));
  const entry = pathToFileURL(join(folder, `index${extname(import.meta.url)}`));
  const { default: exported } = (await import(entry.href)) as { default: unknown };
  return { exported, hash: hashFiles(code.map((file) => join(folder, file))), files: [] };
}

const sortedKeys = (_: string, value: unknown): unknown =>
  isJsonObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

async function loadEntry(
  file: ConfigFile,
  entry: ControllerEntry,
  index: number,
  files: string[],
): Promise<[Plan, ControllerModule]> {
  const fail = (keys: PropertyKey[], message: string): UsageError =>
    file.errorFor([{ path: ["controllers", index, ...keys], message }]);
  const load = async (keys: PropertyKey[], path: string): Promise<LoadedModule> => {
    const loaded = await loadModule(resolve(file.folder, path)).catch((error: unknown) => {
      throw error instanceof ModuleError ? fail(keys, `${path} ${error.message}`) : error;
    });
    files.push(...loaded.files);
    return loaded;
  };

  const { use, cluster, name, concurrency, timeout: timeoutMs, rollout } = entry;
  if (cluster !== "default" && !Object.hasOwn(file.values.clusters, cluster)) {
    const known = new Set(["default", ...Object.keys(file.values.clusters)]);
    throw fail(
      ["cluster"],
      `unknown cluster "${cluster}". Add it under \`clusters\`, or use one of: ${[...known].join(", ")}`,
    );
  }
  if (!BUILT_INS.includes(use) && !/[./\\]/.test(use)) {
    throw fail(
      ["use"],
      `unknown controller "${use}". Give the path of a module, such as ./${use}.ts, or one of: ${BUILT_INS.join(", ")}`,
    );
  }
  const { exported, hash, code } = await (BUILT_INS.includes(use) ? loadBuiltIn(use) : load(["use"], use));

  try {
    const settings = { ...entry.settings };
    const settingHashes: Record<string, string> = {};
    for (const setting of moduleSettingNames(checkDefinition(exported).settings)) {
      const path = settings[setting];
      if (typeof path === "string")
        ({ exported: settings[setting], hash: settingHashes[setting] } = await load(["settings", setting], path));
    }
    const plan = planController(exported, { settings, name, cluster, concurrency, timeoutMs, rollout, code });
    for (const roster of plan.rosters) {
      const key = roster.across === "fleet" ? "fleets" : "clusters";
      const known = [...(key === "clusters" ? ["default"] : []), ...Object.keys(file.values[key])];
      if (known.includes(roster.cluster)) continue;
      const choice = known.length > 0 ? `, or use one of: ${[...new Set(known)].join(", ")}` : "";
      throw new Error(`unknown ${key.slice(0, -1)} "${roster.cluster}". Add it under \`${key}\`${choice}`);
    }
    const hashed = { ...entry.settings, ...settingHashes };
    const identity = JSON.stringify([hash, hashed, plan.sources.map(({ id }) => id)], sortedKeys);
    const revision = shortDigest(identity);
    return [
      { ...plan, revision },
      { code, settingHashes },
    ];
  } catch (error) {
    if (error instanceof UsageError) throw error;
    if (!(error instanceof SettingsError))
      throw fail(["use"], `${use}: ${error instanceof Error ? error.message : String(error)}`);
    throw file.errorFor(
      error.problems.map(({ path, message }) => ({ path: ["controllers", index, "settings", ...path], message })),
    );
  }
}

/** Throws `UsageError` with the file, the key and the fix. */
export async function loadConfig(path: string): Promise<Config> {
  const file = readConfigFile(path);
  const { name, controllers, clusters, bus, webhooks, deploy, historyWindow, watchTimeout, drainTimeout } = file.values;
  const files = [resolve(path)];
  const clash = Object.keys(file.values.fleets).find((one) => one === "default" || Object.hasOwn(clusters, one));
  if (clash !== undefined)
    throw file.errorFor([{ path: ["fleets", clash], message: "is also the name of a cluster. Rename one" }]);
  const plans: Plan[] = [];
  const modules = new Map<string, ControllerModule>();
  for (const [index, entry] of controllers.entries()) {
    const [plan, module] = await loadEntry(file, entry, index, files);
    const twin = plans.findIndex((other) => other.name === plan.name);
    if (twin >= 0) {
      const message = `duplicate name "${plan.name}", also that of controllers[${twin}]. Remove one, or give one its own \`name\``;
      throw file.errorFor([{ path: ["controllers", index], message }]);
    }
    plans.push(plan);
    modules.set(plan.name, module);
  }
  const rosters = plans.flatMap((plan) => plan.rosters);
  const fleets = Object.entries(file.values.fleets)
    .filter(([fleet]) => rosters.some(({ cluster }) => cluster === fleet))
    .map(([fleet, { secrets }]): [string, FleetSettings] => {
      const { namespace, labels, key, suffix } = secrets;
      const reserved = ["default", ...Object.keys(clusters)];
      return [
        fleet,
        { namespace, selector: formatSelector(parseSelector(labels ?? "")), key, suffix: suffix ?? "", reserved },
      ];
    });
  const names = [...plans, ...rosters].map((one) =>
    "across" in one && one.across === "fleet" ? "default" : one.cluster,
  );
  const used = names.map((cluster): [string, ClusterSettings] => {
    const { kubeconfig, context } = Object.hasOwn(clusters, cluster) ? (clusters[cluster] ?? {}) : {};
    return [cluster, { kubeconfig: kubeconfig && resolve(file.folder, kubeconfig), context }];
  });
  return {
    name,
    clusters: new Map(used),
    ...(fleets.length > 0 && { fleets: new Map(fleets) }),
    plans,
    modules,
    bus,
    webhooks,
    deploy,
    historyWindowMs: historyWindow,
    watchTimeoutMs: watchTimeout,
    drainTimeoutMs: drainTimeout,
    files: [...new Set(files)],
  };
}
