import { addressOf, type Cluster } from "../../../libs/cluster/cluster.js";
import type { ClusterSet, Reach } from "../../../libs/cluster/fleet-secrets.js";
import { lackOf, UNLISTED } from "../../../libs/core/view/standing.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import type { ObjectEvent } from "../../../libs/protocol/event.js";
import { addressIn, isRoster, parseStateName, stateName, type ShardState } from "../../../libs/protocol/roster.js";
import { isInFamily, isKindName, parseShard } from "../../../libs/protocol/shard.js";
import type { Source } from "../../../libs/protocol/source.js";
import type { Fleets } from "../../../libs/runtime/host/fleets.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { Health } from "./health.js";
import { RosterEntry } from "./roster-entry.js";
import { asStale, ShardStatus } from "./shard-status.js";
import { emptyShard, Shard, type ShardPlace } from "./shard.js";
import { Waker } from "./waker.js";

export interface Surroundings {
  readonly roster: Source;
  readonly membership: Membership;
  readonly context: ServiceContext;
  readonly fleets: Fleets;
  readonly reporter: (source: Source) => (event: ObjectEvent) => void;
}

export interface WantedShard {
  /** Of its source. */
  readonly id: string;
  readonly shard: string;
}

interface ClusterWatcherOptions extends Surroundings {
  readonly name: string;
  readonly epoch: number;
  readonly set: ClusterSet;
  readonly sources: ReadonlyMap<string, Source>;
  readonly wanted: () => readonly WantedShard[];
}

interface Slot extends WantedShard {
  /** While it is not `running`. */
  known: ShardState;
  running?: Shard;
  wantedAtMs: number;
}

const stateOf = ({ running, known }: Slot): ShardState => running?.status.state ?? known;

/** A key that moves to another worker is wanted by none for a moment. */
const DROP_AFTER_MS = 10_000;
/** A new cluster is told of once it is listed, or after this long. */
const JOIN_WITHIN_MS = 1000;
const JOINING = "It is being listed.";
/** An aggregated API whose versions jump about must not keep its cluster being listed. */
const REPLACED_AT_MOST_EVERY_MS = 5000;

/** If not, they could lead to different clusters. */
const leadAlike = (a: Cluster | undefined, b: Cluster | undefined): boolean =>
  a?.server.href === b?.server.href && a?.trust === b?.trust;

/** One cluster, while this watcher holds its lease: its shards, and its entry in the roster. */
export class ClusterWatcher {
  readonly epoch: number;
  /** It is no longer in the fleet, and nothing of it is left in the log. */
  hasLeft = false;
  /** Why it is not ready. */
  lack: string | undefined = JOINING;
  readonly #entry: RosterEntry;
  /** By `stateName`. */
  readonly #slots = new Map<string, Slot>();
  readonly #waker = new Waker();
  readonly #stop: AbortController;
  readonly #heldAtMs: number;
  #ended: Promise<void> | undefined;
  #health: Health | undefined;
  #incarnation: string | undefined;
  #replaced = { isDue: false, listAtMs: -Infinity };
  #overheardAtMs: number | undefined;
  /** By source: a position by which the log told the truth about this cluster. */
  readonly #settledAt = new Map<string, number>();

  constructor(private readonly options: ClusterWatcherOptions) {
    const { membership, context, roster } = options;
    this.epoch = options.epoch;
    this.#entry = new RosterEntry(membership, context.readiness, roster, options);
    this.#stop = linkedAbort(membership.signal);
    this.#heldAtMs = membership.clock.monotonicMs();
  }

  get isStopped(): boolean {
    return this.#stop.signal.aborted;
  }

  readonly wake = this.#waker.wake;

  settledAt({ id }: Source): number | undefined {
    return this.#settledAt.get(id);
  }

