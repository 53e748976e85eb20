import { PARTITIONS } from "../../../libs/protocol/key.js";
import type { Member, PartitionLeases } from "../../../libs/protocol/state.js";

/**
 * The revision that should hold the partitions: the newest that has a worker, once a writer can serve it. Revisions
 * keep their order for good, so an old worker that restarts during a deploy does not count as new.
 */
export function winningRevision(
  controller: string,
  { revisions, serving }: PartitionLeases,
  members: readonly Member[],
): string | undefined {
  const has = (service: Member["service"], revision: string): boolean =>
    members.some(
      (member) =>
        member.service === service &&
        member.state === "active" &&
        member.controllers[controller]?.revision === revision,
    );
  const candidates = revisions.filter((revision) => has("reconciler", revision));
  return candidates.findLast((revision) => revision === serving || has("writer", revision)) ?? candidates.at(-1);
}

/** How many partitions this worker should hold. Every worker computes the same split from the same members. */
export function shareOf(
  worker: string,
  controller: string,
  revision: string | undefined,
  members: readonly Member[],
): number {
  const peers = members
    .filter(
      (member) =>
        member.service === "reconciler" &&
        member.state === "active" &&
        revision !== undefined &&
        member.controllers[controller]?.revision === revision,
    )
    .sort((a, b) => a.joinedAtMs - b.joinedAtMs || (a.id < b.id ? -1 : 1));
  const rank = peers.findIndex(({ id }) => id === worker);
  return rank < 0 ? 0 : Math.floor(PARTITIONS / peers.length) + (rank < PARTITIONS % peers.length ? 1 : 0);
}
