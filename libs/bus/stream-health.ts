import type { Connection } from "./connection.js";
import { hasCode, JETSTREAM_CODES, LostDataError, UnavailableError } from "./errors.js";
import { PATIENCE_MS, withRetries, type Attempt, type RetryGuard, type RetryOptions } from "./retry.js";

interface ApiInfo {
  readonly state: { first_seq: number; last_seq: number; messages: number; bytes: number };
  readonly config: { max_bytes: number; description?: string };
  readonly cluster?: { leader?: string };
}

const PROBE_EVERY_MS = 250;
/** A node that does not even answer a ping may have lost its machine, and a new connection finds another node. */
const SILENT_NODE_MS = 3000;
/** A server that is stopping, or a new leader that is still applying its log, can seem to lack data for a moment. */
const PROBES_TO_CONFIRM_LOSS = { single: 3, clustered: 12 };

/** The stream looks as if it had lost data. */
class SuspectedLoss extends UnavailableError {}

/** Tells a stream that is unavailable for a while from one that has lost data. */
export class StreamHealth implements RetryGuard {
  /** The latest position that this connection has seen the stream have. */
  reachedSeq = 0;
  /** It holds an id that is drawn when the stream is made. */
  #description: string | undefined;
  #probing: Promise<void> | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly name: string,
  ) {}

  identify(description = ""): void {
    this.#description ??= description;
  }

  reached(seq: number): void {
    if (seq > this.reachedSeq) this.reachedSeq = seq;
  }

  /** Ends the connection, and returns the error to throw. */
  lost(sign: string): LostDataError {
    const error = new LostDataError(`The bus has lost data: ${sign}.`);
    this.connection.close(error);
    return error;
  }

  /** As `withRetries`, but each further attempt waits until the stream has a leader and is known to be whole. */
  withRetries<T>(attempt: Attempt<T>, { timeoutMs, patienceMs }: RetryOptions = {}): Promise<T> {
    return withRetries(this.connection, attempt, { timeoutMs, patienceMs, guard: this });
  }

  judge(error: unknown): unknown {
    const known = this.#description !== undefined || this.reachedSeq > 0;
    return known && hasCode(error, JETSTREAM_CODES.streamNotFound) ? new SuspectedLoss(`${this.name} is gone`) : error;
  }

  beforeRetry(cause: UnavailableError): Promise<void> {
    return this.whole().catch((error: unknown) => {
      throw hasCode(error, JETSTREAM_CODES.streamNotFound) ? cause : error;
    });
  }

  info(): Promise<ApiInfo> {
    return this.withRetries((timeoutMs) => this.#ask(timeoutMs));
  }

  /** Resolves once the stream answers, with all that it had. Throws `LostDataError`, or in the end `UnavailableError`. */
  whole(): Promise<void> {
    return (this.#probing ??= this.#probe().finally(() => (this.#probing = undefined)));
  }

  async #ask(timeoutMs: number): Promise<ApiInfo> {
    const { connection, name, reachedSeq } = this;
    const info = await connection.apiOnce<ApiInfo>(`STREAM.INFO.${name}`, undefined, timeoutMs);
    const { state, config, cluster } = info;
    // Without a leader, any replica answers, however far behind it is.
    if (connection.transport.clustered && cluster && !cluster.leader)
      throw new UnavailableError(`${name} has no leader. Most of the NATS servers must be up.`);
    this.identify(config.description);
    if ((config.description ?? "") !== this.#description) throw new SuspectedLoss(`${name} was made anew`);
    if (state.last_seq < reachedSeq)
      throw new SuspectedLoss(`${name} ends at ${state.last_seq}, and once reached ${reachedSeq}`);
    return info;
  }

  /** Asks without waiting for earlier answers, so that all services go on within moments of an election's end. */
  async #probe(): Promise<void> {
    const { connection } = this;
    const { clustered } = connection.transport;
    const toConfirm = PROBES_TO_CONFIRM_LOSS[clustered ? "clustered" : "single"];
    let pongAtMs = 0;
    let failure = new UnavailableError(`NATS did not answer for ${this.name} in time.`);
    let suspicions = 0;
    let fatal: { error: unknown } | undefined;
    const settled = new AbortController();
    const onFailure = (error: unknown): void => {
      if (settled.signal.aborted) return;
      if (connection.signal.aborted || !(error instanceof UnavailableError)) fatal = { error };
      else if (error instanceof SuspectedLoss && ++suspicions >= toConfirm) fatal = { error: this.lost(error.message) };
      else failure = error;
      if (fatal) settled.abort();
    };
    for (let waitedMs = 0; !settled.signal.aborted; waitedMs += PROBE_EVERY_MS) {
      if (waitedMs >= PATIENCE_MS) connection.close(failure);
      else if (clustered && waitedMs - pongAtMs > SILENT_NODE_MS)
        connection.close(new UnavailableError("The NATS server of this connection has gone silent."));
      else if (clustered) void connection.transport.ping().then(() => (pongAtMs = waitedMs));
      this.#ask(PATIENCE_MS).then(
        () => settled.abort(),
        (error: unknown) => onFailure(this.judge(error)),
      );
      await connection.platform.clock.pause(PROBE_EVERY_MS, settled.signal);
    }
    if (fatal) throw fatal.error;
  }
}
