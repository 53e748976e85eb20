import type { RawMessage } from "../../bus/message.js";
import { linkedAbort } from "../../platform/abort.js";
import { decisionBatchSchema } from "../../protocol/decision.js";
import { logEntrySchema, objectEventSchema } from "../../protocol/event.js";
import { keyOf, objectId } from "../../protocol/key.js";
import { partId, resultBatchSchema, type Result } from "../../protocol/result.js";
import { isSelective, type Source } from "../../protocol/source.js";
import { targetId } from "../../protocol/write.js";
import { recordedSources } from "./catalog.js";
import { Cursor } from "./cursor.js";
import { isChunk, startingAt, type History, type ScanOptions, type TimeRange } from "./history.js";
import { changeOf, type Change, type StoredEvent } from "./object-events.js";
import { refTo, type ObjectRef } from "./object-name.js";
import { addPart, type RecordedRun } from "./recorded-run.js";
import { summarizeRun, type RunSummary } from "./run-summary.js";

export type TailEntry =
  | { readonly type: "change"; readonly atMs: number; readonly object: ObjectRef; readonly change: Change }
  /** A run is reported once its last writes have their result. */
  | { readonly type: "run"; readonly atMs: number; readonly run: RunSummary };

export interface TailOptions extends TimeRange {
  readonly signal?: AbortSignal;
  /** Called once all stored entries have been reported. No message that arrives from then on can be missed. */
  readonly onFollowing?: () => void;
}

const TAILED = ["events", "decisions", "results"] as const;
type Tailed = (typeof TAILED)[number];
const REMEMBERED = 10_000;
/** How long a run waits for its result before it is reported without one, as happens while no writer is up. */
const RESULT_WAIT_MS = 5000;

function remember<K, V>(map: Map<K, V>, key: K, value: V): void {
  map.set(key, value);
  if (map.size > REMEMBERED) map.delete(map.keys().next().value as K);
}

/** What is stored, in order of time, and then what arrives. `undefined` stands for a quiet moment. */
async function* messages({ log }: History, options: TailOptions): AsyncGenerator<[Tailed, RawMessage] | undefined> {
  const cursors = new Map<Tailed, Cursor>();
  const stop = linkedAbort(...(options.signal ? [options.signal] : []));
  try {
    for (const name of TAILED) {
      const live = options.sinceMs === undefined && log[name].follow;
      const from: ScanOptions["from"] = live
        ? { afterSeq: (await log[name].last(">"))?.seq ?? 0 }
        : startingAt(options.sinceMs);
      cursors.set(name, new Cursor(log[name], { from }));
    }
    while (!stop.signal.aborted) {
      let first: [Tailed, RawMessage] | undefined;
      for (const [name, cursor] of cursors) {
        const message = cursor.next ?? (await cursor.fill());
        if (message && (!first || message.atMs < first[1].atMs)) first = [name, message];
      }
      if (!first) break;
      cursors.get(first[0])?.pass();
      yield first;
    }
    if (!log.events.follow || (options.untilMs ?? Infinity) <= Date.now()) return;
    options.onFollowing?.();

    // One pull is open for each stream, and each wakes the loop; racing long-lived promises would leak.
    const arrived: (() => { name: Tailed; batch?: readonly RawMessage[]; pull: () => void })[] = [];
    let wake = (): void => undefined;
    for (const [name, { from }] of cursors) {
      const batches = log[name].follow?.({ from, signal: stop.signal });
      stop.signal.addEventListener("abort", () => void batches?.return(undefined).catch(() => undefined));
      const pull = (): void =>
        void batches
          ?.next()
          .then(
            ({ done, value }) => arrived.push(() => ({ name, batch: done ? undefined : value, pull })),
            (error: unknown) =>
              arrived.push(() => {
                throw error;
              }),
          )
          .then(() => wake());
      pull();
    }
    while (!stop.signal.aborted && Date.now() <= (options.untilMs ?? Infinity)) {
      const next = arrived.shift()?.();
      if (!next) await new Promise<void>((resolve) => (wake = resolve));
      else if (!next.batch) return;
      else if (next.batch.length === 0) yield undefined;
      for (const message of next?.batch ?? []) if (next) yield [next.name, message];
      next?.pull();
    }
  } finally {
    stop.abort();
    for (const cursor of cursors.values()) await cursor.close();
  }
}

