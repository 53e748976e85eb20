import { existsSync } from "node:fs";
import { isIPv6 } from "node:net";
import { devNull, homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { parseAllDocuments } from "yaml";
import { messageOf } from "../platform/error-message.js";
import { readTextFile } from "../platform/text-file.js";
import { UsageError } from "../platform/usage-error.js";
import { fieldOf, isJsonObject } from "../sdk/merge-patch.js";
import { clusterEntry, userEntry, type ClusterEntry, type UserEntry } from "./kubeconfig-entries.js";
import { parseProxy, proxyFromEnvironment } from "./proxy-rules.js";

/** Which kubeconfig and context a cluster is reached with. */
export interface ClusterSettings {
  readonly kubeconfig?: string;
  readonly context?: string;
  /** In place of both. */
  readonly login?: Login;
}

/** A kubeconfig's chosen context, with absolute paths. */
export interface Login {
  readonly server: URL;
  readonly proxy?: URL;
  readonly cluster: ClusterEntry;
  readonly user: UserEntry;
}

interface Kubeconfig {
  readonly path: string;
  readonly content: unknown;
}

interface Entry {
  readonly name: string;
  readonly path: string;
  readonly fields: unknown;
}

const ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount";
const POD_CONTEXT = "in-cluster";
const LARGEST_MIB = 64;

const textOf = (value: unknown): string => String(value ?? "");

function parseOne(text: string, path: string, fix: string, maxAliasCount = 10_000): Kubeconfig {
  try {
    const [document] = parseAllDocuments(text, { uniqueKeys: false, merge: true, logLevel: "error" });
    if (document?.errors[0]) throw document.errors[0];
    const content: unknown = document?.toJS({ maxAliasCount }) ?? {};
    if (!isJsonObject(content)) throw new Error("it is not a map of clusters, users and contexts");
    return { path, content };
  } catch (cause) {
    // A parser's message goes on to quote the file, which holds credentials.
    throw new UsageError(`${path} is not a kubeconfig: ${messageOf(cause).split(/:?\n/)[0]}. ${fix}`);
  }
}

/** In the order of the files. As kubectl merges, the first to have a name wins, with its whole entry. */
function entriesOf(files: readonly Kubeconfig[], type: "cluster" | "user" | "context"): Entry[] {
  return files.flatMap(({ path, content }) => {
    const list = fieldOf(content, `${type}s`);
    const entries: unknown[] = Array.isArray(list) ? list : [];
    return entries.map((entry) => ({ name: textOf(fieldOf(entry, "name")), path, fields: fieldOf(entry, type) }));
  });
}

/** It never has a proxy: one that a Pod is given for the world outside cannot reach the cluster's own Service. */
function podAccount(host: string, port = "443"): Login {
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return {
    server: new URL(server),
    cluster: clusterEntry({ server, "certificate-authority": "ca.crt" }, ACCOUNT_FOLDER),
    user: userEntry({ tokenFile: "token" }, ACCOUNT_FOLDER),
  };
}

/** An address without a scheme is plain HTTP. */
function serverOf({ server }: ClusterEntry): URL {
  const address = server.includes("://") ? server : `http://${server}`;
  if (/^https?:/i.test(address) && URL.canParse(address)) return new URL(address);
  throw new RangeError("its server is not a URL such as https://example.com:6443");
}

function loginOf(cluster: Entry, user: Entry | undefined): Login {
  const read = <T>(type: string, { name, path, fields }: Entry, parse: (fields: unknown, folder: string) => T): T => {
    try {
      return parse(fields, dirname(path));
    } catch (cause) {
      if (!(cause instanceof RangeError)) throw cause;
      throw new UsageError(`Correct the ${type} "${name}" in ${path}: ${cause.message}.`);
    }
  };
  const place = read("cluster", cluster, (fields, folder) => {
    const entry = clusterEntry(fields, folder);
    const [server, given] = [serverOf(entry), entry["proxy-url"]];
    const proxy = given ? parseProxy(given, "proxy-url") : proxyFromEnvironment(server, process.env);
    return { cluster: entry, server, proxy };
  });
  const entry = user ? read("user", user, userEntry) : {};
  if (place.cluster.server.includes("://")) return { ...place, user: entry };
  // A forgotten `https://` must not send a token in the clear, so only the impersonation is kept.
  return { ...place, user: Object.fromEntries(Object.entries(entry).filter(([field]) => /^as\b/.test(field))) };
}

/** Each would have this process run a program, or read one of its own files, for whoever wrote the kubeconfig. */
const UNSAFE = {
  exec: "a token or a client certificate",
  "auth-provider": "a token or a client certificate",
  tokenFile: "token",
  "token-file": "token",
  "client-certificate": "client-certificate-data",
  "client-key": "client-key-data",
  "certificate-authority": "certificate-authority-data",
};

/** From a kubeconfig that is not trusted: its current context, or its only one. Throws `UsageError`. */
export function untrustedLogin(text: string): Login {
  const files = [parseOne(text, "its kubeconfig", "Correct the Secret.", 100)];
  const [clusters, users, contexts] = [
    entriesOf(files, "cluster"),
    entriesOf(files, "user"),
    entriesOf(files, "context"),
  ];
  for (const [field, instead] of Object.entries(UNSAFE)) {
    if ([...clusters, ...users].some(({ fields }) => (fieldOf(fields, field) ?? "") !== ""))
      throw new UsageError(`Its kubeconfig has \`${field}\`, which a fleet refuses. Use ${instead}.`);
  }
  const current = textOf(fieldOf(files[0]?.content, "current-context"));
  const context = contexts.find(({ name }) => name === current || (current === "" && contexts.length === 1));
  const [cluster, user] = (["cluster", "user"] as const).map((type) =>
    (type === "user" ? users : clusters).find(({ name }) => name === textOf(fieldOf(context?.fields, type))),
  );
  if (context && cluster) return loginOf(cluster, user);
  throw new UsageError("Its kubeconfig has no current context with a cluster. Set `current-context`.");
}

/** From the given file, else KUBECONFIG, ~/.kube/config or the Pod's account. Throws `UsageError`. */
export function loadLogin(clusterName: string, settings: ClusterSettings): Login {
  if (settings.login) return settings.login;
  const { KUBECONFIG, KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT } = process.env;
  const fix = settings.kubeconfig
    ? `Correct clusters.${clusterName}.kubeconfig.`
    : `Set KUBECONFIG, or clusters.${clusterName}.kubeconfig in the configuration.`;
  const listed = KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const usual = (listed.length > 0 ? listed : [join(homedir(), ".kube", "config")]).filter(
    (path) => path !== devNull && existsSync(path),
  );
  const files = (settings.kubeconfig ? [settings.kubeconfig] : usual).map((path) =>
    parseOne(readTextFile(path, fix, LARGEST_MIB), path, fix),
  );
  const contexts = entriesOf(files, "context");
  const isChosen =
    Boolean(settings.kubeconfig) || listed.length > 0 || (settings.context ?? POD_CONTEXT) !== POD_CONTEXT;
  if (!isChosen && contexts.length === 0 && KUBERNETES_SERVICE_HOST)
    return podAccount(KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT);
  if (files.length === 0 && listed.length > 0)
    throw new UsageError(`KUBECONFIG names ${listed.join(", ")}: no such file. ${fix}`);
  if (files.length === 0)
    throw new UsageError(`There is no kubeconfig${KUBERNETES_SERVICE_HOST ? "" : ", and this is not a Pod"}. ${fix}`);

  const current = files.map(({ content }) => textOf(fieldOf(content, "current-context"))).find(Boolean);
  const wanted = settings.context ?? current ?? "";
  const context = contexts.find(({ name }) => name === wanted);
  const named = (type: "cluster" | "user"): Entry | undefined =>
    context && entriesOf(files, type).find(({ name }) => name === textOf(fieldOf(context.fields, type)));
  const cluster = named("cluster");
  if (cluster) return loginOf(cluster, named("user"));
  const others = contexts.map(({ name }) => name).filter((name) => name && name !== wanted);
  throw new UsageError(
    `The kubeconfig of cluster "${clusterName}" has no usable context "${wanted}"` +
      (context ? `: it lacks that context's cluster "${textOf(fieldOf(context.fields, "cluster"))}". ` : ". ") +
      (others.length > 0 ? `Set clusters.${clusterName}.context to one of: ${others.join(", ")}` : fix),
  );
}
