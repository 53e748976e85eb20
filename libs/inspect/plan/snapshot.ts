// The cluster as the log has it now, with the keys' timers and memos.
import type { RawMessage } from "../../bus/message.js";
import type { Plan } from "../../core/controller/plan.js";
import type { Entry } from "../../core/view/store.js";
import { cacheKeyOf, logEntrySchema, markerSchema, type LogEntry, type ObjectEvent } from "../../protocol/event.js";
import { memoSchema, type Memo } from "../../protocol/memo.js";
import type { Source } from "../../protocol/source.js";
import type { Member } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import { timerSchema, type Timer } from "../../protocol/timer.js";
import { recordedGeneration, recordedMembers } from "../history/catalog.js";
import type { Decoded, History } from "../history/history.js";
import { coversOf } from "../replay/cover.js";

export interface RecordedSource {
  readonly source: Source;
  /** The cluster lacks the kind. */
  readonly absent: boolean;
  /** Why its objects may not be as the cluster has them now, if they may not. */
  readonly doubt?: string;
  readonly objects: ReadonlyMap<string, Entry>;
  /** The deletions that history still has. */
  readonly tombstones: ReadonlyMap<string, ObjectEvent>;
}

export interface Snapshot {
  readonly nowMs: number;
  /** If no watcher is running: when the last one was. */
  readonly unwatchedSinceMs?: number;
  /** Those that are watched, and any other that is the best there is for an input. */
  readonly sources: readonly RecordedSource[];
  /** The sources that no key here opens. */
  readonly locked: readonly Source[];
  /** By controller, then by key. */
  readonly timers: ReadonlyMap<string, ReadonlyMap<string, Timer>>;
  readonly memos: ReadonlyMap<string, ReadonlyMap<string, Memo>>;
  /** By controller: the revisions that its workers last stated. */
  readonly revisions: ReadonlyMap<string, ReadonlySet<string>>;
}

type Contents = Pick<RecordedSource, "objects" | "tombstones">;
type Known = Omit<RecordedSource, keyof Contents>;

/** An installation that was stopped to be looked at still counts as watching for this long. */
const CURRENT_FOR_MS = 300_000;
const RUNNING_WITHIN_MS = 10_000;

function doubtAbout(source: Source, watchers: readonly Decoded<Member>[], nowMs: number): string | undefined {
  if (watchers.every(({ atMs }) => nowMs - atMs > CURRENT_FOR_MS)) return "no watcher has been running for 5 minutes";
  // The record of a watcher that has left no longer lists its sources.
  const present = watchers.filter(({ value, atMs }) => value.state !== "left" && nowMs - atMs <= CURRENT_FOR_MS);
  const states = present.flatMap(({ value }) => value.sources.filter((one) => one.source.id === source.id));
  if (present.length === 0 || states.some(({ state, absent }) => state === "watching" || absent)) return undefined;
  if (states.length === 0) return "no watcher follows it any more";
  return `its watch is not open${states.flatMap(({ problem }) => (problem ? `: ${problem}` : []))[0] ?? ""}`;
}

async function listedSources(history: History, watchers: readonly Decoded<Member>[], nowMs: number): Promise<Known[]> {
  const generation = await recordedGeneration(history);
  const known = new Map<string, Known | undefined>();
  const options = { filter: subjects.allMarkers, from: "last-per-subject" } as const;
  for await (const { value } of history.read("events", markerSchema, options)) {
    const { source, listed, absent = false } = value;
    const isWhole = (listed || absent) && value.generation === (generation ?? value.generation);
    known.set(source.id, isWhole ? { source, absent, doubt: doubtAbout(source, watchers, nowMs) } : undefined);
  }
  return [...known.values()].flatMap((one) => one ?? []);
}

