import type { KeyMachine, RunEnd } from "../../../libs/core/keys/key-machine.js";
import type { Needs } from "../../../libs/core/keys/needs.js";
import type { Work } from "../../../libs/core/keys/run-queue.js";
import type { Overlays } from "../../../libs/core/view/overlays.js";
import type { Cursor, FinishingRun } from "../../../libs/protocol/state.js";
import type { LiveRun } from "../live-run.js";
import type { Probation } from "./probation.js";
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
  readonly needs: Needs;
  /** Decisions that have no result yet. No checkpoint moves past them. */
  readonly openDecisions: Set<ReadFrom>;
  /** By key: the runs that earlier holders are still finishing. */
  readonly adopted: Map<string, { readonly entry: FinishingRun; readonly work: Work<LiveRun> }>;
  /** Keys that may have killed the last holder, until their next run. The value says whether each must run alone. */
  readonly suspects: Map<string, boolean>;
  /** For each optional source: the `turns` of its marker that the keys have been run, or queued, for. */
  turns: Readonly<Record<string, number>>;
  /** Those of its checkpoint, until the takeover has queued their keys. */
  inherited?: readonly Cursor[];
  /** While its revision is in a gradual rollout. */
  probation?: Probation;
  /** Told of each run that ends after the partition has been closed. */
  onLateEnd?: (run: LiveRun, end: RunEnd) => void;
}

export function runsIn({ keys }: Partition): LiveRun[] {
  return keys.running().flatMap(({ run }) => run ?? []);
}

export function abortRuns(partition: Partition, message: string): void {
  for (const run of runsIn(partition)) run.abort("handover", message);
}