/** Turns messages into entries: it diffs each event against the one before, and pairs runs with their results. */
class Narrator {
  readonly #events = new Map<number, StoredEvent>();
  readonly #told = new Map<string, string>();
  readonly #runs = new Map<string, RecordedRun>();
  readonly #results = new Map<string, Result>();
  /** Ended, and waiting for a result since the time given. */
  readonly #ended = new Map<RecordedRun, number>();
  /** By object: the changes that came while a run that writes to it awaited its result. They are reported after it. */
  readonly #held = new Map<string, { run: RecordedRun; changes: TailEntry[] }>();

  constructor(
    private readonly history: History,
    private readonly sources: Map<string, Source>,
  ) {}

  async event(message: RawMessage): Promise<TailEntry[]> {
    const decoded = await this.history.decode("events", message, logEntrySchema);
    if (!decoded) return [];
    const { value } = decoded;
    if (value.type === "marker" && value.source.shard === undefined) this.sources.set(value.source.id, value.source);
    if (value.type === "marker") return [];
    const { object, prev, type } = value;
    const event = { ...decoded, value };
    remember(this.#events, message.seq, event);
    // Several sources can see one change, and encrypting a Secret anew repeats it.
    const id = `${object.metadata.uid} ${object.metadata.resourceVersion} ${type === "delete"}`;
    if (this.#told.has(id)) return [];
    remember(this.#told, id, value.source);
    const previous =
      type === "update"
        ? (this.#events.get(prev) ?? (await this.history.one("events", prev, objectEventSchema)))
        : undefined;
    this.#events.delete(prev);
    if (previous?.value.object.metadata.resourceVersion === object.metadata.resourceVersion) return [];
    // A source's first list comes before the marker that describes it.
    const source = this.sources.get(value.source) ?? ({ ...object, cluster: "default" } as unknown as Source);
    const change = changeOf(event, previous, { selective: isSelective(source) });
    const entry: TailEntry = { type: "change", atMs: message.atMs, object: refTo(source, object), change };
    return this.#held.get(objectId(object, keyOf(object.metadata)))?.changes.push(entry) ? [] : [entry];
  }

  async decisions(message: RawMessage): Promise<void> {
    const batch = await this.history.decode("decisions", message, decisionBatchSchema);
    for (const decision of batch?.value.decisions ?? []) {
      const run = batch && addPart(this.#runs, batch, decision);
      if (!run?.record) continue;
      this.#runs.delete(run.id);
      this.#ended.set(run, message.atMs);
      for (const { target } of decision.writes)
        if (!this.#held.has(targetId(target))) this.#held.set(targetId(target), { run, changes: [] });
    }
  }

  async results(message: RawMessage): Promise<void> {
    for (const result of (await this.history.decode("results", message, resultBatchSchema))?.value.results ?? [])
      if (!this.#results.has(partId(result))) remember(this.#results, partId(result), result);
  }

  settled(nowMs: number): TailEntry[] {
    const entries: TailEntry[] = [];
    for (const [run, atMs] of this.#ended) {
      for (const part of run.parts) part.result ??= this.#results.get(partId({ run: run.id, part: part.part }));
      const last = run.parts.at(-1);
      if (last?.writes.length && !last.result && nowMs < atMs + RESULT_WAIT_MS) continue;
      this.#ended.delete(run);
      const summary = summarizeRun(run, this.sources);
      entries.push({ type: "run", atMs: summary.atMs, run: summary });
      const changes = (last?.writes ?? []).flatMap(({ target }) => {
        const held = this.#held.get(targetId(target));
        return held?.run === run && this.#held.delete(targetId(target)) ? held.changes : [];
      });
      entries.push(...changes.sort((a, b) => a.atMs - b.atMs));
    }
    return entries;
  }
}

/** Every change and run from `sinceMs` on, masked. By default it follows a bus from now, and reads a file whole. */
export async function* tail(history: History, options: TailOptions = {}): AsyncGenerator<TailEntry> {
  const narrator = new Narrator(history, await recordedSources(history));
  for await (const next of messages(history, options)) {
    const [stream, message] = next ?? [];
    if (!stream || !message) yield* narrator.settled(Date.now());
    else if (message.atMs > (options.untilMs ?? Infinity)) break;
    else if (isChunk(message)) continue;
    else if (stream === "events") yield* await narrator.event(message);
    else {
      await narrator[stream](message);
      yield* narrator.settled(message.atMs);
    }
  }
  yield* narrator.settled(Infinity);
}
