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
  /** Awaited after NATS was unavailable. It throws if another attempt must not be made. */
  readonly beforeRetry?: (error: UnavailableError) => Promise<void>;
}

/**
 * Repeats the attempt while NATS is unavailable, or a compare-and-set is undecided. If that lasts, it ends the
 * connection, so that nobody carries on beside a request whose outcome is unknown.
 */
export async function withRetries<T>(
  connection: Connection,
  attempt: (timeoutMs: number) => Promise<T>,
  { timeoutMs = FIRST_TIMEOUT_MS, patienceMs = PATIENCE_MS, beforeRetry }: RetryOptions,
): Promise<T> {
  const { clock } = connection.platform;
  let giveUpAtMs: number | undefined;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
    try {
      return await attempt(timeoutMs);
    } catch (error) {
      connection.signal.throwIfAborted();
      const unavailable = error instanceof UnavailableError;
      if (!unavailable && !hasCode(error, JETSTREAM_CODES.rivalUnderWay)) throw error;
      // Where JetStream has never answered it may well be off, and a command should say so soon.
      if (!connection.hasAnswered && (giveUpAtMs !== undefined || !(error instanceof BusTimeoutError))) throw error;
      giveUpAtMs ??= clock.monotonicMs() + patienceMs;
      if (clock.monotonicMs() > giveUpAtMs) {
        connection.close(unavailable ? error : new UnavailableError("NATS left a compare-and-set undecided."));
        connection.signal.throwIfAborted();
      }
      if (error instanceof BusTimeoutError) timeoutMs *= 2;
      else await clock.pause(pauseMs, connection.signal);
      if (unavailable && connection.hasAnswered) await beforeRetry?.(error);
    }
  }
}
