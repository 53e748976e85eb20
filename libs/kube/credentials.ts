import { Agent as HttpAgent } from "node:http";
import { Agent, type RequestOptions } from "node:https";
import type { ClusterSettings } from "../config/schema.js";
import { loadKubeconfig, type KubeConfig } from "./kubeconfig.js";

export interface Access {
  readonly agent: HttpAgent;
  readonly authorization: string | undefined;
}

const REFRESH_MS = 30_000;
/** A server that refuses every request must not make us run an exec plugin for each. */
const RELOAD_AT_MOST_EVERY_MS = 1000;

/** A cluster's credentials and kept-alive connections. Token files, certificates and exec plugins are asked again. */
export class Credentials {
  readonly server: URL;
  #config: KubeConfig;
  #access: Promise<Access> | undefined;
  #freshUntilMs = 0;
  #reloadedAtMs = 0;
  #agent: { tls: string; agent: HttpAgent } | undefined;

  /** Throws `UsageError` if there is no usable kubeconfig. */
  constructor(
    private readonly cluster: string,
    private readonly settings: ClusterSettings,
  ) {
    this.#config = loadKubeconfig(cluster, settings);
    this.server = new URL(this.#config.getCurrentCluster()?.server ?? "");
  }

  get(): Promise<Access> {
    if (this.#access && Date.now() < this.#freshUntilMs) return this.#access;
    this.#freshUntilMs = Date.now() + REFRESH_MS;
    this.#access = this.#resolve();
    this.#access.catch(() => (this.#freshUntilMs = Date.now() + RELOAD_AT_MOST_EVERY_MS));
    return this.#access;
  }

  /** After a 401: reads everything again, and forgets cached tokens. */
  reload(): void {
    if (Date.now() - this.#reloadedAtMs < RELOAD_AT_MOST_EVERY_MS) return;
    this.#reloadedAtMs = Date.now();
    this.#config = loadKubeconfig(this.cluster, this.settings);
    this.#access = undefined;
  }

  /** After a silence: the idle connections are probably as dead as the one that went silent. */
  dropIdleConnections(): void {
    for (const socket of Object.values(this.#agent?.agent.freeSockets ?? {}).flat()) socket?.destroy();
  }

  async #resolve(): Promise<Access> {
    const options: RequestOptions & { headers: Record<string, string> } = { headers: {} };
    const cluster = this.#config.getCurrentCluster();
    const plain = this.server.protocol === "http:";
    // The library refuses plain HTTP, as `kubectl proxy` serves it, unless verification is off.
    if (plain) Object.assign(cluster ?? {}, { skipTLSVerify: true });
    await this.#config.applyToHTTPSOptions(options);

    const { ca, cert, key, rejectUnauthorized, auth, headers } = options;
    const tls = [ca, cert, key, rejectUnauthorized].map(String).join();
    if (this.#agent?.tls !== tls) {
      this.dropIdleConnections();
      const pool = { keepAlive: true, keepAliveMsecs: 15_000, noDelay: true };
      const servername = cluster?.tlsServerName;
      const direct = plain
        ? new HttpAgent(pool)
        : new Agent({
            ...pool,
            ca,
            cert,
            key,
            rejectUnauthorized: rejectUnauthorized ?? true,
            ...(servername && { servername }),
          });
      this.#agent = { tls, agent: cluster?.proxyUrl ? Object.assign(options.agent as HttpAgent, pool) : direct };
    }
    const basic = auth ? `Basic ${Buffer.from(auth).toString("base64")}` : undefined;
    return { agent: this.#agent.agent, authorization: headers.Authorization?.trim() ?? basic };
  }
}
