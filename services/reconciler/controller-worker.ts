import { statedPrimaries, type Plan } from "../../libs/core/controller/plan.js";
import { KeyMachine } from "../../libs/core/keys/key-machine.js";
import { Needs } from "../../libs/core/keys/needs.js";
import { Overlays } from "../../libs/core/view/overlays.js";
import { EventCorrelator } from "../../libs/core/writes/event-correlator.js";
import { ReceiptStore } from "../../libs/core/writes/receipts.js";
import type { ControllerState } from "../../libs/protocol/state.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { canWrite } from "../../libs/runtime/membership/writers.js";
import type { ControllerScope } from "./controller-scope.js";
import { DecisionChannel } from "./decision-channel.js";
import type { PartitionLookup } from "./dispatcher.js";
import { ControllerView } from "./feeds/controller-view.js";
import { MemoStore } from "./memo-store.js";
import { BacklogDispatcher } from "./partitions/backlog-dispatcher.js";
import { Balancer, type Claim, type PartitionHolder } from "./partitions/balancer.js";
import { Checkpoints } from "./partitions/checkpoints.js";
import { Handover } from "./partitions/handover.js";
import { LeaseTable } from "./partitions/lease-table.js";
import { runAfterTurns } from "./partitions/optional-kinds.js";
import { abortRuns, type Partition } from "./partitions/partition.js";
import { Rollout } from "./partitions/rollout.js";
import { takeOver, type TakeoverParts } from "./partitions/takeover.js";
import { TimerStore } from "./partitions/timer-store.js";
import type { RunReporter } from "./run-reporter.js";
import { Runner } from "./runner.js";
import type { Worker } from "./worker.js";

/** The checkpoints of a controller that has had no event move on this often, or four times in a history window. */
const IDLE_CHECKPOINT_MS = 60_000;

/**
 * One controller on one worker. It wires up the way of an event: source feed, dispatcher, the partition's key machine,
 * runner, decision channel.
 */
export class ControllerWorker implements PartitionHolder {
  readonly partitions = new Map<number, Partition>();
  readonly #parts: TakeoverParts;
  readonly #runner: Runner;
  readonly #decisions: DecisionChannel;
  readonly #memos: MemoStore;
  readonly #rollout: Rollout;
  readonly #balancer: Balancer;
  #loaded = false;
  /** It has had a whole view, and so takes part in sharing the partitions. */
  #eligible = false;
  /** Events and takeovers since every checkpoint last moved on. */
  #changes = 0;

