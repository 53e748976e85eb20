import { eventBehind } from "../../libs/bus/behind-garbage.js";
import { BusError } from "../../libs/bus/errors.js";
import type { RawMessage } from "../../libs/bus/message.js";
import type { SourceCache } from "../../libs/core/view/source-cache.js";
import { logEntrySchema, markerSchema, type Marker, type ObjectEvent } from "../../libs/protocol/event.js";
import { partitionOf } from "../../libs/protocol/key.js";
import type { Source } from "../../libs/protocol/source.js";
import { partitionIn, subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import type { Change } from "./dispatcher.js";

export interface FeedListener {
  onChange(change: Change): void;
  onMarker(): void;
}

/** Loading more partitions than this is quicker as one pass over the whole source. */
const LOADED_ONE_BY_ONE = 4;

/** Feeds one source's cache from EVENTS: with all of its objects, or those of the partitions that the worker holds. */
export class SourceFeed {
  /** Events that the bus has and the cache has not. */
  lag = 0;
  readonly #held: Set<number> | undefined;
  #loading = 0;

  constructor(
    private readonly membership: Membership,
    readonly source: Source,
    readonly cache: SourceCache,
    partitioned: boolean,
    private readonly listener: FeedListener,
  ) {
    this.#held = partitioned ? new Set() : undefined;
  }

  async start(): Promise<void> {
    const { events } = this.membership.bus;
    this.cache.store.position = (await events.info()).lastSeq;
    const { value, seq } = await events.read(subjects.marker(this.source.id), markerSchema);
    if (seq <= this.cache.store.position) this.cache.marker = value;
    this.membership.spawn(this.#follow());
    if (!this.#held) await this.#load([subjects.source(this.source.id)]);
  }

  async hold(partitions: readonly number[]): Promise<void> {
    if (!this.#held) return;
    for (const partition of partitions) this.#held.add(partition);
    const { id } = this.source;
    const filters =
      partitions.length > LOADED_ONE_BY_ONE
        ? [subjects.source(id)]
        : partitions.map((one) => subjects.sourcePartition(id, one));
    await this.#load(filters, new Set(partitions));
  }

  drop(partitions: readonly number[]): void {
    if (!this.#held) return;
    for (const partition of partitions) this.#held.delete(partition);
    for (const key of this.cache.store.keys()) if (!this.#held.has(partitionOf(key))) this.cache.store.delete(key);
  }

  /** The last state of each object, merged with the live feed. It resolves once both agree on `store.position`. */
  async #load(filters: readonly string[], only?: ReadonlySet<number>): Promise<void> {
    const { bus, signal } = this.membership;
    let newest = 0;
    this.#loading++;
    for (const filter of filters) {
      for await (const batch of bus.events.scan({ filter, from: "last-per-subject" })) {
        for (const message of batch) {
          newest = Math.max(newest, message.seq);
          const partition = partitionIn(message.subject);
          if (partition === undefined || (only && !only.has(partition))) continue;
          const entry = await bus.events.decode(message, logEntrySchema);
          if (!entry) await this.#loadBehind(message);
          else if (entry.type !== "marker") this.cache.apply(entry, message.seq);
        }
      }
    }
    // A state that was superseded and compacted away during the load has its successor in the feed.
    newest = Math.max(newest, (await bus.events.last(subjects.source(this.source.id)))?.seq ?? 0);
    for (let waited = 1; this.cache.store.position < newest; waited++) {
      await this.membership.clock.pause(2, signal);
      signal.throwIfAborted();
      if (waited % 500 === 0)
        newest = Math.min(newest, (await bus.events.last(subjects.source(this.source.id)))?.seq ?? 0);
    }
    this.#loading--;
  }

  /** A worker that had followed the log would have set the garbage aside, and would still have the object. */
  async #loadBehind(garbage: RawMessage): Promise<void> {
    const { events } = this.membership.bus;
    const hidden = await eventBehind(events, garbage);
    const message = hidden && (await events.get(hidden.seq));
    const entry = message && (await events.decode(message, logEntrySchema));
    if (message && entry && entry.type !== "marker") this.cache.apply(entry, message.seq);
  }

  async #follow(): Promise<void> {
    const { events } = this.membership.bus;
    for await (const batch of events.follow({
      filter: subjects.source(this.source.id),
      from: { afterSeq: this.cache.store.position },
    })) {
      for (const message of batch) {
        // A consumer that was asked to start past the stream's end may be given its last messages again.
        if (message.seq <= this.cache.store.position) continue;
        const partition = partitionIn(message.subject);
        const wanted = partition === undefined || (this.#held?.has(partition) ?? true);
        const entry = wanted ? await events.decode(message, logEntrySchema) : undefined;
        this.cache.store.position = message.seq;
        if (entry?.type === "marker") this.#mark(entry);
        else if (entry) this.#change(entry, message.seq);
      }
      this.lag = batch.at(-1)?.pending ?? 0;
    }
  }

  #change(entry: ObjectEvent, seq: number): void {
    const event = this.cache.apply(entry, seq);
    if (!event) return;
    this.listener.onChange({ type: "event", source: this.source.id, seq, event, backlog: entry.listed === true });
  }

  #mark(marker: Marker): void {
    if (this.cache.marker && marker.prev === 0)
      throw new BusError(`The events of ${this.source.plural} were removed from the log.`);
    this.cache.marker = marker;
    this.listener.onMarker();
    if (this.#loading === 0) this.cache.forgetDeletions();
  }
}