/** The best of the recorded sources that hold all of this one: a watched one before any other. */
export function coverFor<T extends Known>(wanted: Source, recorded: readonly T[]): T | undefined {
  const covers = coversOf(
    wanted,
    recorded.map(({ source }) => source),
  ).flatMap((source) => recorded.find((one) => one.source === source) ?? []);
  return covers.find(({ doubt }) => doubt === undefined) ?? covers[0];
}

/** Garbage on a subject hides nothing: the event before it stays the object's state. */
async function entryBehind(history: History, { subject, seq }: RawMessage): Promise<Decoded<LogEntry> | undefined> {
  let found: Decoded<LogEntry> | undefined;
  for await (const one of history.read("events", logEntrySchema, { filter: subject, untilSeq: seq - 1 })) found = one;
  return found;
}

/** `undefined` if no key opens them. */
async function contentsOf(history: History, { id }: Source, onObject: () => void): Promise<Contents | undefined> {
  const [objects, tombstones] = [new Map<string, Entry>(), new Map<string, ObjectEvent>()];
  for await (const batch of history.log.events.scan({ filter: subjects.source(id), from: "last-per-subject" })) {
    for (const message of batch) {
      let decoded = await history.decode("events", message, logEntrySchema);
      if (!decoded && history.leftOut.some(({ name, why }) => name === id && why === "encrypted")) return undefined;
      decoded ??= await entryBehind(history, message);
      const event = decoded?.value;
      if (!event || event.type === "marker") continue;
      const { type, object, applied } = event;
      const key = cacheKeyOf(event);
      objects.delete(key);
      if (type === "delete") tombstones.set(key, event);
      else objects.set(key, { object, seq: message.seq, applied });
      onObject();
    }
  }
  return { objects, tombstones };
}

async function byKey<T extends { readonly key: string }>(all: AsyncIterable<Decoded<T>>): Promise<Map<string, T>> {
  const found = new Map<string, T>();
  for await (const { value } of all) found.set(value.key, value);
  return found;
}

export async function takeSnapshot(
  history: History,
  plans: readonly Plan[],
  onProgress?: (objects: number) => void,
): Promise<Snapshot> {
  const nowMs = history.log.endMs ?? Date.now();
  const members = await recordedMembers(history);
  const watchers = members.filter(({ value }) => value.service === "watcher");
  const listed = await listedSources(history, watchers, nowMs);
  const needed = new Set(plans.flatMap(({ sources }) => sources).map((source) => coverFor(source, listed)));

  const [sources, locked] = [[] as RecordedSource[], [] as Source[]];
  let count = 0;
  for (const known of listed) {
    const { source, absent, doubt } = known;
    if (!needed.has(known) && (doubt !== undefined || plans.every(({ cluster }) => cluster !== source.cluster)))
      continue;
    const nothing = { objects: new Map(), tombstones: new Map() };
    const contents = absent ? nothing : await contentsOf(history, source, () => onProgress?.(++count));
    if (contents) sources.push({ ...known, ...contents });
    else locked.push(source);
  }

  const [timers, memos] = [new Map<string, Map<string, Timer>>(), new Map<string, Map<string, Memo>>()];
  for (const name of new Set(plans.map((plan) => plan.name))) {
    timers.set(name, await byKey(history.read("timers", timerSchema, { filter: subjects.controller(name) })));
    memos.set(name, await byKey(history.read("state", memoSchema, { filter: subjects.memos(name) })));
  }
  const revisions = new Map<string, Set<string>>();
  for (const { value } of members.filter((one) => one.value.service === "reconciler"))
    for (const [name, { revision }] of Object.entries(value.controllers))
      revisions.set(name, (revisions.get(name) ?? new Set<string>()).add(revision));

  const isRunning = watchers.some(({ value, atMs }) => value.state !== "left" && nowMs - atMs < RUNNING_WITHIN_MS);
  const unwatchedSinceMs =
    isRunning || watchers.length === 0 ? undefined : Math.max(...watchers.map(({ atMs }) => atMs));
  return { nowMs, unwatchedSinceMs, sources, locked, timers, memos, revisions };
}
