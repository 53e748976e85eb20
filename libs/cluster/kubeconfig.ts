import { existsSync } from "node:fs";
import { isIPv6 } from "node:net";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
// The package's entry point and its KubeConfig class both load its generated API, which costs a second and 100 MB.
import {
  newClusters,
  newContexts,
  newUsers,
  type Cluster,
  type Context,
  type User,
} from "@kubernetes/client-node/dist/config_types.js";
import { parse } from "yaml";
import { readTextFile } from "../platform/text-file.js";
import { UsageError } from "../platform/usage-error.js";

/** Which kubeconfig and context a cluster is reached with. */
export interface ClusterSettings {
  readonly kubeconfig?: string;
  readonly context?: string;
}

/** A kubeconfig's chosen context, with absolute paths. */
export interface Login {
  readonly cluster: Cluster;
  readonly user: User & { readonly tokenFile?: string };
}

interface Kubeconfig {
  readonly clusters: readonly Cluster[];
  readonly users: readonly Login["user"][];
  readonly contexts: readonly Context[];
  readonly current?: string;
}

interface Exec {
  apiVersion?: string;
  command?: string;
  env?: { name: string; value: string }[] | null;
}

interface KubeconfigFile {
  clusters?: unknown;
  users?: { user?: { tokenFile?: string } }[];
  contexts?: unknown;
  "current-context"?: string;
}

const ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount";

/** What kubectl does for a plugin, and the client library does not. */
function asKubectlRuns(exec: Exec, folder: string): Exec {
  const { apiVersion, command, env } = exec;
  const info = JSON.stringify({ apiVersion, kind: "ExecCredential", spec: { interactive: false } });
  return {
    ...exec,
    command: command?.includes("/") ? resolve(folder, command) : command,
    env: [...(env ?? []), { name: "KUBERNETES_EXEC_INFO", value: info }],
  };
}

function readOne(path: string, fix: string): Kubeconfig {
  const text = readTextFile(path, fix);
  const beside = (file: string | undefined): string | undefined => (file ? resolve(dirname(path), file) : undefined);
  try {
    const file = (parse(text, { uniqueKeys: false, merge: true, logLevel: "error" }) ?? {}) as KubeconfigFile;
    return {
      clusters: newClusters(file.clusters).map((cluster) => ({ ...cluster, caFile: beside(cluster.caFile) })),
      users: newUsers(file.users).map((user, index) => ({
        ...user,
        certFile: beside(user.certFile),
        keyFile: beside(user.keyFile),
        tokenFile: beside(file.users?.[index]?.user?.tokenFile),
        exec: user.exec ? asKubectlRuns(user.exec as Exec, dirname(path)) : undefined,
      })),
      contexts: newContexts(file.contexts),
      current: file["current-context"],
    };
  } catch (cause) {
    // A parser's message goes on to quote the file, which holds credentials.
    throw new UsageError(`${path} is not a kubeconfig: ${(cause as Error).message.split(/:?\n/)[0]}. ${fix}`);
  }
}

function podAccount(host: string, port = "443"): Kubeconfig {
  const name = "in-cluster";
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return {
    clusters: [{ name, server, caFile: `${ACCOUNT_FOLDER}/ca.crt`, skipTLSVerify: false }],
    users: [{ name, tokenFile: `${ACCOUNT_FOLDER}/token` }],
    contexts: [{ name, cluster: name, user: name }],
    current: name,
  };
}

function defaultConfigs(fix: string): Kubeconfig[] {
  const { KUBECONFIG, KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT } = process.env;
  const listed = KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const present = (listed.length > 0 ? listed : [join(homedir(), ".kube", "config")]).filter((path) =>
    existsSync(path),
  );
  if (present.length > 0) return present.map((path) => readOne(path, fix));
  if (listed.length > 0) throw new UsageError(`KUBECONFIG names ${listed.join(", ")}: no such file. ${fix}`);
  if (!KUBERNETES_SERVICE_HOST) throw new UsageError(`There is no kubeconfig, and this is not a Pod. ${fix}`);
  return [podAccount(KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT)];
}

/** From the given file, else KUBECONFIG, ~/.kube/config or the Pod's account. Throws `UsageError`. */
export function loadLogin(clusterName: string, settings: ClusterSettings): Login {
  const fix = settings.kubeconfig
    ? `Correct clusters.${clusterName}.kubeconfig.`
    : `Set KUBECONFIG, or clusters.${clusterName}.kubeconfig in the configuration.`;
  // As kubectl merges: the first file to name something wins.
  const files = settings.kubeconfig ? [readOne(settings.kubeconfig, fix)] : defaultConfigs(fix);
  const contexts = files.flatMap((file) => file.contexts);
  const wanted = settings.context ?? files.find(({ current }) => current)?.current ?? "";
  const context = contexts.find(({ name }) => name === wanted);
  const cluster = files.flatMap(({ clusters }) => clusters).find(({ name }) => name === context?.cluster);
  const user = files.flatMap(({ users }) => users).find(({ name }) => name === context?.user);
  if (cluster && URL.canParse(cluster.server)) return { cluster, user: user ?? { name: "anonymous" } };
  const names = contexts.map(({ name }) => name);
  throw new UsageError(
    `The kubeconfig of cluster "${clusterName}" has no usable context "${wanted}". ` +
      (names.length > 0 ? `Set clusters.${clusterName}.context to one of: ${names.join(", ")}` : fix),
  );
}
