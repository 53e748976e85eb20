import { eventBehind } from "../../../libs/bus/behind-garbage.js";
import { MissingKeyError } from "../../../libs/bus/keyring.js";
import type { RawMessage } from "../../../libs/bus/message.js";
import type { Stream } from "../../../libs/bus/stream.js";
import { SourceCache } from "../../../libs/core/view/source-cache.js";
import { logEntrySchema, type Marker, type ObjectEvent } from "../../../libs/protocol/event.js";
import { partitionOfCached } from "../../../libs/protocol/key.js";
import { describeSource, type Source } from "../../../libs/protocol/source.js";
import { partitionIn, subjects } from "../../../libs/protocol/subjects.js";
import { ControllerFault } from "../controller-scope.js";
import type { Change } from "../dispatcher.js";

/** One controller's use of a source. */
export interface Subscriber {
  /** The partitions whose objects it needs. Change it only through `hold` and `letGo`. */
  readonly partitions: Set<number>;
  onChange(change: Change): void;
  onMarker(): void;
  /** The cache is no longer kept up. A new subscriber gets a new one. */
  onBroken(error: unknown): void;
}

/** What a load needs of the one who follows the log. */
export interface Follower {
  readonly events: Stream;
  reach(seq: number): Promise<void>;
}

/**
 * Loading more partitions than this is cheaper as one pass over the whole source. A scan of one partition costs NATS
 * about a tenth of that pass, and in a small log mostly the making of its consumer.
 */
const MOST_SCANS = { smallLog: 4, largeLog: 12 };
const LARGE_LOG_MESSAGES = 10_000;

async function filtersFor(events: Stream, source: string, partitions: readonly number[]): Promise<string[]> {
  const oneByOne =
    partitions.length <= MOST_SCANS.smallLog ||
    (partitions.length <= MOST_SCANS.largeLog && (await events.info()).messages >= LARGE_LOG_MESSAGES);
  return oneByOne ? partitions.map((one) => subjects.sourcePartition(source, one)) : [subjects.source(source)];
}

/** Keeps one source's cache for all controllers of a process, with the partitions that any of them needs. */
export class SourceFeed {
  cache: SourceCache;
  readonly subscribers = new Set<Subscriber>();
  /** For each partition that is kept up: its load, or `loaded` once that has ended. */
  readonly #kept = new Map<number, Promise<void> | "loaded">();

  constructor(
    readonly source: Source,
    private readonly generation: string,
    position: number,
  ) {
    this.cache = new SourceCache({ generation });
    this.cache.store.position = position;
  }

