import { once } from "node:events";
import type { Plan } from "../../libs/core/controller/plan.js";
import { Overlays } from "../../libs/core/view/overlays.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import { Store } from "../../libs/core/view/store.js";
import { EventCorrelator } from "../../libs/core/writes/event-correlator.js";
import { ReceiptStore } from "../../libs/core/writes/receipts.js";
import { pause } from "../../libs/platform/abort.js";
import { describeSource } from "../../libs/protocol/source.js";
import type { ControllerState } from "../../libs/protocol/state.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { DecisionChannel } from "./decision-channel.js";
import { Dispatcher, type Audience } from "./dispatcher.js";
import { Balancer, type PartitionHolder } from "./partitions/balancer.js";
import { Checkpoints } from "./partitions/checkpoints.js";
import { Partition } from "./partitions/partition.js";
import { takeOver, type TakeoverParts } from "./partitions/takeover.js";
import { SWEEP_EVERY_MS, Timers } from "./partitions/timer-store.js";
import type { RunReporter } from "./run-reporter.js";
import { Scheduler } from "./runner.js";
import { Fold } from "./source-feed.js";

/** One controller on one worker: it wires the folds, the queue and the ledger to the partitions that it holds. */
export class ControllerWorker implements PartitionHolder {
  readonly partitions = new Map<number, Partition>();
  readonly #parts: TakeoverParts;
  readonly #ledger: DecisionChannel;
  /** It has had a whole view, and so takes part in sharing the partitions. */
  #eligible = false;

  constructor(
    readonly plan: Plan,
    private readonly membership: Membership,
    private readonly context: ServiceContext,
    reporter: RunReporter,
  ) {
    const { log, readiness } = context;
    const { partitions } = this;
    const folds = new Map<string, Fold>();
    const view: ViewProvider = ({ id }) => folds.get(id)?.store ?? new Store();
    const positions = (): Record<string, number> => {
      const all: Record<string, number> = {};
      for (const [id, { store }] of folds) all[id] = store.position;
      return all;
    };
    const ledger = (this.#ledger = new DecisionChannel(membership, plan, readiness, () => scheduler.pump()));
    const scheduler: Scheduler = new Scheduler({
      membership,
      plan,
      partitions,
      folds,
      ledger,
      log,
      view,
      positions,
      receipts: new ReceiptStore(),
      events: new EventCorrelator(),
      reporter,
    });
    const dispatcher = new Dispatcher(plan, scheduler, ledger, view, log);
    this.#parts = {
      membership,
      plan,
      folds,
      scheduler,
      dispatcher,
      checkpoints: new Checkpoints(membership, plan, ledger, positions),
    };

    const hearing: Audience = (number) => (partitions.get(number)?.hearsEvents ? partitions.get(number) : undefined);
    for (const source of plan.sources) {
      const partitioned = plan.inputs.every((input) => input.source.id !== source.id || input.role === "for");
      const fold = new Fold(membership, source, partitioned, {
        onEvent: (event, seq, old) =>
          void (partitions.size > 0 && dispatcher.change(source.id, event, seq, old, hearing)),
        onMarker: () => this.#viewChanged(),
      });
      folds.set(source.id, fold);
    }
    membership.signal.addEventListener("abort", () => {
      for (const partition of partitions.values())
        this.#handOver(partition, "The worker has lost the bus, and with it this key's partition.");
      for (const partition of partitions.values()) partition.dispose();
    });
  }

