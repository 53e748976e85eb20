import { isPartitioned, type Plan } from "../../../libs/core/controller/plan.js";
import type { ViewProvider } from "../../../libs/core/view/reader.js";
import type { SourceCache } from "../../../libs/core/view/source-cache.js";
import { Store, type SourceView } from "../../../libs/core/view/store.js";
import { PARTITIONS } from "../../../libs/protocol/key.js";
import { describeSource, type Source } from "../../../libs/protocol/source.js";
import { isUpToDate } from "../../../libs/runtime/membership/up-to-date.js";
import type { ControllerScope } from "../controller-scope.js";
import type { EventFollower } from "./event-follower.js";
import type { SourceFeed, Subscriber } from "./source-feed.js";

interface Use {
  readonly feed: SourceFeed;
  readonly subscriber: Subscriber;
  /** Only the objects of the held partitions are needed. */
  readonly partitioned: boolean;
}

const ALL_PARTITIONS = Array.from({ length: PARTITIONS }, (_, number) => number);

/** One controller's part of the worker's source caches. */
export class ControllerView {
  readonly caches = new Map<string, SourceCache>();
  readonly provider: ViewProvider = ({ id }) => this.#views.get(id) ?? new Store();
  readonly #views = new Map<string, SourceView>();
  readonly #uses: Use[] = [];
  /** By partition: how many still need its objects. A run can outlast its partition, which can come back meanwhile. */
  readonly #holds = new Map<number, number>();

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly follower: EventFollower,
    listener: Pick<Subscriber, "onChange" | "onMarker">,
  ) {
    for (const { id } of plan.sources) {
      const feed = follower.caches.feeds.get(id);
      if (!feed) throw new Error(`The source ${id} has no feed.`);
      const subscriber: Subscriber = { ...listener, partitions: new Set(), onBroken: (error) => scope.fail(error) };
      const partitioned = isPartitioned(plan, feed.source);
      feed.subscribers.add(subscriber);
      this.#uses.push({ feed, subscriber, partitioned });
      this.caches.set(id, feed.cache);
      this.#views.set(id, this.#viewOf(feed.cache.store));
    }
    scope.signal.addEventListener("abort", () => {
      for (const { feed, subscriber } of this.#uses) feed.subscribers.delete(subscriber);
    });
  }

  get listed(): boolean {
    for (const [id, cache] of this.caches) if (!this.#isKnown(cache, id)) return false;
    return true;
  }

  /** The optional sources whose kinds the cluster lacks, if there are any. */
  absent(): string[] | undefined {
    const absent = this.plan.optional.filter((id) => this.caches.get(id)?.absent);
    return absent.length > 0 ? absent : undefined;
  }

  /** For each optional source: how often its kind has come or gone. */
  turns(): Record<string, number> {
    return Object.fromEntries(this.plan.optional.map((id) => [id, this.caches.get(id)?.marker?.turns ?? 0]));
  }

  /** The keys that have an object, in the partitions that are loaded. */
  *keys(): Iterable<string> {
    for (const { source } of this.plan.primaries) yield* this.caches.get(source.id)?.store.keys() ?? [];
  }

  #isKnown(cache: SourceCache, id: string): boolean {
    return cache.isKnown(this.plan.optional.includes(id));
  }

  /** Loads the sources that are needed whole. */
  async load(): Promise<void> {
    const whole = this.#uses.filter(({ partitioned }) => !partitioned);
    await Promise.all(whole.map(({ feed, subscriber }) => feed.hold(subscriber, ALL_PARTITIONS, this.follower)));
  }

  async hold(partitions: readonly number[]): Promise<void> {
    for (const number of partitions) this.#holds.set(number, (this.#holds.get(number) ?? 0) + 1);
    const own = this.#uses.filter(({ partitioned }) => partitioned);
    await Promise.all(own.map(({ feed, subscriber }) => feed.hold(subscriber, partitions, this.follower)));
  }

  /** Ends one `hold` of each. The worker frees the objects a little later. */
  letGo(partitions: readonly number[]): void {
    for (const number of partitions) this.#holds.set(number, (this.#holds.get(number) ?? 1) - 1);
    const spare = partitions.filter((number) => this.#holds.get(number) === 0);
    for (const { feed, subscriber, partitioned } of this.#uses) if (partitioned) feed.letGo(subscriber, spare);
  }

  reach(seq: number): Promise<void> {
    return this.follower.reach(seq);
  }

  positions(): Record<string, number> {
    const all: Record<string, number> = {};
    for (const [id, { store }] of this.caches) all[id] = store.position;
    return all;
  }

  /** Why no run may be made on this view. With `starting`, also why none may be the first of its revision. */
  lack(starting: boolean): string | undefined {
    const { live } = this.scope.membership;
    const those = (lacks: (cache: SourceCache, source: Source) => boolean): string =>
      this.#uses
        .filter(({ feed }) => lacks(feed.cache, feed.source))
        .map(({ feed }) => describeSource(feed.source))
        .join(" and ");
    if (!this.listed)
      return `${this.plan.name} is waiting for a watcher to list ${those((cache, { id }) => !this.#isKnown(cache, id))}`;
    const stale = starting ? those(({ store }, source) => !isUpToDate(live, source, store.position)) : "";
    return stale ? `${this.plan.name} is waiting for a watcher to bring ${stale} up to date` : undefined;
  }

  /** Controllers share the store, so the indexes that one declares are kept under its own name, and are its own task. */
  #viewOf(store: Store): SourceView {
    const { platform } = this.scope.membership;
    const task = { controller: this.plan.name };
    return {
      get position() {
        return store.position;
      },
      get: (key) => store.get(key),
      keys: () => store.keys(),
      lookup: (name, valuesOf, value) =>
        name.startsWith("index ")
          ? store.lookup(`${task.controller} ${name}`, (one) => platform.attribute(task, () => valuesOf(one)), value)
          : store.lookup(name, valuesOf, value),
    };
  }
}
