import type { Plan } from "../../../libs/core/controller/plan.js";
import { partitionOf, PARTITIONS } from "../../../libs/protocol/key.js";
import type { Member, PartitionLeases } from "../../../libs/protocol/state.js";
import type { ServiceContext } from "../../../libs/runtime/host/service.js";
import type { ControllerScope } from "../controller-scope.js";
import { membersOf, type Assignment } from "./assignment.js";
import type { LeaseTable, Step } from "./lease-table.js";
import type { Partition } from "./partition.js";

/** It doubles each time that every key in it has done as well as before. */
const FIRST_SHARE = 4;
/** Workers that are gone for less than this may only be starting again. */
const GONE_AFTER_MS = 30_000;
const LONGEST_REASON = 1000;

interface Failure {
  readonly reason: string;
  readonly worker: Pick<Member, "host" | "pid">;
  readonly silent?: string;
  readonly doubted?: string;
}

const processOf = ({ host, pid }: Pick<Member, "host" | "pid">): string => `${host}/${pid}`;

/** One worker's part in gradual rollouts: it begins, widens, halts and ends them. docs/architecture.md has the diagram. */
export class Rollout {
  /** What this worker's heartbeat says of its partitions, while its revision is on trial. */
  proven: number | undefined;
  /** Since when one of the rollout's two revisions has had no worker. */
  #oneSidedSinceMs: number | undefined;
  #wasOnTrial = false;

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly table: LeaseTable,
    private readonly partitions: ReadonlyMap<number, Partition>,
    private readonly context: ServiceContext,
  ) {}

  get isOnTrial(): boolean {
    return this.table.value.rollout?.revision === this.plan.revision;
  }

  nextStep(leases: PartitionLeases, assignment: Assignment, members: readonly Member[]): Step | undefined {
    this.#review(leases);
    this.reportReadiness(members);
    const changes = this.#changes(leases, assignment, members);
    return changes && (() => this.table.write(leases, changes));
  }

  #changes(
    leases: PartitionLeases,
    { winner, incumbent }: Assignment,
    members: readonly Member[],
  ): Partial<PartitionLeases> | undefined {
    const { name, revision } = this.plan;
    const { rollout, serving, revisions } = leases;
    const begun = { rollout: { revision, share: FIRST_SHARE } };
    const isCandidate = winner === revision && incumbent !== undefined;
    if (isCandidate && rollout?.revision !== revision) return begun;
    if (!rollout) return (this.#oneSidedSinceMs = undefined);
    if (revisions.indexOf(rollout.revision) <= revisions.indexOf(serving ?? "")) return { rollout: undefined };

    const workers = membersOf("reconciler", name, rollout.revision, members);
    const withoutWriter = membersOf("writer", name, rollout.revision, members).length === 0 || undefined;
    const failure = rollout.halted ? undefined : this.#failure(leases);
    if (failure) {
      const by = [...new Set([...workers, failure.worker].map(processOf))];
      const { reason, silent, doubted } = failure;
      const halted = { reason: reason.slice(0, LONGEST_REASON), by, withoutWriter, silent, doubted };
      return { rollout: { ...rollout, share: 0, halted } };
    }
    if (incumbent === undefined || winner !== rollout.revision) {
      const nowMs = this.scope.clock.monotonicMs();
      if (nowMs - (this.#oneSidedSinceMs ??= nowMs) < GONE_AFTER_MS) return undefined;
      return { rollout: undefined, serving: winner === rollout.revision ? winner : serving };
    }
    this.#oneSidedSinceMs = undefined;
    const { halted, share } = rollout;
    if (halted?.doubted !== undefined && revision === serving && this.#failsHere(halted.doubted))
      return { rollout: { revision: rollout.revision, share: FIRST_SHARE } };
    if (!isCandidate) return undefined;
    if (halted) {
      const { platform, previousId } = this.scope.membership;
      const wasAlive = halted.silent !== undefined && halted.silent === previousId;
      return !halted.by.includes(processOf(platform)) || wasAlive || (halted.withoutWriter && !withoutWriter)
        ? begun
        : undefined;
    }
    const { id } = this.scope.membership;
    const provenBy = (one: Member): number => (one.id === id ? this.proven : one.controllers[name]?.proven) ?? 0;
    if (workers.reduce((sum, one) => sum + provenBy(one), 0) < share) return undefined;
    return share < PARTITIONS ? { rollout: { revision, share: 2 * share } } : { rollout: undefined, serving: revision };
  }

  /** Whether the key's last failure is this revision's own, and not left from a trial. */
  #failsHere(key: string): boolean {
    const timer = this.partitions.get(partitionOf(key))?.keys.timerOf(key);
    return timer?.error !== undefined && timer.brokeIn === undefined;
  }

  /** A key that fails here, or a worker that the new revision's code has ended. Any worker can see the latter. */
  #failure({ partitions: leases, rollout }: PartitionLeases): Failure | undefined {
    const { live, platform } = this.scope.membership;
    for (const { probation } of this.isOnTrial ? this.partitions.values() : []) {
      if (!probation?.regression) continue;
      const { key, error, doubted } = probation.regression;
      const reason = `A key fails that did not fail before. ${key}: ${error}`;
      return { reason, worker: platform, doubted: doubted ? key : undefined };
    }
    for (const { holder = "", revision } of leases) {
      const worker = revision === rollout?.revision ? live.members.get(holder)?.value : undefined;
      if (worker?.state !== "left") continue;
      const { blame, died } = worker;
      if (blame?.controller === this.plan.name)
        return { reason: `Its code ended a worker. ${blame.key ? `${blame.key}: ` : ""}${blame.message}`, worker };
      if (died && !blame) return { reason: "A worker died while it ran this revision.", worker, silent: holder };
    }
    return undefined;
  }

  /** Counts the partitions that have passed their probation, and ends it with the trial. */
  #review({ serving }: PartitionLeases): void {
    const { scope, partitions } = this;
    const { revision } = this.plan;
    const { isOnTrial } = this;
    if (this.#wasOnTrial && !isOnTrial) {
      for (const partition of partitions.values()) {
        partition.probation = undefined;
        if (serving === revision) partition.keys.pardon(revision, scope.clock.nowMs());
      }
    }
    this.#wasOnTrial = isOnTrial;
    const isPassed = ({ probation }: Partition): boolean => probation?.isPassed(scope.clock.monotonicMs()) ?? true;
    const proven = isOnTrial ? [...partitions.values()].filter(isPassed).length : undefined;
    if (proven !== this.proven) scope.membership.announce();
    this.proven = proven;
  }

  /** A worker is not ready until its revision has taken over, so that Kubernetes keeps the old ones. */
  reportReadiness(members: readonly Member[]): void {
    const { rollout, serving, revisions } = this.table.value;
    const { name, revision } = this.plan;
    const { readiness } = this.context;
    const { isOnTrial } = this;
    const topic = `the rollout of ${name}`;
    const isNewer =
      serving !== undefined &&
      (!revisions.includes(revision) || revisions.indexOf(revision) > revisions.indexOf(serving));
    const incumbents =
      isNewer && this.plan.rollout === "gradual" ? membersOf("reconciler", name, serving, members) : [];
    const isGradual = incumbents.length > 0 && incumbents.every(({ protocol }) => protocol !== undefined);
    if (isOnTrial && rollout?.halted)
      readiness.fail(topic, `The rollout of ${name} is halted. ${rollout.halted.reason}`);
    else if (isOnTrial || isGradual)
      readiness.pending(topic, `Revision ${revision} of ${name} has not taken over from ${serving} yet`);
    else readiness.clear(topic);
  }
}
