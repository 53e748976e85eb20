import type { Source } from "../../protocol/source.js";
import { Authors, refOf, type RunRef } from "./authors.js";
import { findRuns, type ControllerNote } from "./find-runs.js";
import type { History } from "./history.js";
import { changesOf, type Change, type ChangeOptions } from "./object-events.js";
import { sourcesOf, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";

/** A change, with who made it and what came of it. */
export interface ExplainedChange extends Change {
  /** Absent if no run is known to have made it. For a deletion, the run that asked for it. */
  readonly by?: RunRef;
  /** For a deletion: the run that removed the last finalizer. */
  readonly finalizedBy?: RunRef;
  readonly caused: readonly RunRef[];
  /** The filters that dropped or delayed it. */
  readonly notes: readonly Pick<ControllerNote, "controller" | "verdict" | "detail">[];
  /** The controllers that have neither a run nor a note for it, and that were leaving out notes at the time. */
  readonly unnoted?: readonly string[];
}

/** Only the latest runs of an object were read. The log still has the others. */
export interface RunLimit {
  readonly runs: number;
  /** How many earlier ones there are. The changes that they made have no `by`. */
  readonly earlier: number;
  /** When the first of those that were read was stored. */
  readonly sinceMs: number;
}

/** Everything that the log has about one object. */
export interface Story {
  readonly object: ObjectRef;
  readonly changes: readonly ExplainedChange[];
  readonly hasField: boolean;
  /** Not masked. */
  readonly runs: readonly RecordedRun[];
  readonly authors: Authors;
  readonly runLimit?: RunLimit;
}

const MOST_RUNS = 5000;
/** A run is stored before the change that it makes, by up to about this long. */
export const WRITE_DELAY_MS = 60_000;

function groupBySeq<T>(items: Iterable<readonly [number, T]>): Map<number, T[]> {
  const groups = new Map<number, T[]>();
  for (const [seq, item] of items) groups.set(seq, [...(groups.get(seq) ?? []), item]);
  return groups;
}

export async function storyOf(
  history: History,
  recorded: ReadonlyMap<string, Source>,
  object: ObjectRef,
  options: ChangeOptions & { readonly sinceMs?: number } = {},
): Promise<Story> {
  const sources = sourcesOf(recorded, object);
  const { changes, hasField } = await changesOf(history, sources, object, options);
  const { runs, notes, missingNotes, omitted } = await findRuns(history, {
    object,
    sources: new Set(sources.map(({ id }) => id)),
    events: new Set(changes.flatMap(({ seqs }) => seqs)),
    sinceMs: options.sinceMs,
    untilMs: options.untilMs,
    limit: MOST_RUNS,
  });
  const authors = new Authors(runs);
  const requests = new Map(changes.flatMap((change) => (change.deleting ? [[change.uid, change] as const] : [])));
  const noted = groupBySeq(notes.map((note) => [note.seq, note] as const));
  const missing = groupBySeq(missingNotes.map(({ seq, controller }) => [seq, controller] as const));
  const caused = groupBySeq(
    runs.flatMap((run) =>
      (run.record?.causes ?? []).flatMap((cause) => ("seq" in cause ? [[cause.seq, run] as const] : [])),
    ),
  );

  const explain = (change: Change): ExplainedChange => {
    const { uid, type, seqs } = change;
    const finalizedBy = type === "delete" ? authors.finalizerOf(change) : undefined;
    const reactions = seqs.flatMap((seq) => caused.get(seq) ?? []);
    const filters = seqs.flatMap((seq) => noted.get(seq) ?? []);
    const unnoted = [...new Set(seqs.flatMap((seq) => missing.get(seq) ?? []))].filter((name) =>
      [...reactions, ...filters].every(({ controller }) => controller !== name),
    );
    return {
      ...change,
      ...(unnoted.length > 0 && { unnoted }),
      by: authors.of((type === "delete" && requests.get(uid)) || change),
      ...(finalizedBy && { finalizedBy }),
      caused: [...new Set(reactions)].map(refOf),
      // Every worker reads all of a source other than the `for` kind's, and each records the same note, so repeats are
      // dropped.
      notes: [
        ...new Map(
          filters.map(({ controller, verdict, detail }) => [controller + detail, { controller, verdict, detail }]),
        ).values(),
      ],
    };
  };
  const runLimit = omitted > 0 ? { runs: MOST_RUNS, earlier: omitted, sinceMs: runs[0]?.atMs ?? 0 } : undefined;
  return { object, changes: changes.map(explain), hasField, runs, authors, runLimit };
}
