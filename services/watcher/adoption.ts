import { linkedAbort } from "../../libs/platform/abort.js";
import { rosterOf } from "../../libs/protocol/roster.js";
import { describeSource, type Source } from "../../libs/protocol/source.js";
import { leaseSchema } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { firstTimes } from "../../libs/runtime/host/once.js";
import { Readiness } from "../../libs/runtime/host/readiness.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { ignoreLostRace } from "../../libs/runtime/membership/generation.js";
import { holdLease } from "../../libs/runtime/membership/lease.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import type { RosterKeeper } from "./fleet/roster-keeper.js";
import type { SourceStatus } from "./source-status.js";
import type { SourceWatcher } from "./source-watcher.js";
import { refusalOf, WantedSources } from "./wanted-sources.js";

const REVIEW_EVERY_MS = 1000;
/** A worker that restarts or rejoins is absent for a moment. */
const DROP_AFTER_MS = 5000;
const RETRY_REFUSED_MS = 5000;

interface Adopted {
  /** Absent for a sharded source, which its roster's keeper serves. */
  readonly watcher?: SourceWatcher<SourceStatus>;
  readonly drop: AbortController;
  readonly ended: Promise<void>;
  wantedAtMs: number;
}

/**
 * Watches the sources that present workers read and this watcher's configuration lacks, so that watchers and workers
 * can roll in either order.
 */
export class Adoption {
  readonly #adopted = new Map<string, Adopted>();
  readonly #refusedAtMs = new Map<string, number>();
  readonly #wanted: WantedSources;
  readonly #isFirst = firstTimes();

  constructor(
    private readonly membership: Membership,
    private readonly context: ServiceContext,
    private readonly configured: ReadonlyMap<string, Source>,
    private readonly clusters: readonly string[],
    private readonly watcherFor: (source: Source, context: ServiceContext) => SourceWatcher<SourceStatus>,
    private readonly keepers: ReadonlyMap<string, RosterKeeper>,
  ) {
    this.#wanted = new WantedSources(membership);
  }

  get watchers(): SourceWatcher<SourceStatus>[] {
    return [...this.#adopted.values()].flatMap(({ watcher }) => watcher ?? []);
  }

  /** Returns when the service stops. */
  async run(): Promise<void> {
    const { membership } = this;
    const { stopping } = this.context;
    let [shifts, dueAtMs] = [-1, 0];
    const isDue = (): boolean => membership.live.shifts !== shifts || membership.clock.monotonicMs() >= dueAtMs;
    while (!stopping.aborted) {
      [shifts, dueAtMs] = [membership.live.shifts, membership.clock.monotonicMs() + REVIEW_EVERY_MS];
      await this.#review();
      await membership.until(isDue, stopping);
    }
    await Promise.all([...this.#adopted.values()].map(({ ended }) => ended));
  }

  async #review(): Promise<void> {
    const wanted = await this.#wanted.ids();
    const nowMs = this.membership.clock.monotonicMs();
    for (const [id, adopted] of this.#adopted) {
      if (wanted.has(id)) adopted.wantedAtMs = nowMs;
      else if (nowMs - adopted.wantedAtMs > DROP_AFTER_MS) adopted.drop.abort();
    }
    for (const [id, atMs] of this.#refusedAtMs) if (nowMs - atMs > RETRY_REFUSED_MS) this.#refusedAtMs.delete(id);
    const lacking = [...wanted].filter(
      (id) => !this.configured.has(id) && !this.#adopted.has(id) && !this.#refusedAtMs.has(id),
    );
    if (lacking.length === 0) return;

    const { keyring, log } = this.context;
    const marked = await this.#wanted.marked();
    const precedents = [...this.configured.values(), ...marked];
    const rosters = [...this.keepers.keys()];
    const means = { clusters: this.clusters, rosters, precedents, hasKey: keyring.currentId !== undefined };
    const known = [...marked, ...this.#wanted.stated()];
    for (const id of lacking) {
      const definitions = known.filter((source) => source.id === id);
      const sound = definitions.find((source) => refusalOf(source, means) === undefined);
      const [first] = definitions;
      if (sound) this.#adopt(sound, nowMs);
      else if (first) {
        this.#refusedAtMs.set(id, nowMs);
        const message = `A worker reads a source that this watcher will not watch: ${refusalOf(first, means)}. Give the watchers the workers' configuration`;
        if (this.#isFirst(id)) log.warn({ source: describeSource(first) }, message);
      }
    }
  }

  #adopt(source: Source, nowMs: number): void {
    const { membership, context } = this;
    const drop = linkedAbort(membership.signal, context.stopping);
    const keeper = source.across && this.keepers.get(rosterOf(source).id);
    if (keeper) {
      const ended = keeper.serve(source, drop.signal).then(() => void this.#adopted.delete(source.id));
      return void this.#adopted.set(source.id, { drop, ended, wantedAtMs: nowMs });
    }
    // Its problems are logged and shown with the source. They must not make this watcher unready, and halt its rollout.
    const readiness = new Readiness(context.log, membership.clock);
    const watcher = this.watcherFor(source, { ...context, readiness, stopping: drop.signal });
    const ended = this.#keep(watcher, drop.signal);
    this.#adopted.set(source.id, { watcher, drop, ended, wantedAtMs: nowMs });
    membership.spawn(ended);
    membership.announce();
  }

  async #keep(watcher: SourceWatcher<SourceStatus>, dropped: AbortSignal): Promise<void> {
    const { membership } = this;
    const { log, stopping } = this.context;
    const { source } = watcher;
    log.info({ source: describeSource(source) }, "Adopted a source that a worker reads");
    await holdLease(membership, source.id, dropped, (epoch) => watcher.run(epoch));
    if (stopping.aborted) return;
    // The lease would otherwise last as long as this membership.
    const subject = subjects.lease(source.id);
    const { value, seq } = await membership.bus.state.read(subject, leaseSchema);
    if (value?.holder === membership.id)
      await membership.bus.state
        .publish(subject, { ...value, holder: undefined }, { expect: seq })
        .catch(ignoreLostRace);
    this.#adopted.delete(source.id);
    membership.announce();
    log.info({ source: describeSource(source) }, "Dropped a source that no worker reads any more");
  }
}
