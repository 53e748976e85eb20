import { once } from "node:events";
import type { Plan } from "../../libs/core/controller/plan.js";
import { KeyMachine } from "../../libs/core/keys/key-machine.js";
import { Overlays } from "../../libs/core/view/overlays.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import { SourceCache } from "../../libs/core/view/source-cache.js";
import { Store } from "../../libs/core/view/store.js";
import { EventCorrelator } from "../../libs/core/writes/event-correlator.js";
import { ReceiptStore } from "../../libs/core/writes/receipts.js";
import { describeSource } from "../../libs/protocol/source.js";
import type { ControllerState } from "../../libs/protocol/state.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { DecisionChannel } from "./decision-channel.js";
import { Dispatcher, type PartitionLookup } from "./dispatcher.js";
import { Balancer, type PartitionHolder } from "./partitions/balancer.js";
import { Checkpoints } from "./partitions/checkpoints.js";
import { runsIn, type Partition } from "./partitions/partition.js";
import { takeOver, type TakeoverParts } from "./partitions/takeover.js";
import { SWEEP_EVERY_MS, TimerStore } from "./partitions/timer-store.js";
import type { RunReporter } from "./run-reporter.js";
import { Runner } from "./runner.js";
import { SourceFeed } from "./source-feed.js";

/**
 * One controller on one worker. It wires up the way of an event: source feed, dispatcher, the partition's key machine,
 * runner, decision channel.
 */
export class ControllerWorker implements PartitionHolder {
  readonly partitions = new Map<number, Partition>();
  readonly #caches = new Map<string, SourceCache>();
  readonly #parts: TakeoverParts;
  readonly #runner: Runner;
  readonly #decisions: DecisionChannel;
  /** It has had a whole view, and so takes part in sharing the partitions. */
  #eligible = false;

