import type { Overlays } from "../../../libs/core/view/overlays.js";
import type { Cause } from "../../../libs/protocol/decision.js";
import type { Timers } from "./timer-store.js";

export interface Unfinished {
  readonly cause: Cause;
  readonly backlog: boolean;
}

/** What a checkpoint must hold back for while a decision has no result. */
export interface Pin {
  readonly decisionsAfter: number;
  readonly resultsAfter: number;
}

export interface ActiveRun {
  readonly startedAtMs: number;
  readonly positions: Readonly<Record<string, number>>;
  handOver(message: string): void;
}

/** One partition of one controller, for as long as this worker holds its lease. */
export class Partition {
  /**
   * `loading`: events are not looked at. `catching-up`: triggers are noted. `active`: keys run as well.
   * `releasing`: no new run starts. `closed`: the last checkpoint is taken, and nothing counts any more.
   */
  state: "loading" | "catching-up" | "active" | "releasing" | "closed" = "loading";
  /** Keys that are queued or running, with their first cause. */
  readonly unfinished = new Map<string, Unfinished>();
  /** Keys that wait for the results of a predecessor's decisions, and for how many. */
  readonly blocked = new Map<string, number>();
  readonly running = new Map<string, ActiveRun>();
  readonly pins = new Set<Pin>();
  /** Whether a successor would repeat or miss something if it started from the stored checkpoint. */
  dirty = true;
  readonly overlays: Overlays;
  readonly timers: Timers;
  readonly #closed = new AbortController();

  constructor(
    readonly number: number,
    readonly token: string,
    parts: (partition: Partition, signal: AbortSignal) => { overlays: Overlays; timers: Timers },
  ) {
    ({ overlays: this.overlays, timers: this.timers } = parts(this, this.#closed.signal));
  }

  get hearsEvents(): boolean {
    return this.state !== "loading" && this.state !== "closed";
  }

  /** Stops its timers, once they are saved. */
  dispose(): void {
    this.state = "closed";
    this.#closed.abort();
  }
}
