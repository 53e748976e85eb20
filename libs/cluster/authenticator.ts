import { readFileSync } from "node:fs";
import type { Agent } from "node:http";
import type { RequestOptions } from "node:https";
import type { Login } from "./kubeconfig.js";

/** What it takes to call a cluster as one user, for now. */
export interface Proof {
  readonly tls: Pick<RequestOptions, "ca" | "cert" | "key">;
  readonly headers: Readonly<Record<string, string>>;
  /** Only for a cluster behind a `proxy-url`. */
  readonly proxyAgent?: Agent;
}

const pem = (file: string | undefined, data: string | undefined): Buffer | undefined =>
  data ? Buffer.from(data, "base64") : file ? readFileSync(file) : undefined;

/** What the kubeconfig holds itself, or names files for. Those are read each time, since they rotate. */
function ownProof({ cluster, user }: Login): Proof {
  const token = user.tokenFile ? readFileSync(user.tokenFile, "utf8") : user.token;
  const basic = user.username && `Basic ${Buffer.from(`${user.username}:${user.password}`).toString("base64")}`;
  const authorization = token ? `Bearer ${token.trim()}` : basic;
  return {
    tls: {
      ca: pem(cluster.caFile, cluster.caData),
      cert: pem(user.certFile, user.certData),
      key: pem(user.keyFile, user.keyData),
    },
    headers: {
      ...(authorization && { authorization }),
      ...(user.impersonateUser && { "impersonate-user": user.impersonateUser }),
    },
  };
}

/** Plugins, auth providers and proxies are the client library's job. It is loaded only for them. */
export function authenticatorFor(login: Login): () => Promise<Proof> {
  const { cluster, user } = login;
  if (!user.exec && !user.authProvider && !cluster.proxyUrl) return async () => ownProof(login);

  const loading = import("@kubernetes/client-node/dist/config.js").then(({ KubeConfig }) => {
    const config = new KubeConfig();
    // The library refuses plain HTTP, as `kubectl proxy` serves it, unless verification is off.
    config.loadFromClusterAndUser(
      { ...cluster, skipTLSVerify: cluster.skipTLSVerify || cluster.server.startsWith("http:") },
      user,
    );
    return config;
  });
  return async () => {
    const options: RequestOptions & { headers: Record<string, string> } = { headers: {} };
    await (await loading).applyToHTTPSOptions(options);
    const { ca, cert, key, agent } = options;
    const authorization = options.headers.Authorization?.trim();
    return {
      tls: { ca, cert, key },
      headers: { ...ownProof(login).headers, ...(authorization && { authorization }) },
      proxyAgent: cluster.proxyUrl ? (agent as Agent) : undefined,
    };
  };
}
