import type { Cancel } from "../platform/clock.js";
import type { Platform } from "../platform/platform.js";
import {
  BusError,
  BusTimeoutError,
  errorFromApi,
  hasCode,
  JETSTREAM_CODES,
  UnavailableError,
  type ApiError,
} from "./errors.js";
import { InFlight } from "./in-flight.js";
import { NodeWatch } from "./node-watch.js";
import { withRetries } from "./retry.js";
import type { Envelope, ReceivedMessage, Transport } from "./transport.js";

const TICK_MS = 250;
const REQUEST_TIMEOUT_MS = 5000;
/** While a cluster changes leaders, a request that should be quick is given up after this many ticks. */
const UNSETTLED_TICKS = 2;

interface Pending {
  readonly what: string;
  readonly resolve: (message: ReceivedMessage) => void;
  readonly reject: (error: unknown) => void;
  readonly timeoutMs: number;
  ticks: number;
}

/**
 * Requests and their timeouts, over one connection. It never reconnects: after a break nothing that was in flight can
 * be trusted, so its user starts again from what the bus holds.
 */
export class Connection {
  readonly inFlight = new InFlight();
  readonly nodes: NodeWatch = new NodeWatch(this);
  /** Whether JetStream has answered any request. */
  hasAnswered = false;
  readonly #ended = new AbortController();
  readonly #retiring = new AbortController();
  /** Where the answers to its requests come. */
  readonly inbox: string;
  readonly #pending = new Map<string, Pending>();
  readonly #idPrefix: string;
  #ids = 0;
  #requests = 0;
  #stopTicking: Cancel | undefined;

  constructor(
    readonly transport: Transport,
    readonly platform: Platform,
  ) {
    this.inbox = transport.newInbox();
    this.#idPrefix = this.inbox.slice(this.inbox.lastIndexOf(".") + 1);
    // Requests are matched here because the NATS client's own `request` captures a stack trace and sets a timer for each.
    transport.subscribe(`${this.inbox}.*`, (message) => {
      const pending = this.#pending.get(message.subject);
      this.#pending.delete(message.subject);
      pending?.resolve(message);
      this.#restIfIdle();
    });
    void transport.retiring?.then(() => this.#retiring.abort());
    void transport.closed.then((error) =>
      this.close(
        error instanceof BusError
          ? error
          : new BusError(`The connection to NATS closed${error ? ` (${error.message})` : ""}.`),
      ),
    );
  }

  /** Aborts, with the reason, when the connection ends. */
  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  /** Aborts when the server says that it will soon close the connection, which works until then. */
  get retiring(): AbortSignal {
    return this.#retiring.signal;
  }

  close(reason: unknown = new BusError("The connection to NATS was closed.")): void {
    if (this.signal.aborted) return;
    this.#ended.abort(reason);
    this.#stopTicking?.();
    for (const { reject } of this.#pending.values()) reject(reason);
    this.#pending.clear();
    this.transport.close();
  }

  /** A name for a message or a consumer, which no other on the bus has. */
  newId(): string {
    return `${this.#idPrefix}-${(this.#ids++).toString(36).padStart(6, "0")}`;
  }

  /** Sends without waiting for an answer. After the end of the connection it does nothing. */
  send(subject: string, data: string | Uint8Array = "", reply?: string): void {
    if (!this.signal.aborted) this.transport.publish(subject, data, { reply });
  }

  /** One attempt at a request that JetStream answers with JSON. */
  async request<T>(
    what: string,
    subject: string,
    data: string | Uint8Array,
    options: { headers?: Envelope["headers"]; timeoutMs?: number } = {},
  ): Promise<T> {
    const message = await new Promise<ReceivedMessage>((resolve, reject) => {
      this.signal.throwIfAborted();
      const reply = `${this.inbox}.${(this.#requests++).toString(36)}`;
      this.transport.publish(subject, data, { reply, headers: options.headers });
      this.#pending.set(reply, {
        what,
        resolve,
        reject,
        timeoutMs: options.timeoutMs ?? REQUEST_TIMEOUT_MS,
        ticks: 0,
      });
      this.#stopTicking ??= this.platform.clock.every(TICK_MS, () => this.#tick());
    });
    const text = message.string();
    if (text === "") {
      const { domain } = this.transport;
      const absent = domain
        ? `The JetStream domain "${domain}" is out of reach (check NATS_JS_DOMAIN)`
        : "JetStream is off (start nats-server with -js), is in another domain (set NATS_JS_DOMAIN)";
      throw new UnavailableError(`${what}: nothing answered. ${absent}, has no leader, or has lost the stream.`);
    }
    const answer = JSON.parse(text) as T & { error?: ApiError };
    this.hasAnswered = true;
    if (answer.error) throw errorFromApi(what, answer.error);
    return answer;
  }

  /** A call of JetStream's API that does no harm if it is carried out twice. It outlasts an election or a lost answer. */
  api<T>(operation: string, body?: object, timeoutMs?: number): Promise<T> {
    let attempts = 0;
    const attempt = (attemptMs: number): Promise<T> =>
      this.apiOnce<T>(operation, body, attemptMs).catch((error: unknown) => {
        const deletedBefore =
          attempts++ > 0 &&
          operation.startsWith("CONSUMER.DELETE.") &&
          hasCode(error, JETSTREAM_CODES.consumerNotFound);
        if (deletedBefore) return {} as T;
        throw error;
      });
    return withRetries(this, attempt, { timeoutMs });
  }

  apiOnce<T>(operation: string, body?: object, timeoutMs?: number): Promise<T> {
    return this.request(operation, `$JS.API.${operation}`, body ? JSON.stringify(body) : "", { timeoutMs });
  }

  // Time is counted in ticks, so a process that was busy or frozen reads its answers before it gives up on them.
  #tick(): void {
    const { unsettled } = this.nodes;
    for (const [reply, pending] of this.#pending) {
      const hurried = unsettled && pending.timeoutMs < REQUEST_TIMEOUT_MS;
      if (pending.ticks++ < (hurried ? UNSETTLED_TICKS : pending.timeoutMs / TICK_MS)) continue;
      this.#pending.delete(reply);
      pending.reject(new BusTimeoutError(`${pending.what}: NATS did not answer in time.`));
    }
    this.#restIfIdle();
  }

  #restIfIdle(): void {
    if (this.#pending.size > 0) return;
    this.#stopTicking?.();
    this.#stopTicking = undefined;
  }
}
