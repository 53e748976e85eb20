import { UsageError } from "../../platform/usage-error.js";
import { MANAGER_PREFIX } from "../../protocol/applied.js";
import { historyFloor, recordedSources } from "./catalog.js";
import { CauseTracer, type Chain } from "./causes.js";
import { parseField } from "./field-path.js";
import { findFights, type Fight } from "./fights.js";
import type { History, LeftOut, TimeRange } from "./history.js";
import { findLoops, type Loop } from "./loops.js";
import { changesOf } from "./object-events.js";
import { describeObject, sourcesOf, type ObjectRef } from "./object-name.js";
import { summarizeRun } from "./run-summary.js";
import type { ExplainedChange, RunLimit } from "./story.js";
import { timersOf, type PendingTimer } from "./timeline.js";

export interface Explanation {
  readonly object: ObjectRef;
  readonly field?: string;
  /** Begins with the last change. Absent if the log has none in the range. */
  readonly chain?: Chain;
  /** If the last change came from outside: the last one before it that a run made. */
  readonly lastByRun?: Chain;
  /** The latest changes that a filter dropped and that caused no run, newest first. A controller's own writes do not count. */
  readonly dropped: readonly ExplainedChange[];
  /** Likewise, those of which it is not known whether a filter dropped them, since notes were being left out. */
  readonly unnoted: readonly ExplainedChange[];
  /** The object's timers under which its triggers wait, because its last run ended a worker. */
  readonly quarantined: readonly PendingTimer[];
  readonly fights: readonly Fight[];
  readonly loops: readonly Loop[];
  /** Set if fights and loops were looked for among the latest runs only. */
  readonly runLimit?: RunLimit;
  /** Some of the object's own events cannot be read, so it may have changed since. */
  readonly unreadable?: LeftOut["why"];
  readonly leftOut: readonly LeftOut[];
}

export interface WhyOptions extends TimeRange {
  readonly field?: string;
  /** Explains the change at this position of EVENTS, in place of the last one. */
  readonly seq?: number;
}

const MOST_DROPPED = 3;

/** Why an object, or one field of it, is as it is. Throws `UsageError` for a field that it never had. */
export async function explain(history: History, object: ObjectRef, options: WhyOptions = {}): Promise<Explanation> {
  const { sinceMs = 0, untilMs, field, seq } = options;
  const path = field === undefined ? undefined : parseField(field);
  const sources = await recordedSources(history);
  const tracer = new CauseTracer(history, sources, untilMs);
  const story = await tracer.story(object);

  const own = new Set(sourcesOf(sources, object).map(({ id }) => id));
  const unreadable = history.leftOut.find(({ stream, name }) => stream === "events" && own.has(name))?.why;

  let changes = story.changes.filter(({ atMs }) => atMs >= sinceMs);
  if (path) {
    const narrow = await changesOf(history, sourcesOf(sources, object), object, { untilMs, field: path });
    if (!narrow.hasField && narrow.changes.length > 0) {
      throw new UsageError(
        `${describeObject(object)} has no field ${field} anywhere in the log. See its fields with: reckon history ${describeObject(object)} --at now`,
      );
    }
    const fieldsAt = new Map(narrow.changes.map(({ seqs, fields }) => [seqs[0], fields]));
    changes = changes
      .map((change) => ({ ...change, fields: fieldsAt.get(change.seqs[0]) ?? [] }))
      .filter(({ fields }) => fields.length > 0);
  }

  const keptSinceMs = (await historyFloor(history))?.atMs ?? 0;
  const last = seq === undefined ? changes.at(-1) : changes.find(({ seqs }) => seqs.includes(seq));
  const chain = last && (await tracer.trace(object, last, keptSinceMs));
  const isOurs = ({ by, manager }: ExplainedChange): boolean => Boolean(by ?? manager?.startsWith(MANAGER_PREFIX));
  const byRun = seq === undefined && chain?.links.length === 1 ? changes.findLast(isOurs) : undefined;
  const lastByRun = byRun && byRun !== last ? await tracer.trace(object, byRun, keptSinceMs) : undefined;
  // A timer tells of the present only.
  const timers = untilMs === undefined ? await timersOf(history, sources, story) : [];
  const { runLimit } = story;
  const runs = story.runs.map((run) => summarizeRun(run, sources));
  // A change whose run was not read would pass for one from outside.
  const knownSinceMs = Math.max(runLimit?.sinceMs ?? 0, keptSinceMs);
  const known = changes.filter((change) => change.by ?? (change.atMs >= knownSinceMs && !isOurs(change)));
  return {
    object,
    field,
    chain,
    lastByRun,
    dropped: changes
      .filter(
        ({ caused, notes, by }) =>
          caused.length === 0 &&
          notes.some(({ verdict, controller }) => verdict === "dropped" && controller !== by?.controller),
      )
      .slice(-MOST_DROPPED)
      .reverse(),
    unnoted: changes
      .filter(({ caused, unnoted, by }) => caused.length === 0 && unnoted?.some((name) => name !== by?.controller))
      .slice(-MOST_DROPPED)
      .reverse(),
    quarantined: timers.filter(({ quarantined }) => quarantined !== undefined),
    fights: findFights(known, runs).filter(({ existence }) => !(existence && path)),
    loops: findLoops(
      story.changes,
      runs.filter(({ atMs }) => atMs >= sinceMs),
    ),
    runLimit,
    unreadable,
    leftOut: history.leftOut,
  };
}
