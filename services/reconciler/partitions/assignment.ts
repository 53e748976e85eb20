import { PARTITIONS } from "../../../libs/protocol/key.js";
import type { Member, PartitionLeases } from "../../../libs/protocol/state.js";
import { canWrite } from "../../../libs/runtime/membership/writers.js";

/** Which revisions should hold the partitions. Every worker computes the same from the same members and leases. */
export interface Assignment {
  /** The newest revision that has a worker, once a writer can serve it. */
  readonly winner: string | undefined;
  /** The partitions that it may hold. */
  readonly share: number;
  /** The serving revision, if it has the other partitions until the winner has proved itself. */
  readonly incumbent?: string;
}

export function membersOf(
  service: Member["service"],
  controller: string,
  revision: string | undefined,
  members: readonly Member[],
): Member[] {
  if (revision === undefined) return [];
  return members.filter(
    (one) => one.service === service && one.state === "active" && one.controllers[controller]?.revision === revision,
  );
}

/** Revisions keep their order for good, so an old worker that restarts during a deploy does not count as new. */
export function assign(controller: string, leases: PartitionLeases, members: readonly Member[]): Assignment {
  const { revisions, serving, rollout } = leases;
  const workers = (revision: string | undefined): Member[] => membersOf("reconciler", controller, revision, members);
  const incumbents = workers(serving);
  // A worker of the first release would give up every partition at once.
  const isGradual = (revision: string): boolean =>
    incumbents.length > 0 &&
    incumbents.every(({ protocol }) => protocol !== undefined) &&
    workers(revision).every(({ controllers }) => controllers[controller]?.gradual);
  // Another revision's writer may refuse what this one writes, which only a gradual rollout would notice.
  const isWritten = (revision: string): boolean =>
    membersOf("writer", controller, revision, members).length > 0 ||
    (isGradual(revision) && members.some((one) => one.service === "writer" && canWrite(one, controller, revision)));

  const candidates = revisions.filter((revision) => workers(revision).length > 0);
  const winner = candidates.findLast((revision) => revision === serving || isWritten(revision)) ?? candidates.at(-1);
  if (winner === undefined || winner === serving || !isGradual(winner)) return { winner, share: PARTITIONS };
  return { winner, share: rollout?.revision === winner ? rollout.share : 0, incumbent: serving };
}

/** How many partitions this worker should hold. */
export function shareOf(
  worker: string,
  controller: string,
  { winner, share, incumbent }: Assignment,
  members: readonly Member[],
): number {
  const split = (revision: string | undefined, total: number): number => {
    const peers = membersOf("reconciler", controller, revision, members).sort(
      (a, b) => a.joinedAtMs - b.joinedAtMs || (a.id < b.id ? -1 : 1),
    );
    const rank = peers.findIndex(({ id }) => id === worker);
    return rank < 0 ? 0 : Math.floor(total / peers.length) + (rank < total % peers.length ? 1 : 0);
  };
  return split(winner, share) + split(incumbent, PARTITIONS - share);
}
