import type { Clock } from "../platform/clock.js";
import type { Bus } from "./bus.js";

export interface ReconnectOptions {
  readonly open: () => Promise<Bus>;
  readonly clock: Clock;
  readonly stopping: AbortSignal;
  /** Told why a connection could not be made, or why it ended. */
  readonly onFailure: (error: unknown) => void;
}

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [50, 1000];
/** A connection that lasted this long ends a run of failures. */
const STEADY_AFTER_MS = 10_000;

/** Calls `use` with a new connection, and again whenever it has returned or thrown, until `stopping` aborts. */
export async function keepConnected(
  { open, clock, stopping, onFailure }: ReconnectOptions,
  use: (bus: Bus) => Promise<void>,
): Promise<void> {
  let retryMs = FIRST_RETRY_MS;
  while (!stopping.aborted) {
    let bus: Bus | undefined;
    const startedAtMs = clock.monotonicMs();
    try {
      bus = await open();
      await use(bus);
    } catch (error) {
      // Once the connection has ended, whatever else was thrown is only a consequence.
      onFailure(bus?.signal.aborted ? bus.signal.reason : error);
    } finally {
      bus?.close();
    }
    const steady = clock.monotonicMs() - startedAtMs > STEADY_AFTER_MS;
    retryMs = steady ? FIRST_RETRY_MS : Math.min(retryMs * 2, LONGEST_RETRY_MS);
    await clock.pause(retryMs, stopping);
  }
}
