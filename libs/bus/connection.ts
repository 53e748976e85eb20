import { readFileSync } from "node:fs";
import {
  connect,
  createInbox,
  credsAuthenticator,
  type ConnectionOptions,
  type Msg,
  type MsgHdrs,
  type NatsConnection,
} from "nats";
import { BusError, errorFromApi } from "./errors.js";

export interface BusAddress {
  /** One or more URLs, apart by commas. `user:password@` or `token@` in one is used and never shown. */
  readonly url: string;
  readonly token?: string;
  readonly user?: string;
  readonly password?: string;
  readonly credsFile?: string;
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
}

const TICK_MS = 250;
const REQUEST_TIMEOUT_MS = 5000;

/** Throws a RangeError that does not quote the URL, which may hold a password. */
export function parseServers(url: string): URL[] {
  return url.split(",").map((part) => {
    const text = part.includes("://") ? part.trim() : `nats://${part.trim()}`;
    const parsed = URL.canParse(text) ? new URL(text) : undefined;
    if (
      parsed?.hostname &&
      ["nats:", "tls:"].includes(parsed.protocol) &&
      !/[^/]/.test(parsed.pathname + parsed.search + parsed.hash)
    )
      return parsed;
    throw new RangeError(
      "is not a NATS URL. Write it like nats://host:4222, with special characters in a password percent-encoded",
    );
  });
}

/** The servers, without credentials. */
export function describeAddress({ url }: BusAddress): string {
  return parseServers(url)
    .map(({ protocol, host }) => `${protocol}//${host}`)
    .join();
}

function connectionOptions(address: BusAddress): ConnectionOptions {
  const servers = parseServers(address.url);
  const inUrl = servers.find(({ username }) => username);
  const [name, secret] = [inUrl?.username, inUrl?.password].map((part) =>
    part ? decodeURIComponent(part) : undefined,
  );
  const { credsFile, caFile, certFile, keyFile } = address;
  const tls = caFile ?? certFile ?? servers.some(({ protocol }) => protocol === "tls:");
  return {
    servers: servers.map(({ host }) => host),
    user: secret ? name : address.user,
    pass: secret ?? address.password,
    token: name && !secret ? name : address.token,
    ...(credsFile && { authenticator: credsAuthenticator(readFileSync(credsFile)) }),
    ...(tls && { tls: { caFile, certFile, keyFile } }),
  };
}

interface Pending {
  readonly what: string;
  readonly resolve: (message: Msg) => void;
  readonly reject: (error: unknown) => void;
  ticksLeft: number;
}

/**
 * One connection to NATS. It never reconnects: after a break nothing that was in flight can be trusted, so its user
 * starts again from what the bus holds.
 */
export class Connection {
  readonly #ended = new AbortController();
  readonly #inbox = createInbox();
  readonly #pending = new Map<string, Pending>();
  #requests = 0;
  #ticker: NodeJS.Timeout | undefined;

  static async open(address: BusAddress, clientName: string): Promise<Connection> {
    try {
      // Without echo, a watcher can listen for others' publishes to its subjects at no cost for its own.
      const options = { name: clientName, reconnect: false, noEcho: true, timeout: 3000, pingInterval: 20_000 };
      return new Connection(await connect({ ...connectionOptions(address), ...options }));
    } catch (cause) {
      const reason = cause instanceof Error ? cause.message : String(cause);
      const fix = /auth/i.test(reason)
        ? "Check the credentials"
        : /cert|tls/i.test(reason)
          ? "Check NATS_CA, NATS_CERT and NATS_KEY"
          : "Start it, or set --nats or NATS_URL";
      throw new BusError(`Cannot connect to NATS at ${describeAddress(address)} (${reason}). ${fix}.`, undefined, {
        cause,
      });
    }
  }

  private constructor(readonly nats: NatsConnection) {
    // This mux exists because the client's own `request` captures a stack trace and sets a timer for every call.
    nats.subscribe(`${this.#inbox}.*`, {
      callback: (error, message) => {
        if (error) return this.close(new BusError(`NATS refused a subscription: ${error.message}`));
        const pending = this.#pending.get(message.subject);
        this.#pending.delete(message.subject);
        pending?.resolve(message);
        this.#restIfIdle();
      },
    });
    void nats
      .closed()
      .then((error) => this.close(new BusError(`The connection to NATS closed${error ? ` (${error.message})` : ""}.`)));
  }

  /** Aborts, with the reason, when the connection ends. */
  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  get maxPayloadBytes(): number {
    return this.nats.info?.max_payload ?? 1024 * 1024;
  }

  close(reason: unknown = new BusError("The connection to NATS was closed.")): void {
    if (this.signal.aborted) return;
    this.#ended.abort(reason);
    clearInterval(this.#ticker);
    for (const { reject } of this.#pending.values()) reject(reason);
    this.#pending.clear();
    // The client sends what it has buffered in a microtask; a last acknowledgement should still go out.
    setImmediate(() => void this.nats.close().catch(() => undefined));
  }

  /** Sends without waiting for an answer. After the end of the connection it does nothing. */
  send(subject: string, data: string | Uint8Array = "", reply?: string): void {
    if (!this.signal.aborted && !this.nats.isClosed()) this.nats.publish(subject, data, { reply });
  }

  /** A request that JetStream answers with JSON. */
  async request<T>(
    what: string,
    subject: string,
    data: string | Uint8Array,
    options: { headers?: MsgHdrs; timeoutMs?: number } = {},
  ): Promise<T> {
    const message = await new Promise<Msg>((resolve, reject) => {
      this.signal.throwIfAborted();
      const reply = `${this.#inbox}.${(this.#requests++).toString(36)}`;
      this.nats.publish(subject, data, { reply, headers: options.headers });
      this.#pending.set(reply, {
        what,
        resolve,
        reject,
        ticksLeft: (options.timeoutMs ?? REQUEST_TIMEOUT_MS) / TICK_MS,
      });
      this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
    });
    if (message.data.length === 0) {
      throw new BusError(
        `${what}: nothing answered. JetStream is off (start nats-server with -js), has no leader, or has lost the stream.`,
      );
    }
    const answer = JSON.parse(message.string()) as T & { error?: { err_code?: number; description?: string } };
    if (answer.error) throw errorFromApi(what, answer.error);
    return answer;
  }

  api<T>(operation: string, body?: object, timeoutMs?: number): Promise<T> {
    return this.request(operation, `$JS.API.${operation}`, body ? JSON.stringify(body) : "", { timeoutMs });
  }

  // Time is counted in ticks, so a process that was busy or frozen reads its answers before it gives up on them.
  #tick(): void {
    for (const [reply, pending] of this.#pending) {
      if (pending.ticksLeft-- > 0) continue;
      this.#pending.delete(reply);
      pending.reject(new BusError(`${pending.what}: NATS did not answer in time.`));
    }
    this.#restIfIdle();
  }

  #restIfIdle(): void {
    if (this.#pending.size > 0) return;
    clearInterval(this.#ticker);
    this.#ticker = undefined;
  }
}
