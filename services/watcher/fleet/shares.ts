// Which watcher holds which cluster. Every watcher works this out from the same leases and heartbeats.
import type { Lease, Member } from "../../../libs/protocol/state.js";

export type ClusterLease = NonNullable<Lease["clusters"]>[number];

/**
 * The watchers that may hold a roster's clusters. While they roll to another choice of Secrets, only those that agree
 * with the newest do, or some would keep adding the clusters that others remove.
 */
export function eligibleFor(rosterId: string, watchers: readonly Member[]): string[] {
  const able = watchers
    .flatMap(({ id, state, joinedAtMs, sources }) => {
      const report = sources.find(({ source }) => source.id === rosterId);
      return state === "active" && report?.state === "watching" ? { id, joinedAtMs, selects: report.selects } : [];
    })
    .sort((a, b) => b.joinedAtMs - a.joinedAtMs || (a.id < b.id ? -1 : 1));
  return able.filter(({ selects }) => selects === able[0]?.selects).map(({ id }) => id);
}

/** Those that hold the most get the remainder, so that no cluster moves without need. */
export function shareOf(id: string, eligible: readonly string[], leases: readonly ClusterLease[]): number {
  const held = (one: string): number => leases.filter(({ holder }) => holder === one).length;
  const rank = eligible.toSorted((a, b) => held(b) - held(a) || (a < b ? -1 : 1)).indexOf(id);
  return rank < 0 ? 0 : Math.floor(leases.length / eligible.length) + Number(rank < leases.length % eligible.length);
}
