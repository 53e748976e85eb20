import { BusError } from "../../libs/bus/errors.js";
import type { Delivery } from "../../libs/bus/message.js";
import { Store } from "../../libs/core/view/store.js";
import { pause } from "../../libs/platform/abort.js";
import { logEntrySchema, markerSchema, type Marker, type ObjectEvent } from "../../libs/protocol/event.js";
import { isAtLeast, isOrdered, keyOf, partitionOf } from "../../libs/protocol/key.js";
import type { Source } from "../../libs/protocol/source.js";
import { partitionIn, subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import type { KubeObject } from "../../libs/sdk/object.js";

export interface FoldListener {
  /** `old` is the state that the event replaced. */
  onEvent(event: ObjectEvent, seq: number, old: KubeObject | undefined): void;
  onMarker(): void;
}

/** Loading more partitions than this is quicker as one pass over the whole source. */
const LOADED_ONE_BY_ONE = 4;

/** One source's current objects, folded from EVENTS: all of them, or those of the partitions that the worker holds. */
export class Fold {
  readonly store = new Store();
  /** Deletions since the last marker. They tell a late response or a loaded state that it is out of date. */
  readonly tombstones = new Map<string, { readonly seq: number; readonly resourceVersion: string }>();
  /** Events that the bus has and this has not folded yet. */
  lag = 0;
  #marker: Marker | undefined;
  readonly #held: Set<number> | undefined;
  #loading = 0;

  constructor(
    private readonly membership: Membership,
    readonly source: Source,
    partitioned: boolean,
    private readonly listener: FoldListener,
  ) {
    this.#held = partitioned ? new Set() : undefined;
  }

  /** Whether the store shows the whole source. */
  get listed(): boolean {
    return this.#marker?.listed === true && this.#marker.generation === this.membership.generation;
  }

  /** Every change up to this resourceVersion has been folded. */
  get version(): string {
    return this.listed ? (this.#marker?.resourceVersion ?? "") : "";
  }

  async start(): Promise<void> {
    const { events } = this.membership.bus;
    this.store.position = (await events.info()).lastSeq;
    const { value, seq } = await events.read(subjects.marker(this.source.id), markerSchema);
    if (seq <= this.store.position) this.#marker = value;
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
    for (const key of this.store.keys()) if (!this.#held.has(partitionOf(key))) this.store.delete(key);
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
          if (entry && entry.type !== "marker") this.#apply(entry, message.seq);
        }
      }
    }
    // A state that was superseded and compacted away during the load has its successor in the feed.
    newest = Math.max(newest, (await bus.events.last(subjects.source(this.source.id)))?.seq ?? 0);
    for (let waited = 1; this.store.position < newest; waited++) {
      await pause(2, signal);
      signal.throwIfAborted();
      if (waited % 500 === 0)
        newest = Math.min(newest, (await bus.events.last(subjects.source(this.source.id)))?.seq ?? 0);
    }
    this.#loading--;
  }

  async #follow(): Promise<void> {
    const { events } = this.membership.bus;
    for await (const batch of events.follow({
      filter: subjects.source(this.source.id),
      from: { afterSeq: this.store.position },
    })) {
      for (const message of batch) {
        // A consumer that was asked to start past the stream's end may be given its last messages again.
        if (message.seq <= this.store.position) continue;
        const partition = partitionIn(message.subject);
        const wanted = partition === undefined || (this.#held?.has(partition) ?? true);
        const entry = wanted ? await events.decode(message, logEntrySchema) : undefined;
        this.store.position = message.seq;
        if (entry?.type === "marker") this.#mark(entry);
        else if (entry) this.#change(entry, message);
      }
      this.lag = batch.at(-1)?.pending ?? 0;
    }
  }

  #change(event: ObjectEvent, { seq }: Delivery): void {
    const old = this.store.get(keyOf(event.object.metadata))?.object;
    if (this.#apply(event, seq)) this.listener.onEvent(event, seq, old);
  }

  #mark(marker: Marker): void {
    if (this.#marker && marker.prev === 0)
      throw new BusError(`The events of ${this.source.plural} were removed from the log.`);
    this.#marker = marker;
    this.listener.onMarker();
    if (this.#loading === 0 && this.listed) {
      // A marker may trail the events before it, so a tombstone stays until one has passed its version.
      for (const [key, { seq, resourceVersion }] of this.tombstones)
        if (isAtLeast(this.version, resourceVersion) || !isOrdered(resourceVersion) || seq <= (marker.listedAfter ?? 0))
          this.tombstones.delete(key);
    }
  }

  #apply({ type, object, applied }: ObjectEvent, seq: number): boolean {
    const key = keyOf(object.metadata);
    if (seq <= (this.store.get(key)?.seq ?? this.tombstones.get(key)?.seq ?? 0)) return false;
    if (type === "delete") {
      this.store.delete(key);
      this.tombstones.set(key, { seq, resourceVersion: object.metadata.resourceVersion });
    } else {
      this.store.set(key, { object, seq, applied });
      this.tombstones.delete(key);
    }
    return true;
  }
}
