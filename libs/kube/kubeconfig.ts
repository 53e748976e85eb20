import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
// The package's entry point also loads its generated API, which costs half a second and 100 MB.
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { parse } from "yaml";
import type { ClusterSettings } from "../config/schema.js";
import { readTextFile } from "../config/text-file.js";
import { UsageError } from "../config/usage-error.js";

export type { KubeConfig };

interface Exec {
  apiVersion?: string;
  command?: string;
  env?: { name: string; value: string }[] | null;
}

interface KubeconfigFile {
  users?: { user?: { token?: string; tokenFile?: string; exec?: Exec; "auth-provider"?: unknown } }[];
}

/** Reads one file, and makes up for what the client library does differently from kubectl. */
function readOne(path: string, fix: string): KubeConfig {
  const text = readTextFile(path, fix);
  const config = new KubeConfig();
  try {
    const file = (parse(text, { uniqueKeys: false, merge: true, logLevel: "error" }) ?? {}) as KubeconfigFile;
    for (const { user } of file.users ?? []) {
      if (user?.tokenFile) {
        user["auth-provider"] = { name: "tokenFile", config: { tokenFile: resolve(dirname(path), user.tokenFile) } };
        delete user.token;
      }
      if (!user?.exec) continue;
      const { apiVersion, command, env } = user.exec;
      if (command?.includes("/")) user.exec.command = resolve(dirname(path), command);
      const info = JSON.stringify({ apiVersion, kind: "ExecCredential", spec: { interactive: false } });
      user.exec.env = [...(env ?? []), { name: "KUBERNETES_EXEC_INFO", value: info }];
    }
    config.loadFromString(JSON.stringify(file));
    config.makePathsAbsolute(dirname(path));
  } catch (cause) {
    // A parser's message goes on to quote the file, which holds credentials.
    throw new UsageError(`${path} is not a kubeconfig: ${(cause as Error).message.split(/:?\n/)[0]}. ${fix}`);
  }
  return config;
}

/** As kubectl merges: the first file to name something wins. */
function merge(files: readonly KubeConfig[]): KubeConfig {
  const config = new KubeConfig();
  config.loadFromOptions({
    clusters: files.flatMap(({ clusters }) => clusters),
    users: files.flatMap(({ users }) => users),
    contexts: files.flatMap(({ contexts }) => contexts),
    currentContext: files.find(({ currentContext }) => currentContext)?.currentContext ?? "",
  });
  return config;
}

function defaultConfig(fix: string): KubeConfig {
  const listed = process.env.KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const present = (listed.length > 0 ? listed : [join(homedir(), ".kube", "config")]).filter((path) =>
    existsSync(path),
  );
  if (present.length > 0) return merge(present.map((path) => readOne(path, fix)));
  if (listed.length > 0) throw new UsageError(`KUBECONFIG names ${listed.join(", ")}: no such file. ${fix}`);
  if (!process.env.KUBERNETES_SERVICE_HOST)
    throw new UsageError(`There is no kubeconfig, and this is not a Pod. ${fix}`);
  const config = new KubeConfig();
  config.loadFromCluster();
  return config;
}

/** The given file, else KUBECONFIG, ~/.kube/config or the Pod's account. Throws `UsageError`. */
export function loadKubeconfig(cluster: string, { kubeconfig, context }: ClusterSettings): KubeConfig {
  const fix = kubeconfig
    ? `Correct clusters.${cluster}.kubeconfig.`
    : `Set KUBECONFIG, or clusters.${cluster}.kubeconfig in the configuration.`;
  const config = kubeconfig ? readOne(kubeconfig, fix) : defaultConfig(fix);
  if (context) config.setCurrentContext(context);
  const server = config.getCurrentContext() ? config.getCurrentCluster()?.server : undefined;
  if (server !== undefined && URL.canParse(server)) return config;
  const names = config.contexts.map(({ name }) => name);
  throw new UsageError(
    `The kubeconfig of cluster "${cluster}" has no usable context "${config.getCurrentContext() ?? ""}". ` +
      (names.length > 0 ? `Set clusters.${cluster}.context to one of: ${names.join(", ")}` : fix),
  );
}