  constructor(
    readonly plan: Plan,
    readonly scope: ControllerScope,
    private readonly worker: Worker,
    private readonly context: ServiceContext,
    private readonly reporter: RunReporter,
    deps: unknown,
  ) {
    const { log, readiness, platform } = context;
    const [{ partitions }, { blames }] = [this, worker];
    const listening: PartitionLookup = (number) => {
      const partition = partitions.get(number);
      return partition?.keys.phase === "loading" || partition?.keys.phase === "closed" ? undefined : partition;
    };
    const view = new ControllerView(scope, plan, worker.events, {
      onChange: (change) => {
        this.#changes++;
        try {
          if (partitions.size > 0) dispatcher.dispatch(change, listening);
        } catch (error) {
          scope.fail(error);
        }
      },
      onMarker: () => {
        const heard = [...partitions.keys()].flatMap((number) => listening(number) ?? []);
        runAfterTurns(this.#parts, heard);
        if (this.#eligible) this.#viewChanged();
        else scope.look();
      },
    });
    const decisions = new DecisionChannel(scope, plan, worker.results, readiness, () => this.#runner.startSoon());
    const dispatching = { plan, decisions, view: view.provider, partitions, blames, log, platform };
    const dispatcher = new BacklogDispatcher(dispatching);
    const memos = (this.#memos = new MemoStore(scope, plan, view, partitions));
    const memory = { receipts: new ReceiptStore(), events: new EventCorrelator(), memos };
    const surroundings = { scope, worker, platform, log, reporter, deps };
    this.#runner = new Runner({ plan, partitions, view, decisions, ...memory, ...surroundings });
    this.#decisions = decisions;
    const checkpoints = new Checkpoints(scope, plan, decisions, view, memos);
    const table = new LeaseTable(scope, plan.name);
    const handover = new Handover({ scope, plan, table, partitions, view, checkpoints, context });
    this.#rollout = new Rollout(scope, plan, table, partitions, context);
    this.#balancer = new Balancer(scope, plan, table, this, handover, this.#rollout);
    this.#parts = { scope, plan, view, dispatcher, checkpoints, handover, trials: worker.trials, log };

    scope.signal.addEventListener("abort", () => {
      for (const partition of partitions.values()) {
        abortRuns(partition, "The worker has lost this key's partition.");
        partition.keys.enter("closed");
        partition.timers.stop();
      }
    });
  }

  describe(): ControllerState | undefined {
    if (!this.#eligible) return undefined;
    const { revision, rollout } = this.plan;
    const counts = { queued: this.limited, sleeping: 0, failing: 0, quarantined: 0 };
    for (const { keys } of this.partitions.values()) {
      counts.queued += keys.counts.queued;
      counts.sleeping += keys.counts.sleeping;
      counts.failing += keys.counts.failing;
      counts.quarantined += keys.counts.quarantined;
    }
    return {
      revision,
      ...statedPrimaries(this.plan),
      gradual: rollout === "gradual" || undefined,
      proven: this.#rollout.proven,
      ...counts,
      running: this.#runner.slotsInUse,
      lag: this.worker.events.lag,
      runs: this.#runner.runs,
    };
  }

  /** Runs that wait for their turn under a limit. */
  get limited(): number {
    return this.#runner.waiting;
  }

  /** What keeps this controller's keys from being served, if anything does. */
  get obstacle(): string | undefined {
    return this.#loaded ? (this.#lack() ?? this.#decisions.unanswered) : undefined;
  }

  get mayStart(): boolean {
    return this.#parts.view.lack(true) === undefined;
  }

  /** Returns once the service is stopping and every partition is handed on. */
  async run(): Promise<void> {
    const { scope } = this;
    const { stopping } = this.context;
    await this.#balancer.disown();
    await Promise.all([this.#decisions.start(), this.#parts.view.load()]);
    this.#loaded = true;
    await scope.until(() => this.#isReady(), stopping);
    this.#eligible = !stopping.aborted;
    scope.membership.announce();
    scope.spawn(this.#keepCheckpointing());
    scope.spawn(this.#memos.keepSweeping());
    await this.#balancer.run(stopping);
    await Promise.all([this.#decisions.recorder.recorded(true), this.#memos.saved()]);
  }

  async take(claims: readonly Claim[]): Promise<void> {
    const { name: controller, revision } = this.plan;
    const taken = claims.map((claim) => ({ ...claim, partition: this.#open(claim) }));
    await takeOver(this.#parts, taken, this.#rollout.isOnTrial);
    this.#changes++;
    this.context.log.info({ controller, revision, taken: taken.length, held: this.partitions.size }, "Took partitions");
  }

  #open({ number, token }: Claim): Partition {
    const { scope, plan, reporter, worker } = this;
    scope.signal.throwIfAborted();
    const keys: Partition["keys"] = new KeyMachine(
      this.#runner.queue,
      {
        storeTimer: (key, timer) => timers.set(key, timer),
        queued: reporter.queued,
        place: () => this.#parts.dispatcher.place,
      },
      plan.timing,
    );
    const { readiness } = this.context;
    const timers = new TimerStore({ scope, plan, partition: number, follower: worker.timers, readiness, keys });
    const overlays = new Overlays(plan, this.#parts.view.caches);
    const pending = { openDecisions: new Set<never>(), adopted: new Map(), suspects: new Map(), turns: {} };
    const partition: Partition = { number, token, keys, timers, overlays, needs: new Needs(), ...pending };
    this.partitions.set(number, partition);
    return partition;
  }

  #lack(): string | undefined {
    const { name, revision } = this.plan;
    const { live } = this.scope.membership;
    const lack = this.#parts.view.lack(!this.#eligible);
    if (lack !== undefined || this.partitions.size === 0) return lack;
    const writers = live.present("writer");
    return writers.some((writer) => canWrite(writer, name, revision)) ||
      writers.every(({ controllers }) => Object.keys(controllers).length === 0)
      ? undefined
      : `No writer can apply the decisions of ${name}, revision ${revision}. Give the writers this configuration`;
  }

  #isReady(): boolean {
    const lack = this.#lack();
    if (!this.#eligible) this.#rollout.reportReadiness(this.scope.membership.live.present());
    if (lack === undefined) this.context.readiness.clear(this.plan.name);
    else this.context.readiness.pending(this.plan.name, lack);
    return lack === undefined;
  }

  #viewChanged(): void {
    for (const partition of this.partitions.values())
      if (partition.keys.phase === "active")
        for (const key of partition.overlays.keys()) this.#runner.pruneOverlay(partition, key);
    this.#runner.startSoon();
  }

  /** Checkpoints what has changed at each heartbeat. Now and then it sweeps the timers and checkpoints everything. */
  async #keepCheckpointing(): Promise<void> {
    const { scope, worker } = this;
    const { checkpoints } = this.#parts;
    const { membership, clock, signal } = scope;
    const idleMs = Math.min(IDLE_CHECKPOINT_MS, this.context.config.historyWindowMs / 4);
    let wake = (): void => undefined;
    const onBeat = (): void => wake();
    const onChange = (): void => this.#runner.startSoon();
    membership.on("beat", onBeat).on("change", onChange);
    signal.addEventListener("abort", () => membership.off("beat", onBeat).off("change", onChange));
    for (let { sweeps } = worker, movedAtMs = clock.monotonicMs(), runs = 0; !signal.aborted;) {
      await new Promise<void>((resolve) => (wake = resolve));
      this.#isReady();
      let all = false;
      if (sweeps !== worker.sweeps) {
        sweeps = worker.sweeps;
        for (const { timers, keys } of this.partitions.values()) if (keys.phase === "active") timers.sweep();
        await this.#decisions.checkForLosses();
        const busy = this.#changes > 0 || this.#runner.runs > runs;
        all = busy || worker.results.crowded || clock.monotonicMs() - movedAtMs >= idleMs;
        if (all) [movedAtMs, this.#changes, runs] = [clock.monotonicMs(), 0, this.#runner.runs];
      }
      const due: Partition[] = [];
      for (const one of this.partitions.values())
        if ((all || one.keys.dirty) && one.keys.phase === "active" && checkpoints.isDue(one)) due.push(one);
      if (due.length === 0) continue;
      this.#viewChanged();
      await checkpoints.save(due);
    }
  }
}
