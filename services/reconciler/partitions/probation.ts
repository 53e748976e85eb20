import type { KeyMachine } from "../../../libs/core/keys/key-machine.js";
import { isResync } from "../../../libs/protocol/decision.js";

/** A key that still fails this long after it began to has not merely met a hiccup. */
const FAILING_FOR_MS = 2000;
/** Runs that take longer than this, and a longer backlog, do not hold a rollout up. */
const LONGEST_MS = 60_000;

export interface Regression {
  readonly key: string;
  readonly error: string | undefined;
  /** The old revision still owed this key a run, and might have failed as well. */
  readonly doubted: boolean;
}

/** Judges a new revision in one partition, by the keys that the old one served. */
export class Probation {
  /** The first key that fails here and did not before. */
  regression: Regression | undefined;
  /** Served keys that have not come through a run yet. */
  readonly #untried: Set<string>;
  readonly #failingSinceMs = new Map<string, number>();
  /** For each key whose last run ended in a conflict, the state that it met. */
  readonly #met = new Map<string, string>();

  /**
   * Make it once the partition has caught up. `served` are the keys that had an object then, and `owed` those that the
   * old revision left unfinished.
   */
  constructor(
    readonly revision: string,
    private readonly keys: Pick<KeyMachine, "unfinishedKeys" | "timerOf" | "timers">,
    private readonly served: ReadonlySet<string>,
    private readonly owed: ReadonlySet<string>,
    private readonly startedAtMs: number,
    private readonly timeOfDayMs: () => number,
  ) {
    this.#untried = new Set(keys.unfinishedKeys().filter((key) => served.has(key)));
    // Another worker of this revision may have had the partition.
    for (const { key, brokeIn } of keys.timers())
      if (brokeIn === revision) this.ran(key, { again: false }, startedAtMs);
  }

  /**
   * Call it once the key machine has been told. `again`: the key runs again at once, so that run tells. `met`: the
   * state that its conflict met. A new state each time is a race with someone's edits, which any revision can lose.
   */
  ran(key: string, { again, met }: { readonly again: boolean; readonly met?: string }, nowMs: number): void {
    if (!this.served.has(key)) return;
    const lostRace = met !== undefined && met !== (this.#met.get(key) ?? met);
    if (met === undefined) this.#met.delete(key);
    else this.#met.set(key, met);
    if (again) return;
    this.#untried.delete(key);
    const timer = this.keys.timerOf(key);
    if (lostRace || timer?.brokeIn !== this.revision) return void this.#failingSinceMs.delete(key);
    const sinceMs = this.#failingSinceMs.get(key) ?? nowMs;
    this.#failingSinceMs.set(key, sinceMs);
    // A retry that `backoff` or a `RetryError` puts far off is not waited for.
    const lastsUntilMs = nowMs + (isResync(timer.cause) ? Infinity : (timer.dueAtMs ?? Infinity) - this.timeOfDayMs());
    if (lastsUntilMs - sinceMs >= LONGEST_MS || nowMs - sinceMs >= FAILING_FOR_MS)
      this.regression ??= { key, error: timer.error, doubted: this.owed.has(key) };
  }

  isPassed(nowMs: number): boolean {
    const tried = this.#untried.size === 0 || nowMs - this.startedAtMs > LONGEST_MS;
    return tried && this.#failingSinceMs.size === 0 && this.regression === undefined;
  }
}
