import type { Result } from "../../protocol/result.js";
import type { Source } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { findRuns, type ControllerNote } from "./find-runs.js";
import type { History } from "./history.js";
import { changesOf, type Change, type ChangeOptions } from "./object-events.js";
import { sourcesOf, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";

export interface RunRef {
  readonly id: string;
  readonly controller: string;
  readonly key: string;
}

/** A change, with who made it and what came of it. */
export interface ExplainedChange extends Change {
  /** Absent for a change from outside. */
  readonly by?: RunRef;
  readonly caused: readonly RunRef[];
  /** The filters that dropped or delayed it. */
  readonly notes: readonly Pick<ControllerNote, "controller" | "verdict" | "detail">[];
  /** The controllers that have neither a run nor a note for it, and that were leaving out notes at the time. */
  readonly unnoted?: readonly string[];
}

/** Everything that the log has about one object. */
export interface Story {
  readonly object: ObjectRef;
  readonly changes: readonly ExplainedChange[];
  readonly hasField: boolean;
  /** Not masked. */
  readonly runs: readonly RecordedRun[];
  /** How many earlier runs there are, beyond the limit. Changes from before the first kept run have no `by`. */
  readonly omittedRuns: number;
}

const MOST_RUNS = 5000;
/** Streams on different servers stamp their messages by different clocks. */
const STAMP_SKEW_MS = 250;

const refOf = ({ id, controller, key }: RecordedRun): RunRef => ({ id, controller, key });

/** The changes that an applied write made, as `<uid> <resourceVersion>` and `<uid> gone`. */
function marksOf(write: Write, { status, saw }: Result["writes"][number]): string[] {
  if (status !== "applied" || !saw || write.verb === "event") return [];
  if ("goneUid" in saw) return [`${saw.goneUid} gone`];
  const { uid, resourceVersion, deletionTimestamp, finalizers = [] } = saw.object.metadata;
  const ends = finalizers.length === 0 && (write.verb === "delete" || deletionTimestamp !== undefined);
  const changed = !("resourceVersion" in write) || write.resourceVersion !== resourceVersion;
  return [...(changed ? [`${uid} ${resourceVersion}`] : []), ...(ends ? [`${uid} gone`] : [])];
}

function authorsOf(runs: readonly RecordedRun[]): Map<string, { run: RecordedRun; atMs: number }> {
  const authors = new Map<string, { run: RecordedRun; atMs: number }>();
  for (const run of runs) {
    for (const { writes, result, atMs } of run.parts) {
      for (const [index, write] of writes.entries()) {
        const outcome = result?.writes[index];
        for (const mark of outcome ? marksOf(write, outcome) : [])
          if (atMs < (authors.get(mark)?.atMs ?? Infinity)) authors.set(mark, { run, atMs });
      }
    }
  }
  return authors;
}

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
  const authors = authorsOf(runs);
  const noted = groupBySeq(notes.map((note) => [note.seq, note] as const));
  const missing = groupBySeq(missingNotes.map(({ seq, controller }) => [seq, controller] as const));
  const caused = groupBySeq(
    runs.flatMap((run) =>
      (run.record?.causes ?? []).flatMap((cause) => ("seq" in cause ? [[cause.seq, run] as const] : [])),
    ),
  );

  const explain = (change: Change): ExplainedChange => {
    const { uid, resourceVersion, type, seqs, atMs } = change;
    const author = authors.get(`${uid} ${type === "delete" ? "gone" : resourceVersion}`);
    // A write that changes nothing is answered with the existing version, so its run can look like that version's
    // author. A run that had already read the version as its own object cannot have made it.
    const sawIt = author?.run.record?.reads.slice(0, 1).some(({ found }) => seqs.includes(found));
    const made = author && author.atMs <= atMs + STAMP_SKEW_MS && !(sawIt && type !== "delete");
    const reactions = seqs.flatMap((seq) => caused.get(seq) ?? []);
    const filters = seqs.flatMap((seq) => noted.get(seq) ?? []);
    const unnoted = [...new Set(seqs.flatMap((seq) => missing.get(seq) ?? []))].filter((name) =>
      [...reactions, ...filters].every(({ controller }) => controller !== name),
    );
    return {
      ...change,
      ...(unnoted.length > 0 && { unnoted }),
      by: made && !reactions.includes(author.run) ? refOf(author.run) : undefined,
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
  return { object, changes: changes.map(explain), hasField, runs, omittedRuns: omitted };
}
