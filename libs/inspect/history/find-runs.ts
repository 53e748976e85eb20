import { homeOf, type Decision, type DecisionBatch, type Note } from "../../protocol/decision.js";
import { parseKey } from "../../protocol/key.js";
import { terms } from "../../protocol/run-index.js";
import { primaryIdFor } from "../../protocol/source.js";
import { addResults } from "./find-results.js";
import type { History, TimeRange } from "./history.js";
import { decisionsWith } from "./indexed-decisions.js";
import { mentioning } from "./mentioning.js";
import { isAt, sameResource, type ObjectRef } from "./object-name.js";
import { addPart, isWhole, type RecordedRun } from "./recorded-run.js";

export type ControllerNote = Note & { readonly controller: string };

/** One of the object's events, from a time when this controller left out notes on its source. */
export interface MissingNote {
  readonly controller: string;
  readonly seq: number;
}

export interface RunSearch extends TimeRange {
  readonly object: ObjectRef;
  /** The sources that could hold the object. */
  readonly sources: ReadonlySet<string>;
  /** The positions of its events. */
  readonly events: ReadonlySet<number>;
  /** Only the latest so many runs are kept. */
  readonly limit: number;
}

const CLOCK_SKEW_MS = 60_000;

function concerns({ object, sources, events }: RunSearch, batch: DecisionBatch, decision: Decision): boolean {
  const [{ key }, home] = [decision, homeOf(batch)];
  return (
    (isAt(object, parseKey(key), home) && sources.has(primaryIdFor(batch, key))) ||
    decision.writes.some(({ target }) => isAt(object, target, home) && sameResource(target, object)) ||
    (decision.record?.causes.some((cause) => "seq" in cause && events.has(cause.seq)) ?? false)
  );
}

/** Those of the ascending positions that lie within the range. */
function within(positions: readonly number[], { firstSeq, lastSeq }: NonNullable<Note["unnoted"]>): number[] {
  const countBelow = (seq: number): number => {
    let [low, high] = [0, positions.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((positions[middle] ?? seq) < seq) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  return positions.slice(countBelow(firstSeq), countBelow(lastSeq + 1));
}

/** A run's other parts need not mention the object, so they are looked for by the run's ID. */
async function addMissingParts(history: History, runs: Map<string, RecordedRun>): Promise<void> {
  const partial = [...runs.values()].filter((run) => !isWhole(run));
  if (partial.length === 0) return;
  const sinceMs = Math.min(...partial.map(({ atMs, record }) => atMs - (record?.durationMs ?? 0))) - CLOCK_SKEW_MS;
  const options = { sinceMs, worth: mentioning(partial.map(({ key }) => key)) };
  const wanted = partial.map(({ id }) => terms.run(id));
  for await (const batch of decisionsWith(history, wanted, options)) {
    for (const decision of batch.value.decisions) if (runs.has(decision.run)) addPart(runs, batch, decision);
    if (partial.every(isWhole)) return;
  }
}

/** The runs of an object's key, those that wrote to it and those that its events caused, with their results. */
export async function findRuns(
  history: History,
  search: RunSearch,
): Promise<{ runs: RecordedRun[]; notes: ControllerNote[]; missingNotes: MissingNote[]; omitted: number }> {
  const runs = new Map<string, RecordedRun>();
  const notes: ControllerNote[] = [];
  const missingNotes: MissingNote[] = [];
  let omitted = 0;
  const { sinceMs, untilMs, events, object, sources, limit } = search;
  const positions = [...events].sort((a, b) => a - b);
  const options = { sinceMs, untilMs, worth: mentioning([object.name], events) };
  const wanted = [
    terms.object(object, object.cluster),
    ...positions.flatMap((seq) => [terms.event(seq), ...[...sources].map((source) => terms.unnoted(source, seq))]),
  ];
  for await (const batch of decisionsWith(history, wanted, options)) {
    const { controller, decisions } = batch.value;
    for (const note of batch.value.notes) {
      if (events.has(note.seq)) notes.push({ controller, ...note });
      if (note.unnoted && sources.has(note.source))
        for (const seq of within(positions, note.unnoted)) missingNotes.push({ controller, seq });
    }
    for (const decision of decisions)
      if (runs.has(decision.run) || concerns(search, batch.value, decision)) addPart(runs, batch, decision);
    for (const oldest of runs.keys()) {
      if (runs.size <= limit) break;
      runs.delete(oldest);
      omitted++;
    }
  }
  await addMissingParts(history, runs);
  await addResults(history, runs.values());
  return { runs: [...runs.values()], notes, missingNotes, omitted };
}
