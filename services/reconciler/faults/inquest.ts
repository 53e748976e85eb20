import type { Trial } from "../../../libs/protocol/blame.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import type { Member } from "../../../libs/protocol/state.js";

export interface Findings {
  /** The keys to quarantine, each with its error. */
  readonly culprits: ReadonlyMap<string, string>;
  /** Nothing tells which key it was, so every key that was owed a run gets a trial. */
  readonly unexplained: boolean;
  /** They were on trial together when the worker died, so each gets one alone. */
  readonly suspects: ReadonlySet<string>;
}

const KILLED =
  "A worker's process died while it ran this key, as the one before it had. Look for a run that kills its process or " +
  "takes memory outside the heap.";

/** What the last record of a partition's holder says of how it ended. */
export function inquest(holder: Member | undefined, controller: string, partition: number): Findings {
  const isHere = (task: Partial<Trial>): task is Trial =>
    task.controller === controller && task.key !== undefined && partitionOf(task.key) === partition;
  const { blame, died, trials = [] } = holder ?? {};
  if (blame) {
    const { message } = blame;
    return { culprits: new Map(isHere(blame) ? [[blame.key, message]] : []), unexplained: false, suspects: new Set() };
  }
  const guilty = !died ? [] : trials.length === 1 ? trials : trials.filter(({ alone }) => alone);
  return {
    culprits: new Map(guilty.filter(isHere).map(({ key }) => [key, KILLED])),
    unexplained: died === true,
    suspects: new Set(died && guilty.length === 0 ? trials.filter(isHere).map(({ key }) => key) : []),
  };
}