  /** Resolves once the cache has these partitions, as of `store.position`. */
  async hold(subscriber: Subscriber, partitions: readonly number[], follower: Follower): Promise<void> {
    for (const partition of partitions) subscriber.partitions.add(partition);
    const missing = partitions.filter((partition) => !this.#kept.has(partition));
    if (missing.length > 0) {
      const { cache } = this;
      const loading = this.#load(cache, missing, follower).then(
        () => {
          if (cache !== this.cache)
            throw new ControllerFault(`The cache of ${describeSource(this.source)} was dropped.`);
          for (const partition of missing) this.#kept.set(partition, "loaded");
        },
        (error: unknown) => {
          if (cache === this.cache) this.#forget(missing);
          throw error;
        },
      );
      for (const partition of missing) this.#kept.set(partition, loading);
    }
    await Promise.all(partitions.map((partition) => this.#kept.get(partition)));
  }

  letGo(subscriber: Subscriber, partitions: readonly number[]): void {
    for (const partition of partitions) subscriber.partitions.delete(partition);
  }

  /** Frees the objects that no subscriber needs. */
  trim(): void {
    const isNeeded = (partition: number): boolean => {
      for (const { partitions } of this.subscribers) if (partitions.has(partition)) return true;
      return false;
    };
    const spare = [...this.#kept].flatMap(([number, state]) => (state === "loaded" && !isNeeded(number) ? number : []));
    if (spare.length > 0) this.#forget(spare);
  }

  /** Starts again with an empty cache, since this one may have missed something. */
  reset(error: unknown): void {
    const { marker, shardMarkers, store } = this.cache;
    this.cache = Object.assign(new SourceCache({ generation: this.generation }), { marker, shardMarkers });
    this.cache.store.position = store.position;
    this.#kept.clear();
    const subscribers = [...this.subscribers];
    this.subscribers.clear();
    for (const subscriber of subscribers) subscriber.onBroken(error);
  }

  /** Folds the source's next message, and tells the subscribers. */
  async fold(events: Stream, message: RawMessage, isLive: () => boolean): Promise<void> {
    const partition = partitionIn(message.subject);
    try {
      const wanted = partition === undefined || this.#kept.has(partition);
      const entry = wanted ? await events.decode(message, logEntrySchema) : undefined;
      if (!isLive()) return;
      this.cache.store.position = message.seq;
      if (entry?.type === "marker") this.#mark(entry);
      else if (entry && partition !== undefined && this.#kept.has(partition))
        this.#change(entry, message.seq, partition);
    } catch (error) {
      if (!(error instanceof MissingKeyError)) throw error;
      this.cache.store.position = message.seq;
      this.reset(error);
    }
  }

  #forget(partitions: readonly number[]): void {
    const { store } = this.cache;
    for (const partition of partitions) this.#kept.delete(partition);
    for (const key of store.keys()) if (!this.#kept.has(partitionOfCached(key))) store.delete(key);
  }

  /** The last state of each object, merged with the live feed. It resolves once both agree on `store.position`. */
  async #load(cache: SourceCache, partitions: readonly number[], follower: Follower): Promise<void> {
    const { events } = follower;
    const { id } = this.source;
    const only = new Set(partitions);
    let newest = 0;
    const read = async (filter: string): Promise<void> => {
      for await (const batch of events.scan({ filter, from: "last-per-subject" })) {
        for (const last of batch) {
          newest = Math.max(newest, last.seq);
          if (!only.has(partitionIn(last.subject) ?? -1)) continue;
          const entry = await events.decode(last, logEntrySchema);
          if (!entry) await loadBehind(events, cache, last);
          else if (entry.type !== "marker") cache.apply(entry, last.seq);
        }
      }
    };
    // A load that has failed is forgotten, so none of its scans may go on after it.
    for (const scan of await Promise.allSettled((await filtersFor(events, id, partitions)).map(read)))
      if (scan.status === "rejected") throw scan.reason;
    // A state that was superseded and compacted away during the load has its successor in the feed.
    await follower.reach(Math.max(newest, (await events.last(subjects.source(id)))?.seq ?? 0));
  }

  #change(entry: ObjectEvent, seq: number, partition: number): void {
    const event = this.cache.apply(entry, seq);
    if (!event) return;
    const change: Change = { type: "event", source: this.source.id, seq, event, backlog: entry.listed === true };
    for (const subscriber of this.subscribers) if (subscriber.partitions.has(partition)) subscriber.onChange(change);
  }

  #mark(marker: Marker): void {
    const isShard = marker.source.shard !== undefined;
    const wasRemoved = !isShard && this.cache.marker !== undefined && marker.prev === 0;
    if (isShard) this.cache.markShard(marker);
    else this.cache.marker = marker;
    if (wasRemoved)
      return this.reset(new ControllerFault(`The events of ${describeSource(this.source)} were removed from the log.`));
    for (const subscriber of this.subscribers) subscriber.onMarker();
    if ([...this.#kept.values()].every((state) => state === "loaded")) this.cache.forgetDeletions();
  }
}

/** A worker that had followed the log would have set the garbage aside, and would still have the object. */
async function loadBehind(events: Stream, cache: SourceCache, garbage: RawMessage): Promise<void> {
  const hidden = await eventBehind(events, garbage);
  const message = hidden && (await events.get(hidden.seq));
  const entry = message && (await events.decode(message, logEntrySchema));
  if (message && entry && entry.type !== "marker") cache.apply(entry, message.seq);
}
