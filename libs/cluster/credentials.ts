import type { Agent } from "node:http";
import { aborted, linkedAbort } from "../platform/abort.js";
import { UsageError } from "../platform/usage-error.js";
import { agentFor } from "./agent.js";
import { authenticatorFor, type Proof } from "./authenticator.js";
import { loadLogin, type ClusterSettings, type Login } from "./kubeconfig.js";

export interface Access extends Pick<Proof, "headers"> {
  readonly agent: Agent;
}

const REFRESH_MS = 30_000;
/** A server that refuses every request must not make us run an exec plugin for each. */
const RELOAD_AT_MOST_EVERY_MS = 1000;

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  const waiting = linkedAbort(signal);
  const calledOff = aborted(waiting.signal).then(() => Promise.reject(signal.reason));
  return Promise.race([work, calledOff]).finally(() => waiting.abort());
}

/** A cluster's credentials and kept-alive connections. Token files, certificates and exec plugins are asked again. */
export class Credentials {
  readonly server: URL;
  readonly proxy: URL | undefined;
  #login: Login;
  #authenticate: () => Promise<Proof>;
  #access: Promise<Access> | undefined;
  /** A plugin may wait minutes for a login, and no second one must start meanwhile. */
  #resolving = false;
  #freshUntilMs = 0;
  #reloadedAtMs = 0;
  #agent: { tls: string; agent: Agent } | undefined;

  /** Throws `UsageError` if there is no usable kubeconfig. */
  constructor(
    private readonly clusterName: string,
    private readonly settings: ClusterSettings,
  ) {
    this.#login = loadLogin(clusterName, settings);
    this.#authenticate = authenticatorFor(this.#login);
    this.server = this.#login.server;
    this.proxy = this.#login.proxy;
  }

  /** `signal` ends this caller's wait, and leaves a plugin running for the next. */
  get(signal?: AbortSignal): Promise<Access> {
    if (!this.#access || (!this.#resolving && Date.now() >= this.#freshUntilMs)) this.#access = this.#resolve();
    return this.#resolving && signal ? unlessAborted(this.#access, signal) : this.#access;
  }

  /** After a 401: reads everything again, and forgets cached tokens. */
  reload(): void {
    if (this.#resolving || Date.now() - this.#reloadedAtMs < RELOAD_AT_MOST_EVERY_MS) return;
    this.#reloadedAtMs = Date.now();
    this.#authenticate = authenticatorFor(this.#latestLogin());
    this.#access = undefined;
  }

  /** After a silence: the idle connections are probably as dead as the one that went silent. */
  dropIdleConnections(): void {
    for (const socket of Object.values(this.#agent?.agent.freeSockets ?? {}).flat()) socket?.destroy();
  }

  retire(): void {
    if (this.#agent) this.#agent.agent.maxFreeSockets = 0;
    this.dropIdleConnections();
  }

  #latestLogin(): Login {
    try {
      const login = loadLogin(this.clusterName, this.settings);
      // After a `kubectl config use-context`, the file gives another cluster's credentials, which this server must not get.
      if (login.server.href === this.server.href) this.#login = login;
    } catch (error) {
      // The file is being rewritten, or was a pipe that could be read once.
      if (!(error instanceof UsageError)) throw error;
    }
    return this.#login;
  }

  async #resolve(): Promise<Access> {
    let untilMs = 0;
    this.#resolving = true;
    try {
      const { tls, headers, expiresAtMs = Infinity } = await this.#authenticate();
      const identity = Object.values(tls).join();
      if (this.#agent?.tls !== identity) {
        this.dropIdleConnections();
        this.#agent = { tls: identity, agent: agentFor(this.#login, tls) };
      }
      untilMs = Math.min(Date.now() + REFRESH_MS, expiresAtMs);
      return { agent: this.#agent.agent, headers };
    } finally {
      this.#resolving = false;
      this.#freshUntilMs = Math.max(untilMs, Date.now() + RELOAD_AT_MOST_EVERY_MS);
    }
  }
}
