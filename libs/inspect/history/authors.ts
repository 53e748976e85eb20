import { MANAGER_PREFIX } from "../../protocol/applied.js";
import type { WriteResult } from "../../protocol/result.js";
import type { Write } from "../../protocol/write.js";
import type { Change } from "./object-events.js";
import type { RecordedRun } from "./recorded-run.js";

export interface RunRef {
  readonly id: string;
  readonly controller: string;
  readonly key: string;
}

export const refOf = ({ id, controller, key }: RecordedRun): RunRef => ({ id, controller, key });

/** Streams on different servers stamp their messages by different clocks. */
export const STAMP_SKEW_MS = 250;

/**
 * What an applied write may have done: made the version `<uid> <resourceVersion>`, asked for a deletion that left
 * `<uid> <resourceVersion> deleting` or `<uid> deleted`, or let a deletion end, as `<uid> finalized`.
 */
function marksOf(write: Write, { status, saw, code }: WriteResult): string[] {
  // A deletion counts as applied even if the server refused it, because the object had already gone.
  if (status !== "applied" || !saw || code !== undefined || write.verb === "event") return [];
  const ended = write.verb === "delete" ? "deleted" : "finalized";
  if ("goneUid" in saw) return [`${saw.goneUid} ${ended}`];
  const { uid, resourceVersion, deletionTimestamp, finalizers = [] } = saw.object.metadata;
  if (write.verb !== "create" && (write.uid ?? uid) !== uid) return [];
  const ends = finalizers.length === 0 && (write.verb === "delete" || deletionTimestamp !== undefined);
  const changed = write.verb === "create" || write.resourceVersion !== resourceVersion;
  const version = `${uid} ${resourceVersion}${write.verb === "delete" ? " deleting" : ""}`;
  return [...(changed ? [version] : []), ...(ends ? [`${uid} ${ended}`] : [])];
}

/** Tells which of some runs made a change, from the API server's answers to their writes. */
export class Authors {
  readonly #first = new Map<string, { run: RecordedRun; atMs: number }>();

  constructor(runs: readonly RecordedRun[]) {
    for (const run of runs) {
      for (const { writes, result, atMs } of run.parts) {
        for (const [index, write] of writes.entries()) {
          const outcome = result?.writes[index];
          for (const mark of outcome ? marksOf(write, outcome) : [])
            if (atMs < (this.#first.get(mark)?.atMs ?? Infinity)) this.#first.set(mark, { run, atMs });
        }
      }
    }
  }

  of(change: Change): RunRef | undefined {
    const { uid, resourceVersion, type, deleting, manager } = change;
    const [version, deleted] = [`${uid} ${resourceVersion}`, `${uid} deleted`];
    const marks = type === "delete" ? [deleted] : deleting ? [`${version} deleting`, deleted] : [version];
    const run = marks.map((mark) => this.#madeBy(mark, change)).find(Boolean);
    return type === "update" && manager !== undefined && manager !== MANAGER_PREFIX + run?.controller ? undefined : run;
  }

  /** The run that removed the last finalizer of the object that this change deleted. */
  finalizerOf(change: Change): RunRef | undefined {
    return this.#madeBy(`${change.uid} finalized`, change);
  }

  /**
   * A write that changes nothing is answered with the existing version, so its run can look like that version's author.
   * A run that began or wrote after the change was in the log cannot have made it.
   */
  #madeBy(mark: string, { atMs, seqs: [seq = 0] }: Change): RunRef | undefined {
    const author = this.#first.get(mark);
    if (!author || author.atMs > atMs + STAMP_SKEW_MS) return undefined;
    const positions = Object.values(author.run.record?.positions ?? {});
    return positions.some((position) => position >= seq) ? undefined : refOf(author.run);
  }
}
