import { delayMs, type Duration } from "./duration.js";

export interface Requeue {
  readonly requeueAfterMs: number;
}

/** What a run returns: nothing when it is done, or `requeueAfter(...)`. To retry with backoff, throw. */
export type Outcome = Requeue | undefined | void;

/** Runs this key again after the delay, whatever restarts in between. A trigger can still run it sooner. */
export function requeueAfter(delay: Duration): Requeue {
  return { requeueAfterMs: delayMs(delay) };
}
