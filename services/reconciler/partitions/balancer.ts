import type { Plan } from "../../../libs/core/controller/plan.js";
import { LEASE_MS, type PartitionLeases } from "../../../libs/protocol/state.js";
import { newToken } from "../../../libs/runtime/membership/lease.js";
import { ControllerFault, type ControllerScope } from "../controller-scope.js";
import { assign, shareOf, type Assignment } from "./assignment.js";
import type { Handover } from "./handover.js";
import type { LeaseTable, Step } from "./lease-table.js";
import { runsIn, type Partition } from "./partition.js";
import type { Rollout } from "./rollout.js";

/** A lease that this worker has won. */
export interface Claim {
  readonly number: number;
  readonly token: string;
  /** It has no holder if that one gave the partition up in good order. */
  readonly previous: PartitionLeases["partitions"][number];
}

/** What holds the partitions that the balancer leases. */
export interface PartitionHolder {
  readonly partitions: ReadonlyMap<number, Partition>;
  /** Whether its view is fit for the first runs of a revision. */
  readonly mayStart: boolean;
  take(claims: readonly Claim[]): Promise<void>;
}

const REMEMBERED_REVISIONS = 20;

/** Takes and gives up one controller's partitions until this worker has its share. */
export class Balancer {
  /** What it last looked at, if only a change of that can give it something to do. */
  #settled: { readonly leases: PartitionLeases; readonly shifts: number } | undefined;
  /** Takeovers under way. Workers give partitions up at different moments, so a claim does not wait for the one before. */
  #taking = 0;

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly table: LeaseTable,
    private readonly holder: PartitionHolder,
    private readonly handover: Handover,
    private readonly rollout: Rollout,
  ) {}

  /** Frees what this member still holds from before the controller started again. */
  async disown(): Promise<void> {
    const { id } = this.scope.membership;
    const { partitions, finishing = [] } = this.table.value;
    if ([...partitions, ...finishing].every(({ holder }) => holder !== id)) return;
    await this.table.update((leases) => ({
      partitions: leases.partitions.map((lease) => (lease.holder === id ? { epoch: lease.epoch, token: "" } : lease)),
      finishing: this.handover.withEnds(leases.finishing),
    }));
  }

  /** Returns, with every partition handed on, after `stopping` aborts. */
  async run(stopping: AbortSignal): Promise<void> {
    while (!stopping.aborted) {
      let step: Step | undefined;
      await this.scope.until(() => (step = this.#nextStep()) !== undefined, stopping);
      if (!stopping.aborted) await step?.();
    }
    await this.scope.until(() => this.#taking === 0);
    await this.handover.stop();
  }

  #nextStep(): Step | undefined {
    const { table, holder } = this;
    const { live, id } = this.scope.membership;
    const { name, revision } = this.plan;
    const leases = table.value;
    if (this.#settled?.leases === leases && this.#settled.shifts === live.shifts) return undefined;
    for (const { number, token } of holder.partitions.values())
      if (leases.partitions[number]?.token !== token)
        throw new ControllerFault(`This worker has lost a partition of ${name}.`);
    if (!leases.revisions.includes(revision))
      return () => table.write(leases, { revisions: [...leases.revisions, revision].slice(-REMEMBERED_REVISIONS) });
    // A lease that was won just before the controller had to start again.
    if (leases.partitions.some((lease, number) => lease.holder === id && !holder.partitions.has(number)))
      throw new ControllerFault(`This worker holds a partition of ${name} that it does not run.`);

    const members = live.present();
    const assignment = assign(name, leases, members);
    const missing = shareOf(id, name, assignment, members) - holder.partitions.size;
    if (this.#taking > 0) return missing > 0 && !leases.rollout ? this.#claim(leases, assignment, missing) : undefined;
    const other = this.rollout.nextStep(leases, assignment, members) ?? this.handover.nextStep(leases);
    if (other) return other;
    if (missing === 0 && !leases.rollout && !leases.finishing) this.#settled = { leases, shifts: live.shifts };
    return missing < 0
      ? () => this.#shed(-missing)
      : missing > 0
        ? this.#claim(leases, assignment, missing)
        : undefined;
  }

  #shed(count: number): Promise<void> {
    const extra = [...this.holder.partitions.values()]
      .map((partition) => ({ partition, runs: runsIn(partition).length }))
      .sort((a, b) => a.runs - b.runs || b.partition.number - a.partition.number)
      .slice(0, count);
    return this.handover.release(extra.map(({ partition }) => partition));
  }

  #claim(leases: PartitionLeases, { incumbent }: Assignment, count: number): Step | undefined {
    const { membership, clock } = this.scope;
    const { revision } = this.plan;
    const { revisions, serving, rollout } = leases;
    // After an outage of the bus, the workers of the revision that should serve get a moment to come back.
    const yields =
      revisions.indexOf(serving ?? revision) > revisions.indexOf(revision) || rollout?.revision === revision;
    if (yields && incumbent === undefined && clock.nowMs() - membership.joinedAtMs < LEASE_MS) return undefined;
    // What this process held before it rejoined is still in its caches.
    const wasOwn = ({ previous }: Pick<Claim, "previous">): number =>
      Number(previous.holder !== undefined && previous.holder === membership.previousId);
    const free = leases.partitions
      .flatMap((previous, number) => (membership.live.isPresent(previous.holder) ? [] : { number, previous }))
      .sort((a, b) => wasOwn(b) - wasOwn(a))
      .slice(0, count);
    if (free.length === 0 || (serving !== revision && !this.holder.mayStart)) return undefined;

    return async () => {
      const claims = free.map((one) => ({ ...one, token: newToken(membership) }));
      const partitions = leases.partitions.map((lease, number) => {
        const token = claims.find((one) => one.number === number)?.token;
        return token === undefined ? lease : { holder: membership.id, epoch: lease.epoch + 1, token, revision };
      });
      const onTrial = rollout?.revision === revision;
      if (await this.table.write(leases, { serving: onTrial ? serving : revision, partitions }))
        this.scope.spawn(this.#take(claims));
    };
  }

  async #take(claims: readonly Claim[]): Promise<void> {
    this.#taking++;
    await this.holder.take(claims);
    this.#taking--;
    this.scope.look();
  }
}
