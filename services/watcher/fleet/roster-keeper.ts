import type { ClusterSet } from "../../../libs/cluster/fleet-secrets.js";
import { aborted } from "../../../libs/platform/abort.js";
import type { Sample } from "../../../libs/platform/metrics.js";
import { formatSummary, type Marker } from "../../../libs/protocol/event.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { isRoster } from "../../../libs/protocol/roster.js";
import { parseShard } from "../../../libs/protocol/shard.js";
import type { Source } from "../../../libs/protocol/source.js";
import type { Lease, SourceState } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { publishWithBackpressure } from "../../../libs/runtime/membership/backpressure.js";
import { ignoreLostRace } from "../../../libs/runtime/membership/generation.js";
import { NOTHING, type Latest } from "../../../libs/runtime/membership/live-state.js";
import { isUpToDate } from "../../../libs/runtime/membership/up-to-date.js";
import { readMarker } from "../source-index.js";
import { ClusterWatcher, type Surroundings, type WantedShard } from "./cluster-watcher.js";
import { eligibleFor, shareOf, type ClusterLease } from "./shares.js";
import { Waker } from "./waker.js";

/** Compaction tells by a marker's age when a source was last watched. */
const MARK_EVERY_MS = 1_800_000;
const REPAIR_AFTER_MS = 100;
/** A heartbeat is sent twice a second, and a whole fleet can fail at once. */
const MOST_PROBLEMS = 25;

/** One roster on one watcher: it leases its share of the clusters, and has a `ClusterWatcher` for each. */
export class RosterKeeper {
  /** The sharded sources that it serves, by ID. */
  readonly #sources: Map<string, Source>;
  readonly #held = new Map<string, ClusterWatcher>();
  readonly #set: ClusterSet;
  readonly #waker = new Waker();
  readonly #markedAtMs = new Map<string, number>();
  #written: Latest<Lease> = NOTHING;
  /** By cluster: the shards of families that workers want. */
  #wanted = new Map<string, WantedShard[]>();

