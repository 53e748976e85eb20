import { readFileSync } from "node:fs";
import { runPlugin, type PluginCredential } from "./exec-plugin.js";
import type { UserEntry } from "./kubeconfig-entries.js";
import type { Login } from "./kubeconfig.js";

/** What it takes to call a cluster as one user, for now. */
export interface Proof {
  readonly tls: { readonly ca?: Buffer; readonly cert?: Buffer | string; readonly key?: Buffer | string };
  readonly headers: Readonly<Record<string, string | string[]>>;
  readonly expiresAtMs?: number;
}

const pem = (file: string | undefined, data: string | undefined): Buffer | undefined =>
  data ? Buffer.from(data, "base64") : file ? readFileSync(file) : undefined;

/** Node writes a header's characters as single bytes, and the server reads them as UTF-8. */
const utf8 = (text: string): string => Buffer.from(text).toString("latin1");

function impersonation(user: UserEntry): Proof["headers"] {
  const inName = (key: string): string => encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  const wanted: [string, readonly (string | undefined)[] | undefined][] = [
    ["user", [user.as]],
    ["uid", [user["as-uid"]]],
    ["group", user["as-groups"]],
    ...Object.entries(user["as-user-extra"] ?? {}).map(([key, values]): [string, string[] | undefined] => [
      `extra-${inName(key)}`,
      values,
    ]),
  ];
  return Object.fromEntries(
    wanted.flatMap(([name, all = []]) => {
      const values = all.filter((value) => value !== undefined).map(utf8);
      return values.length > 0 ? [[`impersonate-${name}`, values]] : [];
    }),
  );
}

/** The file wins, and the token beside it stands in while the file cannot be read. */
function tokenOf({ token, tokenFile }: UserEntry): string | undefined {
  try {
    return tokenFile ? readFileSync(tokenFile, "utf8") : token;
  } catch (error) {
    if (token) return token;
    throw error;
  }
}

const bearer = (token: string | undefined): Proof["headers"] =>
  token ? { authorization: `Bearer ${token.trim()}` } : {};

/** What the kubeconfig holds itself, or names files for. Those are read each time, since they rotate. */
function ownProof({ cluster, user }: Login): Proof {
  const basic = user.username && Buffer.from(`${user.username}:${user.password ?? ""}`).toString("base64");
  const cert = pem(user["client-certificate"], user["client-certificate-data"]);
  return {
    tls: {
      ca: pem(cluster["certificate-authority"], cluster["certificate-authority-data"]),
      cert,
      key: cert && pem(user["client-key"], user["client-key-data"]),
    },
    headers: { ...(basic && { authorization: `Basic ${basic}` }), ...bearer(tokenOf(user)), ...impersonation(user) },
  };
}

/** The providers that kubectl has dropped are the client library's job. It is loaded only for them. */
function providerTokens({ name, config }: NonNullable<UserEntry["auth-provider"]>): () => Promise<string | undefined> {
  // Renewing the token could use up the refresh token that kubectl has stored. After a 401, the file is read again.
  if (name === "oidc") return async () => String(config?.["id-token"] ?? "");
  // The package's entry point also loads its generated API, which costs a second and 100 MB.
  const loading = import("@kubernetes/client-node/dist/config.js").then(({ KubeConfig }) => {
    const library = new KubeConfig();
    const cluster = { name: "cluster", server: "https://unused.invalid", skipTLSVerify: false };
    library.loadFromClusterAndUser(cluster, { name: "user", authProvider: { name, config } });
    return library;
  });
  return async () => {
    const headers: Record<string, string> = {};
    const options = { headers };
    await (await loading).applyToHTTPSOptions(options);
    return options.headers.Authorization?.replace(/^Bearer /, "");
  };
}

/** Its function is called once at a time. A plugin's answer is kept until it expires. */
export function authenticatorFor(login: Login): () => Promise<Proof> {
  const { exec, "auth-provider": provider } = login.user;
  const provided = provider && providerTokens(provider);
  let kept: PluginCredential | undefined;
  return async () => {
    const own = ownProof(login);
    if (own.headers.authorization) return own;
    if (provided && !exec) return { ...own, headers: { ...own.headers, ...bearer(await provided()) } };
    // As in kubectl, a plugin runs only for a user who has no other credentials.
    if (!exec || own.tls.cert) return own;
    if (!kept || Date.now() >= kept.expiresAtMs) kept = await runPlugin(exec, login.cluster, own.tls.ca);
    const { token, cert, key, expiresAtMs } = kept;
    return { tls: { ...own.tls, cert, key }, headers: { ...own.headers, ...bearer(token) }, expiresAtMs };
  };
}
