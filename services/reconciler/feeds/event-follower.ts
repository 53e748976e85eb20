import type { Delivery } from "../../../libs/bus/message.js";
import type { Stream } from "../../../libs/bus/stream.js";
import { markerSchema } from "../../../libs/protocol/event.js";
import { retentionSchema } from "../../../libs/protocol/retention.js";
import { isSharded } from "../../../libs/protocol/shard.js";
import { describeSource, type Source } from "../../../libs/protocol/source.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { ControllerFault } from "../controller-scope.js";
import { TimeSlice } from "../time-slice.js";
import { SourceFeed, type Follower } from "./source-feed.js";

/** A process's source caches. They outlive its memberships, within one generation. */
export interface Caches {
  readonly generation: string;
  /** By source. */
  readonly feeds: ReadonlyMap<string, SourceFeed>;
  /** Every message of EVENTS up to here has been folded. */
  position: number;
}

interface Waiter {
  readonly seq: number;
  /** Times that the bus has had nothing to send since the wait began. */
  idle: number;
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;
}

async function newCaches(
  { bus, generation }: Membership,
  sources: readonly Source[],
  position: number,
): Promise<Caches> {
  const feeds = sources.map(async (source) => {
    const feed = new SourceFeed(source, generation, position);
    const { value, seq } = await bus.events.read(subjects.marker(source.id), markerSchema);
    if (seq <= position) feed.cache.marker = value;
    const ofShards = {
      filter: subjects.shardMarkers(source.id),
      from: "last-per-subject",
      untilSeq: position,
    } as const;
    for await (const batch of isSharded(source) ? bus.events.scan(ofShards) : []) {
      for (const message of batch) {
        const marker = await bus.events.decode(message, markerSchema);
        if (marker) feed.cache.markShard(marker);
      }
    }
    return [source.id, feed] as const;
  });
  return { generation, feeds: new Map(await Promise.all(feeds)), position };
}

/** Reads EVENTS for all controllers of a worker, through one consumer, and hands each message to its source's feed. */
export class EventFollower implements Follower {
  readonly events: Stream;
  /** Messages that the bus has and the caches have not. */
  lag = 0;
  readonly #waiters = new Set<Waiter>();

  /** Goes on from `kept` if it can. The caches may be behind until `reach(end)` has resolved. */
  static async start(
    membership: Membership,
    sources: readonly Source[],
    kept: Caches | undefined,
  ): Promise<EventFollower> {
    const { lastSeq } = await membership.bus.events.info();
    const usable = kept?.generation === membership.generation && kept.position <= lastSeq;
    return new EventFollower(membership, usable ? kept : await newCaches(membership, sources, lastSeq), lastSeq);
  }

  private constructor(
    private readonly membership: Membership,
    readonly caches: Caches,
    /** Where EVENTS ended when this follower started. */
    readonly end: number,
  ) {
    const { bus, signal } = membership;
    this.events = bus.events;
    signal.addEventListener("abort", () => this.#waiters.forEach(({ reject }) => reject(signal.reason)));
    membership.spawn(this.#follow());
  }

  /** Resolves once every message up to this position has been folded. It must be one that the stream has had. */
  reach(seq: number): Promise<void> {
    return new Promise((resolve, reject) => {
      this.membership.signal.throwIfAborted();
      if (this.caches.position >= seq) resolve();
      else this.#waiters.add({ seq, idle: 0, resolve, reject });
    });
  }

  async #follow(): Promise<void> {
    const { caches, events } = this;
    const { signal, clock } = this.membership;
    const isLive = (): boolean => !signal.aborted;
    for await (const batch of events.follow({ from: { afterSeq: caches.position } })) {
      await this.#checkGaps(batch);
      const slice = new TimeSlice(clock);
      for (const message of batch) {
        // A consumer that was asked to start past the stream's end may be given its last messages again.
        if (message.seq <= caches.position) continue;
        signal.throwIfAborted();
        await caches.feeds.get(message.subject.slice(0, message.subject.indexOf(".")))?.fold(events, message, isLive);
        signal.throwIfAborted();
        caches.position = message.seq;
        if (slice.isOver) await slice.renew();
      }
      this.lag = batch.at(-1)?.pending ?? 0;
      for (const waiter of this.#waiters) {
        // The message that it waits for may have been removed.
        if (waiter.seq > caches.position && (batch.length > 0 || ++waiter.idle < 2)) continue;
        this.#waiters.delete(waiter);
        waiter.resolve();
      }
    }
  }

  /** A gap is a message that was removed before it was read. If compaction did that, it may have been a tombstone. */
  async #checkGaps(batch: readonly Delivery[]): Promise<void> {
    const { position, feeds } = this.caches;
    const before = (index: number): number => Math.max(position, batch[index - 1]?.seq ?? 0);
    const gap = batch.findIndex(({ seq }, index) => seq > before(index) + 1);
    if (gap < 0) return;
    const { value: retention } = await this.membership.bus.state.read(subjects.retention, retentionSchema);
    for (const [id, feed] of feeds) {
      if ((retention?.floor?.events[id] ?? 0) <= before(gap)) continue;
      feed.reset(new ControllerFault(`Compaction overtook this worker's cache of ${describeSource(feed.source)}.`));
    }
  }
}
