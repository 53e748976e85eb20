import type { Plan } from "../../../libs/core/controller/plan.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import type { FinishingRun, PartitionLeases } from "../../../libs/protocol/state.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { ControllerScope } from "../controller-scope.js";
import type { ControllerView } from "../feeds/controller-view.js";
import type { LiveRun } from "../live-run.js";
import type { Checkpoints } from "./checkpoints.js";
import { DecisionRecovery } from "./decision-recovery.js";
import type { LeaseTable, Step } from "./lease-table.js";
import { abortRuns, runsIn, type Partition } from "./partition.js";

export interface HandoverOptions {
  readonly scope: ControllerScope;
  readonly plan: Plan;
  readonly table: LeaseTable;
  readonly partitions: Map<number, Partition>;
  readonly view: ControllerView;
  readonly checkpoints: Checkpoints;
  readonly context: ServiceContext;
}

type End = NonNullable<FinishingRun["end"]>;

const CUT_SHORT: End = { outcome: { type: "aborted", reason: "handover", message: "" } };
const GIVING_UP = "The worker is giving up this key's partition.";
/** Most runs end within this, which spares them an entry among the leases. */
const GRACE_MS = 100;
const POLL_MS = 25;

/**
 * Hands partitions on. Only a stopping worker cuts runs short. Otherwise a run finishes where it began, while the
 * partition's other keys move: its entry among the leases keeps its key from running elsewhere, and then carries its end.
 */
export class Handover {
  /** By ID: this worker's runs in partitions that it has given up. */
  readonly #leftBehind = new Map<string, { readonly run: LiveRun; end?: End }>();

