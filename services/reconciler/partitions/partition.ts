import type { KeyMachine } from "../../../libs/core/keys/key-machine.js";
import type { Overlays } from "../../../libs/core/view/overlays.js";
import type { LiveRun } from "../live-run.js";
import type { TimerStore } from "./timer-store.js";

/** Where a successor must begin to read, to find a decision and its result. */
export interface ReadFrom {
  readonly decisionsAfter: number;
  readonly resultsAfter: number;
}

/** One partition of one controller, for as long as this worker holds its lease. */
export interface Partition {
  readonly number: number;
  /** Of the lease. */
  readonly token: string;
  readonly keys: KeyMachine<LiveRun>;
  readonly timers: TimerStore;
  readonly overlays: Overlays;
  /** Decisions that have no result yet. No checkpoint moves past them. */
  readonly openDecisions: Set<ReadFrom>;
}

export function runsIn({ keys }: Partition): LiveRun[] {
  return keys.running().flatMap(({ run }) => run ?? []);
}