  constructor(
    private readonly options: Surroundings,
    sources: readonly Source[],
  ) {
    const set = options.fleets.setOf(options.roster.cluster);
    if (!set) throw new Error(`There is no client for "${options.roster.cluster}".`);
    [this.#set, this.#sources] = [set, new Map(sources.map((source) => [source.id, source]))];
  }

  /** Serves a further source until the signal aborts. */
  async serve(source: Source, signal: AbortSignal): Promise<void> {
    this.#sources.set(source.id, source);
    this.#guardMarker(source, signal);
    this.#wakeAll();
    await aborted(signal);
    this.#sources.delete(source.id);
  }

  describe(): SourceState[] {
    const { listed, problem, selects } = this.#set;
    const held = [...this.#held.values()];
    const unready = [...this.#held]
      .filter(([, { lack }]) => lack !== undefined)
      .map(([name, { lack }], index) => ({ name, problem: index < MOST_PROBLEMS ? lack : undefined }));
    const isWhole = listed && this.#latest.value?.clusters !== undefined && this.#unleased().length === 0;
    return [this.options.roster, ...this.#sources.values()].map((source): SourceState => {
      const positions = held.map((one) => one.settledAt(source));
      const isSettled = isWhole && positions.every((position) => position !== undefined);
      return {
        source,
        state: listed ? "watching" : problem === undefined ? "listing" : "waiting",
        objects: held.reduce((sum, one) => sum + one.objectsOf(source), 0),
        problem: listed ? undefined : problem,
        ...(isSettled && {
          settled: Math.max(0, ...held.map(({ epoch }) => epoch)),
          upToDateAt: Math.max(0, ...positions),
        }),
        ...(isRoster(source) && { selects, unready }),
      };
    });
  }

  samples(): Sample[] {
    const { across, cluster: name } = this.options.roster;
    const fleet = across === "fleet" ? name : "";
    return [...this.#held].map(([cluster, { lack }]) => [{ fleet, cluster }, Number(lack === undefined)]);
  }

  /** Returns when the service stops. */
  async run(): Promise<void> {
    const { membership, context, fleets } = this.options;
    const { wake } = this.#waker;
    const onSecrets = (): void => (membership.announce(), this.#wakeAll());
    const onShift = (): void => (this.#readWants(), wake());
    fleets.on("change", onSecrets);
    membership.on("shift", onShift).on("beat", () => this.#wakeAll());
    void aborted(membership.signal).then(() => (fleets.off("change", onSecrets), this.#wakeAll()));
    onShift();
    for (const source of [this.options.roster, ...this.#sources.values()]) this.#guardMarker(source, membership.signal);
    while (!context.stopping.aborted) {
      membership.signal.throwIfAborted();
      await this.#balance();
      await this.#mark();
      await this.#waker.next(context.stopping);
    }
    await Promise.all([...this.#held.values()].map((one) => one.stop()));
  }

  get #latest(): Latest<Lease> {
    const followed = this.options.membership.live.leases.get(this.options.roster.id) ?? NOTHING;
    return followed.seq > this.#written.seq ? followed : this.#written;
  }

  get #eligible(): string[] {
    return eligibleFor(this.options.roster.id, this.options.membership.live.present("watcher"));
  }

  #wakeAll(): void {
    this.#waker.wake();
    for (const one of this.#held.values()) one.wake();
  }

  #unleased(): string[] {
    const leased = new Set(this.#latest.value?.clusters?.map(({ name }) => name));
    return this.#set.problem === undefined ? [...this.#set.clusters.keys()].filter((name) => !leased.has(name)) : [];
  }

  #readWants(): void {
    const before = this.#wanted;
    this.#wanted = new Map();
    for (const { wants = {} } of this.options.membership.live.present("reconciler")) {
      for (const [id, shards] of Object.entries(wants)) {
        for (const shard of shards) {
          const { cluster } = parseShard(shard);
          this.#wanted.set(cluster, [...(this.#wanted.get(cluster) ?? []), { id, shard }]);
        }
      }
    }
    for (const [name, { length }] of this.#wanted)
      if (length !== before.get(name)?.length) this.#held.get(name)?.wake();
  }

  /** Adds the leases of new clusters, removes those of the ones that have left, and takes or frees some, in one write. */
  async #balance(): Promise<void> {
    const { roster, membership } = this.options;
    const { id, live, bus } = membership;
    const [{ value, seq }, eligible] = [this.#latest, this.#eligible];
    const mayAdd = eligible.includes(id);
    const added = (mayAdd ? this.#unleased() : []).map((name): ClusterLease => ({ name, epoch: 0 }));
    const leases = [...(value?.clusters ?? []), ...added].filter(({ name }) => !this.#held.get(name)?.hasLeft);
    const isOwn = ({ name, holder }: ClusterLease): boolean =>
      holder === id && this.#held.get(name)?.isStopped === false;
    for (const [name, one] of this.#held)
      if (!leases.some((lease) => lease.name === name && isOwn(lease))) await one.stop();

    const [own, share] = [leases.filter(isOwn), shareOf(id, eligible, leases)];
    const kept = new Set(own.slice(0, share));
    await Promise.all(own.slice(share).map(({ name }) => this.#held.get(name)?.stop()));
    const isFree = (lease: ClusterLease): boolean =>
      !kept.has(lease) && (lease.holder === id || !live.isPresent(lease.holder));
    const claimed = new Set(leases.filter(isFree).slice(0, share - kept.size));
    // The position of the message that it replaces keeps the epoch rising even if that one could not be read.
    const epoch = (value?.epoch ?? seq) + 1;
    const clusters = leases.map((lease): ClusterLease => {
      if (claimed.has(lease)) return { name: lease.name, holder: id, epoch };
      return lease.holder === id && !kept.has(lease) ? { name: lease.name, epoch } : lease;
    });
    const before = value?.clusters ?? (mayAdd ? undefined : []);
    if (clusters.length !== before?.length || clusters.some((lease, index) => lease !== before[index])) {
      const next: Lease = { v: FORMAT, epoch, token: "", clusters };
      const storedAt = await bus.state.publish(subjects.lease(roster.id), next, { expect: seq }).catch(ignoreLostRace);
      if (storedAt === undefined) return;
      this.#written = { value: next, seq: storedAt, atMs: 0 };
      membership.announce();
    }
    for (const [name, { isStopped }] of this.#held) if (isStopped) this.#held.delete(name);
    for (const { name } of claimed) this.#hold(name, epoch);
  }

  #hold(name: string, epoch: number): void {
    const { membership } = this.options;
    const watcher = new ClusterWatcher({
      ...{ ...this.options, name, epoch, set: this.#set, sources: this.#sources },
      wanted: () => this.#wanted.get(name) ?? [],
    });
    this.#held.set(name, watcher);
    membership.spawn(watcher.start().then(this.#waker.wake));
  }

  /** A new worker reads only the last message there, so whatever else is published has to be covered. */
  #guardMarker({ id }: Source, signal: AbortSignal): void {
    const { bus, clock } = this.options.membership;
    const markSoon = (): void => void this.#markedAtMs.set(id, clock.nowMs() - MARK_EVERY_MS + REPAIR_AFTER_MS);
    bus.events.overhear(subjects.marker(id), markSoon, signal);
  }

  /** Tells the workers that a source is whole: every cluster is in the roster, with the truth about it. */
  async #mark(): Promise<void> {
    const { roster, membership, context } = this.options;
    const { bus, live, clock, generation } = membership;
    if (this.#eligible.at(-1) !== membership.id) return;
    for (const source of [roster, ...this.#sources.values()]) {
      const atMs = clock.nowMs();
      if (atMs - (this.#markedAtMs.get(source.id) ?? -Infinity) < MARK_EVERY_MS) continue;
      if (!isUpToDate(live, source, Infinity)) continue;
      const [{ markerSeq: prev }, { lastSeq }] = await Promise.all([
        readMarker(bus.events, source.id),
        bus.events.info(),
      ]);
      const marker: Marker = {
        ...{ v: FORMAT, type: "marker", atMs, epoch: 0, prev, source, generation },
        ...{ listed: true, resourceVersion: "", server: "", listedAfter: lastSeq },
      };
      const options = { expect: prev, summary: formatSummary(marker) };
      const storing = publishWithBackpressure(
        bus.events,
        context.readiness,
        subjects.marker(source.id),
        marker,
        options,
      );
      if ((await storing.catch(ignoreLostRace)) !== undefined) this.#markedAtMs.set(source.id, atMs);
    }
  }
}