  constructor(private readonly options: HandoverOptions) {
    options.scope.signal.addEventListener("abort", () => this.#abortLeftBehind());
  }

  async release(partitions: readonly Partition[]): Promise<void> {
    const { scope, plan, context } = this.options;
    const { clock, membership } = scope;
    const startedAtMs = clock.monotonicMs();
    const isQuiet = (partition: Partition): boolean => runsIn(partition).length === 0;
    for (const { keys } of partitions) keys.enter("releasing");
    for (let left = partitions; left.length > 0; left = left.filter(({ keys }) => keys.phase !== "closed")) {
      for (const run of left.flatMap(runsIn)) if (run.awaitsFirstTurn) run.abort("handover", GIVING_UP);
      if (!left.every(isQuiet)) await clock.pause(POLL_MS, scope.signal);
      // A service of the first release knows of no run that outlasts its partition.
      const mayFinish =
        !context.stopping.aborted && membership.live.present().every(({ protocol }) => protocol !== undefined);
      const overdue = clock.monotonicMs() - startedAtMs >= (mayFinish ? GRACE_MS : context.config.drainTimeoutMs);
      const ready = overdue ? left : left.filter(isQuiet);
      if (!mayFinish) for (const partition of ready) abortRuns(partition, GIVING_UP);
      if (ready.length > 0) await this.#close(ready, mayFinish);
    }
    const counts = { given: partitions.length, held: this.options.partitions.size };
    if (partitions.length > 0) context.log.info({ controller: plan.name, ...counts }, "Gave up partitions");
  }

  /** Hands everything on, within the drain timeout. */
  async stop(): Promise<void> {
    const { scope, table, partitions, context } = this.options;
    const deadlineMs = scope.clock.monotonicMs() + context.config.drainTimeoutMs;
    await this.release([...partitions.values()]);
    if (this.#leftBehind.size === 0) return;
    while ([...this.#leftBehind.values()].some(({ end }) => !end) && scope.clock.monotonicMs() < deadlineMs)
      await scope.clock.pause(POLL_MS, scope.signal);
    await table.update(({ finishing }) => ({ finishing: this.withEnds(finishing) }));
    this.#abortLeftBehind();
  }

  /** Call it before the partition takes anything in. */
  adopt(partition: Partition): void {
    const { table, scope } = this.options;
    for (const entry of table.value.finishing ?? []) {
      if (partitionOf(entry.key) !== partition.number) continue;
      partition.adopted.set(entry.key, {
        entry,
        work: partition.keys.adopt(entry.key, entry.run, scope.clock.nowMs()),
      });
      partition.openDecisions.add(entry);
    }
  }

  /** The entries, with the ends that this worker knows. Its own runs that it knows nothing of were cut short. */
  withEnds(finishing: PartitionLeases["finishing"]): PartitionLeases["finishing"] {
    const { id } = this.options.scope.membership;
    return finishing?.map((entry) => {
      const end =
        entry.holder !== id || entry.end ? undefined : (this.#leftBehind.get(entry.run) ?? { end: CUT_SHORT }).end;
      return end ? { ...entry, end } : entry;
    });
  }

  nextStep(leases: PartitionLeases): Step | undefined {
    const { scope, table, partitions } = this.options;
    const { finishing = [] } = leases;
    for (const [id, { run, end }] of this.#leftBehind) {
      if (finishing.some((entry) => entry.run === id && !entry.end)) continue;
      if (end) this.#leftBehind.delete(id);
      else run.abort("handover", GIVING_UP);
    }
    const told = this.withEnds(finishing) ?? [];
    if (told.some((entry, index) => entry !== finishing[index])) return () => table.write(leases, { finishing: told });

    const isGoing = ({ run }: FinishingRun): boolean =>
      finishing.some((one) => one.run === run && !one.end && scope.membership.live.isPresent(one.holder));
    for (const { adopted } of partitions.values())
      for (const { entry } of adopted.values()) if (!isGoing(entry)) return () => this.#conclude(leases, isGoing);
    return undefined;
  }

  /** Removing an entry fences its run. If this worker dies before it has acted on the end, the key just runs again. */
  async #conclude(leases: PartitionLeases, isGoing: (entry: FinishingRun) => boolean): Promise<void> {
    const { scope, plan, table, partitions } = this.options;
    const over = [...partitions.values()].flatMap((partition) =>
      [...partition.adopted.values()].flatMap((one) => (isGoing(one.entry) ? [] : { ...one, partition })),
    );
    const rest = leases.finishing?.filter(({ run }) => over.every(({ entry }) => entry.run !== run));
    if (!(await table.write(leases, { finishing: rest?.length ? rest : undefined }))) return;
    const byKey = new Map(over.map(({ entry, partition }) => [entry.key, { partition, from: entry }]));
    await new DecisionRecovery(scope, plan, [...byKey.values()], (key) => byKey.get(key)).start();
    for (const { entry, work, partition } of over) {
      const { end = CUT_SHORT } = leases.finishing?.find(({ run }) => run === entry.run) ?? {};
      partition.adopted.delete(entry.key);
      partition.openDecisions.delete(entry);
      partition.keys.finish(work, { run: entry.run, ...end }, scope.clock.nowMs());
    }
  }

  async #close(ready: readonly Partition[], mayFinish: boolean): Promise<void> {
    const { scope, table, partitions, view, checkpoints } = this.options;
    const { id: holder } = scope.membership;
    const entries: FinishingRun[] = [];
    await checkpoints.close(ready, (partition, from) => {
      for (const run of mayFinish ? runsIn(partition) : []) {
        const { key, id, positions } = run;
        run.work.outlasts = id;
        entries.push({ key, run: id, holder, token: partition.token, ...from, positions });
        this.#leaveBehind(partition, run);
      }
    });
    for (const { number, timers } of ready) {
      timers.stop();
      partitions.delete(number);
    }
    const isFreed = (number: number): boolean => ready.some((partition) => partition.number === number);
    await table.update(({ partitions: leases, finishing = [] }) => ({
      partitions: leases.map((one, number) =>
        isFreed(number) && one.holder === holder ? { epoch: one.epoch, token: "" } : one,
      ),
      ...(entries.length > 0 && { finishing: this.withEnds([...finishing, ...entries]) }),
    }));
    view.letGo(ready.map(({ number }) => number));
  }

  #leaveBehind(partition: Partition, run: LiveRun): void {
    const { scope, view } = this.options;
    this.#leftBehind.set(run.id, { run });
    scope.spawn(view.hold([partition.number]));
    partition.onLateEnd = (ended, { outcome, result }) => {
      const own = this.#leftBehind.get(ended.id);
      if (own) own.end = { outcome, result: result && { status: result.status, message: result.message } };
      view.letGo([partition.number]);
      scope.look();
    };
  }

  #abortLeftBehind(): void {
    for (const { run } of this.#leftBehind.values()) run.abort("handover", GIVING_UP);
  }
}
