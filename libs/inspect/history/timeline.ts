import { withoutJsonQuotes } from "../../core/run/redact.js";
import { objectEventSchema } from "../../protocol/event.js";
import { primaryIds, type Source } from "../../protocol/source.js";
import { subjects } from "../../protocol/subjects.js";
import { timerSchema, type Timer } from "../../protocol/timer.js";
import { STAMP_SKEW_MS } from "./authors.js";
import { historyFloor, recordedMembers, recordedSources } from "./catalog.js";
import type { History, LeftOut, TimeRange } from "./history.js";
import { keyIn, sourcesOf, type ObjectRef } from "./object-name.js";
import type { RecordedRun } from "./recorded-run.js";
import { summarizeRun, type RunSummary } from "./run-summary.js";
import { storyOf, WRITE_DELAY_MS, type ExplainedChange, type RunLimit, type Story } from "./story.js";

export type TimelineEntry =
  | { readonly type: "change"; readonly atMs: number; readonly change: ExplainedChange }
  | { readonly type: "run"; readonly atMs: number; readonly run: RunSummary };

export interface PendingTimer extends Omit<Timer, "v"> {
  readonly controller: string;
  /** The run that set it is not among those found, as while the key's runs are being folded. */
  readonly unrecorded?: true;
}

export interface Timeline {
  readonly object: ObjectRef;
  /** Oldest first. */
  readonly entries: readonly TimelineEntry[];
  /** How many earlier entries were over the limit. */
  readonly omitted: number;
  /** Set if the entries end before the latest one, so as to include the change that was asked for. */
  readonly endsEarly?: true;
  readonly runLimit?: RunLimit;
  readonly timers: readonly PendingTimer[];
  /** Set if older history has been removed. */
  readonly historyBeginsMs?: number;
  readonly leftOut: readonly LeftOut[];
}

/** The controllers whose `for` input is one of these sources, with that source. */
export async function controllersFor(
  history: History,
  sources: readonly Source[],
  runs: readonly RecordedRun[] = [],
): Promise<Map<string, string>> {
  const advertised = (await recordedMembers(history)).flatMap(({ value }) =>
    Object.entries(value.controllers).flatMap(([controller, state]) =>
      primaryIds(state).map((primary) => ({ controller, primary })),
    ),
  );
  return new Map(
    [...runs, ...advertised].flatMap(({ controller, primary }) =>
      sources.some(({ id }) => id === primary) ? [[controller, primary] as const] : [],
    ),
  );
}

/** The timers that controllers have for the story's object. */
export async function timersOf(
  history: History,
  sources: ReadonlyMap<string, Source>,
  { object, runs }: Story,
): Promise<PendingTimer[]> {
  const timers: PendingTimer[] = [];
  for (const [controller, id] of await controllersFor(history, sourcesOf(sources, object), runs)) {
    const source = sources.get(id);
    const timer =
      source && (await history.one("timers", subjects.timer(controller, keyIn(source, object)), timerSchema));
    if (!timer) continue;
    const { v, ...pending } = timer.value;
    const { cause } = pending;
    const unrecorded = "run" in cause && cause.run !== "" && runs.every(({ id }) => id !== cause.run);
    if (timer.sealed && pending.error) pending.error = withoutJsonQuotes(pending.error);
    timers.push({ controller, ...pending, ...(unrecorded && { unrecorded }) });
  }
  return timers;
}

export interface TimelineOptions extends TimeRange {
  /** Keeps the latest entries. */
  readonly limit?: number;
  /** Ends just after the change at this position of EVENTS. */
  readonly untilSeq?: number;
}

/** An object's changes, the runs that concern it, and its timers. */
export async function timelineOf(
  history: History,
  object: ObjectRef,
  { sinceMs = 0, limit = Infinity, untilSeq, ...range }: TimelineOptions = {},
): Promise<Timeline> {
  const sources = await recordedSources(history);
  const last = untilSeq === undefined ? undefined : await history.one("events", untilSeq, objectEventSchema);
  const untilMs = last ? last.atMs + STAMP_SKEW_MS : range.untilMs;
  const story = await storyOf(history, sources, object, { sinceMs: sinceMs - WRITE_DELAY_MS, untilMs });

  // Workers have clocks of their own, so a run is never put before a change that caused it.
  const causedAtMs = new Map(story.changes.flatMap(({ caused, atMs }) => caused.map(({ id }) => [id, atMs] as const)));
  const runs = story.runs.map((recorded): TimelineEntry => {
    const run = summarizeRun(recorded, sources);
    return { type: "run", atMs: Math.max(run.atMs, causedAtMs.get(run.id) ?? 0), run };
  });
  const entries = [
    ...story.changes.map((change): TimelineEntry => ({ type: "change", atMs: change.atMs, change })),
    ...runs,
  ]
    .filter(({ atMs }) => atMs >= sinceMs)
    .sort((a, b) => a.atMs - b.atMs);

  const timers = await timersOf(history, sources, story);
  const asked = entries.findIndex((entry) => entry.type === "change" && entry.change.seqs.includes(untilSeq ?? 0));
  const over = Math.max(0, Math.min(entries.length - limit, asked < 0 ? Infinity : asked - Math.floor(limit / 2)));
  return {
    object,
    entries: entries.slice(over, over + limit),
    omitted: over + (story.runLimit?.earlier ?? 0),
    ...(last && { endsEarly: true }),
    runLimit: story.runLimit,
    timers,
    historyBeginsMs: (await historyFloor(history))?.atMs,
    leftOut: history.leftOut,
  };
}
