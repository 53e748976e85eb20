import type { Timer } from "../../protocol/timer.js";
import type { Work } from "./run-queue.js";
import type { Wake } from "./timer-rules.js";

export type Activity<Run> =
  | { readonly type: "idle" }
  | { readonly type: "waiting"; readonly work: Work<Run> }
  /** `next` gathers the triggers that come during the run, and `wake` is the earliest of the delayed ones. */
  | { readonly type: "running"; readonly work: Work<Run>; readonly next?: Work<Run>; readonly wake?: Wake };

/** All that is known of one key. A key with nothing to remember has no record. */
export interface KeyRecord<Run> {
  activity: Activity<Run>;
  /** When it runs next, and how many times in a row it has failed. */
  timer: Timer | undefined;
  /** Runs in a row that met a conflict. */
  conflicts: number;
  /** Runs in a row that wrote nothing and asked to run again at once. */
  repeats: number;
  /** Decisions of an earlier owner that a writer may still be carrying out. The key does not run while there are any. */
  blocks: number;
}

export const IDLE = { type: "idle" } as const;

export function newRecord<Run>(): KeyRecord<Run> {
  return { activity: IDLE, timer: undefined, conflicts: 0, repeats: 0, blocks: 0 };
}

export function isBlank<Run>({ activity, timer, conflicts, repeats, blocks }: KeyRecord<Run>): boolean {
  return activity.type === "idle" && !timer && conflicts + repeats + blocks === 0;
}

/** A quarantined key runs when its timer is due, and for no other trigger. */
export function isQuarantined<Run>({ activity, timer }: KeyRecord<Run>): boolean {
  return activity.type === "idle" && timer?.quarantined !== undefined;
}

/** The run that a key is still to start. */
export function owedBy<Run>(activity: Activity<Run>): Work<Run> | undefined {
  return activity.type === "waiting" ? activity.work : activity.type === "running" ? activity.next : undefined;
}