  constructor(
    readonly plan: Plan,
    private readonly membership: Membership,
    private readonly context: ServiceContext,
    private readonly reporter: RunReporter,
  ) {
    const { log, readiness, platform } = context;
    const [partitions, caches] = [this.partitions, this.#caches];
    const view: ViewProvider = ({ id }) => caches.get(id)?.store ?? new Store();
    const positions = (): Record<string, number> => {
      const all: Record<string, number> = {};
      for (const [id, { store }] of caches) all[id] = store.position;
      return all;
    };
    const decisions = new DecisionChannel(membership, plan, readiness, () => this.#runner.startSoon());
    const dispatcher = new Dispatcher(plan, decisions, view, log, platform);
    const listening: PartitionLookup = (number) => {
      const partition = partitions.get(number);
      return partition?.keys.phase === "loading" || partition?.keys.phase === "closed" ? undefined : partition;
    };
    const feeds = plan.sources.map((source) => {
      const cache = new SourceCache({ generation: membership.generation });
      caches.set(source.id, cache);
      const partitioned = plan.inputs.every((input) => input.source.id !== source.id || input.role === "for");
      return new SourceFeed(membership, source, cache, partitioned, {
        onChange: (change) => void (partitions.size > 0 && dispatcher.dispatch(change, listening)),
        onMarker: () => this.#viewChanged(),
      });
    });
    const memory = { receipts: new ReceiptStore(), events: new EventCorrelator() };
    const surroundings = { membership, platform, log, reporter };
    this.#runner = new Runner({ plan, partitions, caches, view, positions, decisions, ...memory, ...surroundings });
    this.#decisions = decisions;
    const checkpoints = new Checkpoints(membership, plan, decisions, positions);
    this.#parts = { membership, plan, feeds, dispatcher, checkpoints };

    membership.signal.addEventListener("abort", () => {
      for (const partition of partitions.values()) {
        abortRuns(partition, "The worker has lost the bus, and with it this key's partition.");
        partition.keys.enter("closed");
        partition.timers.stop();
      }
    });
  }

  describe(): ControllerState | undefined {
    if (!this.#eligible) return undefined;
    const total = (count: keyof KeyMachine["counts"]): number =>
      [...this.partitions.values()].reduce((sum, { keys }) => sum + keys.counts[count], 0);
    return {
      revision: this.plan.revision,
      primary: this.plan.primary.source.id,
      queued: total("queued"),
      running: this.#runner.slotsInUse,
      sleeping: total("sleeping"),
      failing: total("failing"),
      lag: this.#parts.feeds.reduce((sum, { lag }) => sum + lag, 0),
      runs: this.#runner.runs,
    };
  }

  /** Returns once the service is stopping and every partition is handed on. */
  async run(): Promise<void> {
    const { membership, plan } = this;
    const { readiness, stopping } = this.context;
    readiness.pending(plan.name, `Loading the view of ${plan.name}`);
    await Promise.all([this.#decisions.start(), ...this.#parts.feeds.map((feed) => feed.start())]);
    membership.on("change", () => this.#checkView());
    membership.spawn(this.#keepCheckpointing());
    while (!this.#checkView() && !stopping.aborted) {
      await membership.clock.pause(10, membership.signal);
      membership.signal.throwIfAborted();
    }
    this.#eligible = !stopping.aborted;
    membership.announce();
    await new Balancer(membership, plan, this).run(stopping);
    await this.#decisions.recorder.recorded(true);
  }

  async take(leases: readonly { number: number; token: string }[]): Promise<void> {
    const { name: controller, revision } = this.plan;
    const taken = leases.map(({ number, token }) => this.#open(number, token));
    await takeOver(this.#parts, taken);
    this.context.log.info({ controller, revision, taken: taken.length, held: this.partitions.size }, "Took partitions");
  }

  async release(partitions: readonly Partition[], onClosed: (numbers: number[]) => Promise<void>): Promise<void> {
    const { checkpoints, feeds } = this.#parts;
    const { clock, signal } = this.membership;
    const deadlineMs = clock.monotonicMs() + this.context.config.drainTimeoutMs;
    const isQuiet = ({ keys }: Partition): boolean => keys.running().length === 0;
    for (const { keys } of partitions) keys.enter("releasing");
    for (let left = partitions; left.length > 0; left = left.filter(({ keys }) => keys.phase !== "closed")) {
      if (!left.every(isQuiet)) await clock.pause(25, signal);
      const ready = clock.monotonicMs() >= deadlineMs ? left : left.filter(isQuiet);
      if (ready.length === 0) continue;
      for (const partition of ready) abortRuns(partition, "The worker is giving up this key's partition.");
      await checkpoints.save(ready, true);
      const numbers = ready.map(({ number }) => number);
      for (const { number, timers } of ready) {
        timers.stop();
        this.partitions.delete(number);
      }
      await onClosed(numbers);
      if (!this.context.stopping.aborted) for (const feed of feeds) feed.drop(numbers);
    }
    if (partitions.length > 0)
      this.context.log.info(
        { controller: this.plan.name, given: partitions.length, held: this.partitions.size },
        "Gave up partitions",
      );
  }

  #open(number: number, token: string): Partition {
    const { membership, plan, reporter } = this;
    const keys: Partition["keys"] = new KeyMachine(this.#runner.queue, {
      storeTimer: (key, timer) => timers.set(key, timer),
      queued: reporter.queued,
    });
    const timers = new TimerStore({ membership, plan, partition: number, readiness: this.context.readiness, keys });
    const overlays = new Overlays(plan, this.#caches);
    const partition: Partition = { number, token, keys, timers, overlays, openDecisions: new Set() };
    this.partitions.set(number, partition);
    return partition;
  }

  get #active(): Partition[] {
    return [...this.partitions.values()].filter(({ keys }) => keys.phase === "active");
  }

  #checkView(): boolean {
    const { readiness } = this.context;
    const { name } = this.plan;
    const missing = this.#parts.feeds.filter(({ cache }) => !cache.listed).map(({ source }) => describeSource(source));
    if (missing.length > 0)
      readiness.pending(name, `${name} is waiting for a watcher to list ${missing.join(" and ")}`);
    else readiness.clear(name);
    this.#runner.startSoon();
    return missing.length === 0;
  }

  #viewChanged(): void {
    for (const partition of this.#active)
      for (const key of partition.overlays.keys()) this.#runner.pruneOverlay(partition, key);
    this.#runner.startSoon();
  }

  /** Checkpoints what has changed at each heartbeat. Now and then it sweeps the timers and checkpoints everything. */
  async #keepCheckpointing(): Promise<void> {
    const { checkpoints } = this.#parts;
    const { clock, signal } = this.membership;
    // Compaction can go no further than the checkpoints, so under a short window they must keep up.
    const sweepEveryMs = Math.min(SWEEP_EVERY_MS, this.context.config.historyWindowMs / 4);
    for (let sweptAtMs = clock.monotonicMs(); ;) {
      await once(this.membership, "beat", { signal });
      const sweeping = clock.monotonicMs() - sweptAtMs >= sweepEveryMs;
      if (sweeping) {
        sweptAtMs = clock.monotonicMs();
        for (const { timers } of this.#active) timers.sweep();
        await Promise.all([this.#decisions.refresh(), this.#decisions.checkForLosses()]);
      }
      const due = this.#active.filter(
        (partition) => (sweeping || partition.keys.dirty) && checkpoints.isDue(partition),
      );
      if (due.length === 0) continue;
      this.#viewChanged();
      await checkpoints.save(due);
    }
  }
}

function abortRuns(partition: Partition, message: string): void {
  for (const run of runsIn(partition)) run.abort("handover", message);
}