  describe(): ControllerState | undefined {
    if (!this.#eligible) return undefined;
    const { scheduler, folds } = this.#parts;
    const held = [...this.partitions.values()];
    return {
      revision: this.plan.revision,
      primary: this.plan.primary.source.id,
      queued: scheduler.queue.waiting,
      running: scheduler.queue.running,
      sleeping: held.reduce((sum, { timers }) => sum + timers.sleeping, 0),
      failing: held.reduce((sum, { timers }) => sum + timers.failing, 0),
      lag: [...folds.values()].reduce((sum, { lag }) => sum + lag, 0),
      runs: scheduler.runs,
    };
  }

  /** Returns once the service is stopping and every partition is handed on. */
  async run(): Promise<void> {
    const { membership, plan } = this;
    const { readiness, stopping } = this.context;
    readiness.pending(plan.name, `Loading the view of ${plan.name}`);
    await Promise.all([this.#ledger.start(), ...[...this.#parts.folds.values()].map((fold) => fold.start())]);
    membership.on("change", () => this.#checkView());
    membership.spawn(this.#keepHouse());
    while (!this.#checkView() && !stopping.aborted) {
      await pause(10, membership.signal);
      membership.signal.throwIfAborted();
    }
    this.#eligible = !stopping.aborted;
    membership.announce();
    await new Balancer(membership, plan, this).run(stopping);
    await this.#ledger.recorded();
  }

  async take(leases: readonly { number: number; token: string }[]): Promise<void> {
    const { membership, plan } = this;
    const { readiness, log } = this.context;
    const { folds, scheduler } = this.#parts;
    const taken = leases.map(
      ({ number, token }) =>
        new Partition(number, token, (partition, signal) => ({
          overlays: new Overlays(plan, folds),
          timers: new Timers({
            membership,
            plan,
            partition: number,
            readiness,
            signal,
            onDue: (key, cause) => scheduler.enqueue(partition, key, cause),
          }),
        })),
    );
    for (const partition of taken) this.partitions.set(partition.number, partition);
    await takeOver(this.#parts, taken);
    log.info(
      { controller: plan.name, revision: plan.revision, taken: taken.length, held: this.partitions.size },
      "Took partitions",
    );
  }

  async release(partitions: readonly Partition[], onClosed: (numbers: number[]) => Promise<void>): Promise<void> {
    const { checkpoints, folds, scheduler } = this.#parts;
    const deadlineMs = Date.now() + this.context.config.drainTimeoutMs;
    for (const partition of partitions) partition.state = "releasing";
    for (let left = partitions; left.length > 0; left = left.filter(({ state }) => state !== "closed")) {
      if (left.some(({ running }) => running.size > 0)) await pause(25, this.membership.signal);
      const ready = left.filter(({ running }) => running.size === 0 || Date.now() >= deadlineMs);
      if (ready.length === 0) continue;
      for (const partition of ready) this.#handOver(partition, "The worker is giving up this key's partition.");
      await checkpoints.save(ready, true);
      const numbers = ready.map(({ number }) => number);
      for (const partition of ready) {
        partition.dispose();
        this.partitions.delete(partition.number);
      }
      await onClosed(numbers);
      for (const partition of ready) for (const key of partition.unfinished.keys()) scheduler.queue.remove(key);
      if (!this.context.stopping.aborted) for (const fold of folds.values()) fold.drop(numbers);
    }
    if (partitions.length > 0)
      this.context.log.info(
        { controller: this.plan.name, given: partitions.length, held: this.partitions.size },
        "Gave up partitions",
      );
  }

  #handOver({ running }: Partition, message: string): void {
    for (const run of running.values()) run.handOver(message);
  }

  #checkView(): boolean {
    const { readiness } = this.context;
    const { name } = this.plan;
    const missing = [...this.#parts.folds.values()]
      .filter(({ listed }) => !listed)
      .map(({ source }) => describeSource(source));
    if (missing.length > 0)
      readiness.pending(name, `${name} is waiting for a watcher to list ${missing.join(" and ")}`);
    else readiness.clear(name);
    this.#parts.scheduler.pump();
    return missing.length === 0;
  }

  #viewChanged(): void {
    for (const partition of this.partitions.values()) {
      if (partition.state === "active")
        for (const key of partition.overlays.keys()) this.#parts.scheduler.prune(partition, key);
    }
    this.#parts.scheduler.pump();
  }

  /** Checkpoints what has changed at each heartbeat, and everything else now and then. */
  async #keepHouse(): Promise<void> {
    const { checkpoints } = this.#parts;
    for (let sweptAtMs = Date.now(); ;) {
      await once(this.membership, "beat", { signal: this.membership.signal });
      const nowMs = Date.now();
      // Compaction can go no further than the checkpoints, so under a short window they must keep up.
      const thorough = nowMs - sweptAtMs >= Math.min(SWEEP_EVERY_MS, this.context.config.historyWindowMs / 4);
      if (thorough) {
        sweptAtMs = nowMs;
        for (const partition of this.partitions.values())
          if (partition.state === "active") partition.timers.sweep(nowMs);
        await Promise.all([this.#ledger.refresh(), this.#ledger.checkForLosses()]);
      }
      const due = [...this.partitions.values()].filter(
        (partition) =>
          partition.state === "active" &&
          (thorough || partition.dirty) &&
          (partition.unfinished.size === 0 || checkpoints.isDue(partition)),
      );
      if (due.length === 0) continue;
      this.#viewChanged();
      await checkpoints.save(due);
    }
  }
}
