import type { Connection } from "./connection.js";
import { BusTimeoutError, hasCode, JETSTREAM_CODES, UnavailableError } from "./errors.js";

/** How long NATS may be unavailable before the connection is given up. An election takes it 4 to 9 s. */
export const PATIENCE_MS = 15_000;
const FIRST_TIMEOUT_MS = 2000;
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [2, 250];

export interface RetryOptions {
  /** For the first attempt. It doubles after each timeout, so that a server that is only slow gets to answer. */
  readonly timeoutMs?: number;
  readonly patienceMs?: number;
  readonly guard?: RetryGuard;
}

export interface RetryGuard {
  /** The error to go by, in place of the one that an attempt threw. */
  judge(error: unknown): unknown;
  /** Awaited after NATS was unavailable. It throws if another attempt must not be made. */
  beforeRetry(cause: UnavailableError): Promise<void>;
}

export type Attempt<T> = (timeoutMs: number) => Promise<T>;

/**
 * Repeats the attempt while NATS is unavailable, or a compare-and-set is undecided. If that lasts, it ends the
 * connection, so that nobody carries on beside a request whose outcome is unknown.
 */
export function withRetries<T>(connection: Connection, attempt: Attempt<T>, options: RetryOptions): Promise<T> {
  const { timeoutMs = FIRST_TIMEOUT_MS } = options;
  return attempt(timeoutMs).catch((error: unknown) => retryAfter(error, connection, attempt, options));
}

async function retryAfter<T>(
  firstError: unknown,
  connection: Connection,
  attempt: Attempt<T>,
  { timeoutMs = FIRST_TIMEOUT_MS, patienceMs = PATIENCE_MS, guard }: RetryOptions,
): Promise<T> {
  const { clock } = connection.platform;
  const giveUpAtMs = clock.monotonicMs() + patienceMs;
  let thrown = firstError;
  for (let retries = 0; ; retries++) {
    connection.signal.throwIfAborted();
    const error = guard?.judge(thrown) ?? thrown;
    const unavailable = error instanceof UnavailableError;
    if (!unavailable && !hasCode(error, JETSTREAM_CODES.rivalUnderWay)) throw error;
    // Where JetStream has never answered it may well be off, and a command should say so soon.
    if (!connection.hasAnswered && (retries > 0 || !(error instanceof BusTimeoutError))) throw error;
    if (clock.monotonicMs() > giveUpAtMs) {
      connection.close(unavailable ? error : new UnavailableError("NATS left a compare-and-set undecided."));
      connection.signal.throwIfAborted();
    }
    if (error instanceof BusTimeoutError) timeoutMs *= 2;
    else await clock.pause(Math.min(FIRST_PAUSE_MS * 2 ** retries, LONGEST_PAUSE_MS), connection.signal);
    if (unavailable && connection.hasAnswered) await guard?.beforeRetry(error);
    try {
      return await attempt(timeoutMs);
    } catch (next) {
      thrown = next;
    }
  }
}