  objectsOf(source: Source): number {
    if (isRoster(source)) return Number(this.#entry.exists);
    return [...this.#slots.values()].reduce(
      (sum, { id, running }) => sum + (id === source.id ? (running?.objects ?? 0) : 0),
      0,
    );
  }

  /** Resolves once it has been stopped, or the cluster has left. */
  start(): Promise<void> {
    return (this.#ended = this.#run(this.#stop.signal).finally(() => this.#stop.abort()));
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    await this.#ended;
  }

  async #run(signal: AbortSignal): Promise<void> {
    const { name, set, membership } = this.options;
    const onOverheard = (): void => void (this.#overheardAtMs = membership.clock.monotonicMs());
    membership.bus.events.overhear(this.#entry.subject, onOverheard, signal);
    await this.#load();
    for (; !signal.aborted; await this.#waker.next(signal)) {
      const reach = set.clusters.get(name);
      if (reach) await this.#review(reach);
      // Another watcher may have seen the Secret before this one has.
      else if (!(await set.has(name, signal).catch(() => true))) return this.#leave();
    }
    await this.#stopShards();
  }

  async #load(): Promise<void> {
    await this.#entry.load();
    const { generation, incarnation, shards = {} } = this.#entry.status ?? {};
    const isValid = this.#entry.exists && generation === this.options.membership.generation;
    if (isValid) this.#incarnation = incarnation;
    for (const [name, state] of Object.entries(shards)) {
      const [id, shard] = parseStateName(name);
      this.#slots.set(name, { id, shard, known: isValid ? state : UNLISTED, wantedAtMs: this.#heldAtMs });
    }
  }

  async #review({ client, problem: refusal, labels }: Reach): Promise<void> {
    const nowMs = this.options.membership.clock.monotonicMs();
    if (client !== this.#health?.client) await this.#connect(client);
    const { state } = this.#health ?? {};
    const problem = refusal ?? state?.problem;
    if (client && state && !problem) await this.#checkIdentity(client);
    if (problem !== undefined) await this.#stopShards(asStale);
    const unwanted = this.#noteWanted(nowMs);
    for (const slot of unwanted) await this.#stopShard(slot, () => UNLISTED);
    const mayRun = client && state && problem === undefined && nowMs >= this.#replaced.listAtMs;
    for (const slot of this.#slots.values()) if (mayRun && slot.wantedAtMs === nowMs) this.#startShard(slot, client);

    // A deposed holder's last word may have come after this one had read the entry.
    if (nowMs - (this.#overheardAtMs ?? Infinity) > 100) await ((this.#overheardAtMs = undefined), this.#entry.load());
    const isKnown = problem !== undefined || state !== undefined;
    const isOpen = ({ running, wantedAtMs }: Slot): boolean =>
      problem === undefined && wantedAtMs === nowMs && !running?.status.isSettled;
    const open = [...this.#slots.values()].filter(isOpen);
    if (!this.#entry.exists && (!isKnown || open.length > 0) && nowMs - this.#heldAtMs < JOIN_WITHIN_MS) return;
    // Until new credentials have been tried, what the old ones met still stands.
    await this.#tell(labels, isKnown || !this.#entry.exists ? problem : this.#entry.status?.problem);
    if (isKnown) this.#noteSettled(open);
    for (const slot of unwanted) {
      if (this.options.sources.get(slot.id)?.groups) await this.#empty(slot);
      this.#slots.delete(stateName(slot, slot.shard));
    }
  }

  /** Watches stay open under new credentials, unless those could lead to another cluster. */
  async #connect(client: Cluster | undefined): Promise<void> {
    const old = this.#health?.client;
    this.#health?.stop();
    this.#health = client && new Health(client, this.options.membership.platform, this.#stop.signal, this.wake);
    if (!leadAlike(old, client)) await this.#stopShards();
  }

  /** What the log has of another cluster must not be taken for this one's. */
  async #checkIdentity(client: Cluster): Promise<void> {
    const { membership, context, name } = this.options;
    const address = addressOf(client);
    if (addressIn(this.#incarnation) === address && !this.#replaced.isDue) return;
    if (this.#incarnation) context.log.warn({ cluster: name }, "Another cluster has this name now. Listing it");
    await this.#stopShards(() => UNLISTED);
    this.#replaced.isDue = false;
    this.#incarnation = `${address}-${membership.platform.randomBytes(4).toString("hex")}`;
    // The workers must hear of it before the first object of the new cluster.
    if (this.#entry.exists) await this.#tell(this.options.set.clusters.get(name)?.labels, undefined);
  }

  /** Gives the slots that nothing has wanted for a while. */
  #noteWanted(nowMs: number): Slot[] {
    const { name, sources, wanted } = this.options;
    const isAllowed = ({ id, shard }: WantedShard): boolean => {
      const [family, { type }] = [sources.get(id), parseShard(shard)];
      return family !== undefined && type !== undefined && isKindName(type) && isInFamily(family, type);
    };
    const declared = [...sources.values()].flatMap(({ id, groups }) => (groups ? [] : { id, shard: name }));
    for (const one of [...declared, ...wanted().filter(isAllowed)]) {
      const slot = this.#slots.get(stateName(one, one.shard)) ?? { ...one, known: UNLISTED, wantedAtMs: nowMs };
      this.#slots.set(stateName(one, one.shard), Object.assign(slot, { wantedAtMs: nowMs }));
    }
    return [...this.#slots.values()].filter(({ wantedAtMs }) => nowMs - wantedAtMs > DROP_AFTER_MS);
  }

  #placeOf({ id, shard }: Slot): ShardPlace | undefined {
    const { sources, membership, context, epoch, reporter } = this.options;
    const source = sources.get(id);
    return source && { source, shard, epoch, membership, context, onPublished: reporter(source) };
  }

  #startShard(slot: Slot, first: Cluster): void {
    const { membership, fleets } = this.options;
    const place = slot.running ? undefined : this.#placeOf(slot);
    if (!place || this.#incarnation === undefined) return;
    const current = (): Cluster => {
      const { client = first } = this.#health ?? {};
      return leadAlike(client, first) ? client : first;
    };
    const trouble = (): void => (this.#health?.suspect(), this.wake());
    slot.running = new Shard({
      ...place,
      client: {
        ...{ cluster: first.cluster, server: first.server },
        call: (call) => current().call(call),
        text: (call) => current().text(call),
        stream: (call) => current().stream(call),
      },
      status: new ShardStatus(slot.known, membership.clock, { change: this.wake, trouble }),
      server: this.#incarnation,
      conceal: (object, cluster) => fleets.conceal(object, cluster),
      onReplaced: () => this.#onReplaced(slot),
    });
  }

  #onReplaced({ running }: Slot): void {
    const [nowMs, { isDue, listAtMs }] = [this.options.membership.clock.monotonicMs(), this.#replaced];
    if (!isDue) this.#replaced = { isDue: true, listAtMs: Math.max(nowMs, listAtMs + REPLACED_AT_MOST_EVERY_MS) };
    void running?.stop().catch(() => undefined);
    this.wake();
  }

  async #stopShard(slot: Slot, change = (state: ShardState) => state): Promise<void> {
    const { running } = slot;
    [slot.known, slot.running] = [change(stateOf(slot)), undefined];
    await running?.stop();
  }

  async #stopShards(change?: (state: ShardState) => ShardState): Promise<void> {
    await Promise.all([...this.#slots.values()].map((slot) => this.#stopShard(slot, change)));
  }

  async #tell(labels: Reach["labels"], problem: string | undefined): Promise<void> {
    const { membership, context, name } = this.options;
    const states = [...this.#slots].map(([id, slot]) => [id, stateOf(slot)] as const);
    const status = { generation: membership.generation, incarnation: this.#incarnation, problem };
    const lacks = [...this.#slots.values()].map((slot) => this.#lackOf(slot));
    const lack = problem ?? lacks.find(Boolean) ?? (this.#incarnation ? undefined : JOINING);
    const isNews = await this.#entry.put(labels, { ...status, shards: Object.fromEntries(states) });
    if (isNews && lack !== this.lack && lack !== JOINING)
      context.log[lack ? "warn" : "info"](
        { cluster: name },
        lack ? `A cluster is not ready. ${lack}` : "A cluster is ready",
      );
    this.lack = lack;
  }

  #lackOf(slot: Slot): string | undefined {
    const { id, shard } = slot;
    const { sources, context } = this.options;
    const [source, state] = [sources.get(id), stateOf(slot)];
    if (!source || source.groups || state.state === "current") return state.problem;
    const isOptional = context.config.plans.some(({ optional }) => optional.includes(id));
    if (state.state === "absent" && isOptional) return undefined;
    return state.state === "unlisted" && !state.problem ? JOINING : lackOf(source, shard, state);
  }

  #noteSettled(open: readonly Slot[]): void {
    const { roster, sources, membership } = this.options;
    const slots = [...this.#slots.values()];
    for (const id of this.#settledAt.keys()) if (id !== roster.id && !sources.has(id)) this.#settledAt.delete(id);
    for (const { id } of [roster, ...sources.values()]) {
      if (this.#settledAt.has(id) || open.some((slot) => slot.id === id || id === roster.id)) continue;
      const positions = slots.map((slot) => (slot.id === id ? (slot.running?.status.upToDateAt ?? 0) : 0));
      this.#settledAt.set(id, id === roster.id ? this.#entry.seq : Math.max(0, ...positions));
      membership.announce();
    }
  }

  async #empty(slot: Slot): Promise<void> {
    const place = this.#placeOf(slot);
    if (place) await emptyShard(place);
  }

  /** The entry goes first, so that no run sees the cluster with half of its objects. */
  async #leave(): Promise<void> {
    const { context, name, membership } = this.options;
    this.#health?.stop();
    await this.#stopShards();
    await this.#entry.remove();
    this.#noteWanted(membership.clock.monotonicMs());
    for (const slot of this.#slots.values()) await this.#empty(slot);
    this.hasLeft = true;
    context.log.info({ cluster: name }, "A cluster has left");
  }
}
