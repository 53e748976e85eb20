import type { RawMessage } from "../../bus/message.js";
import {
  decisionBatchSchema,
  homeOf,
  isRequest,
  type Decision,
  type DecisionBatch,
  type Note,
} from "../../protocol/decision.js";
import { parseKey } from "../../protocol/key.js";
import { partId, resultBatchSchema } from "../../protocol/result.js";
import { primaryIdFor } from "../../protocol/source.js";
import { startingAt, type History, type TimeRange } from "./history.js";
import { isAt, sameResource, type ObjectRef } from "./object-name.js";
import { addPart, isWhole, type RecordedPart, type RecordedRun } from "./recorded-run.js";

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

const OPENING_BRACE = 0x7b;
const UNNOTED = Buffer.from('"unnoted":');
const CLOCK_SKEW_MS = 60_000;

/**
 * A cheap test of whether a raw message may mention one of these texts or event positions. DECISIONS has no index by
 * object, and this spares parsing nearly all of it.
 */
function mentioning(texts: Iterable<string>, events?: ReadonlySet<number>): (message: RawMessage) => boolean {
  const needles = [...new Set(texts)].map((text) => Buffer.from(JSON.stringify(text).slice(1)));
  return ({ data }) => {
    if (data[0] !== OPENING_BRACE || needles.length > 16 || needles.some((needle) => data.includes(needle)))
      return true;
    if (!events?.size) return false;
    if (data.includes(UNNOTED)) return true;
    for (const [, seq] of data.toString("latin1").matchAll(/"seq":(\d+)/g)) if (events.has(Number(seq))) return true;
    return false;
  };
}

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
  const options = { from: startingAt(sinceMs), worth: mentioning(partial.map(({ key }) => key)) };
  for await (const batch of history.read("decisions", decisionBatchSchema, options)) {
    for (const decision of batch.value.decisions) if (runs.has(decision.run)) addPart(runs, batch, decision);
    if (partial.every(isWhole)) return;
  }
}

async function addResults(history: History, runs: Iterable<RecordedRun>): Promise<void> {
  const waiting = new Map<string, RecordedPart>();
  const keys = new Set<string>();
  let afterSeq = Infinity;
  for (const { id, key, parts } of runs) {
    for (const part of parts.filter(isRequest)) {
      waiting.set(partId({ run: id, part: part.part }), part);
      afterSeq = Math.min(afterSeq, part.resultsAfter);
      keys.add(key);
    }
  }
  if (waiting.size === 0) return;
  const options = { from: { afterSeq }, worth: mentioning(keys) };
  for await (const { value } of history.read("results", resultBatchSchema, options)) {
    for (const result of value.results) {
      const part = waiting.get(partId(result));
      if (part) part.result = result;
      waiting.delete(partId(result));
    }
    if (waiting.size === 0) return;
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
  const options = { from: startingAt(sinceMs), untilMs, worth: mentioning([object.name], events) };
  for await (const batch of history.read("decisions", decisionBatchSchema, options)) {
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
