import { Agent as HttpAgent } from "node:http";
import { Agent } from "node:https";
import { createSecureContext } from "node:tls";
import { authenticatorFor, type Proof } from "./authenticator.js";
import { loadLogin, type ClusterSettings, type Login } from "./kubeconfig.js";

export interface Access extends Pick<Proof, "headers"> {
  readonly agent: HttpAgent;
}

const REFRESH_MS = 30_000;
/** A server that refuses every request must not make us run an exec plugin for each. */
const RELOAD_AT_MOST_EVERY_MS = 1000;
const POOL = { keepAlive: true, keepAliveMsecs: 15_000, noDelay: true };

function agentFor({ server, skipTLSVerify, tlsServerName }: Login["cluster"], { tls, proxyAgent }: Proof): HttpAgent {
  if (proxyAgent) return Object.assign(proxyAgent, POOL);
  if (server.startsWith("http:")) return new HttpAgent(POOL);
  return new Agent({
    ...POOL,
    // As plain options, the certificates would become part of the pool's key, which is made anew for each request.
    secureContext: createSecureContext(tls),
    rejectUnauthorized: !skipTLSVerify,
    ...(tlsServerName && { servername: tlsServerName }),
  });
}

/** A cluster's credentials and kept-alive connections. Token files, certificates and exec plugins are asked again. */
export class Credentials {
  readonly server: URL;
  readonly #cluster: Login["cluster"];
  #authenticate: () => Promise<Proof>;
  #access: Promise<Access> | undefined;
  #freshUntilMs = 0;
  #reloadedAtMs = 0;
  #agent: { tls: string; agent: HttpAgent } | undefined;

  /** Throws `UsageError` if there is no usable kubeconfig. */
  constructor(
    private readonly clusterName: string,
    private readonly settings: ClusterSettings,
  ) {
    const login = loadLogin(clusterName, settings);
    this.#cluster = login.cluster;
    this.#authenticate = authenticatorFor(login);
    this.server = new URL(login.cluster.server);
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
    const login = loadLogin(this.clusterName, this.settings);
    // After a `kubectl config use-context`, the file gives another cluster's credentials, which this server must not get.
    if (login.cluster.server === this.#cluster.server) this.#authenticate = authenticatorFor(login);
    this.#access = undefined;
  }

  /** After a silence: the idle connections are probably as dead as the one that went silent. */
  dropIdleConnections(): void {
    for (const socket of Object.values(this.#agent?.agent.freeSockets ?? {}).flat()) socket?.destroy();
  }

  async #resolve(): Promise<Access> {
    const proof = await this.#authenticate();
    const tls = Object.values(proof.tls).join();
    if (this.#agent?.tls !== tls) {
      this.dropIdleConnections();
      this.#agent = { tls, agent: agentFor(this.#cluster, proof) };
    }
    return { agent: this.#agent.agent, headers: proof.headers };
  }
}
