// The clusters of fleets, and those that controllers name, as the watchers' heartbeats and leases have them.
import { isRoster } from "../../protocol/roster.js";
import type { Source } from "../../protocol/source.js";
import type { Member } from "../../protocol/state.js";
import type { LiveState } from "../../runtime/membership/live-state.js";

export interface ClusterStatus {
  readonly name: string;
  /** Absent for a cluster of the configuration. */
  readonly fleet?: string;
  readonly ready: boolean;
  /** Absent if no living watcher holds it. */
  readonly watcher?: string;
  readonly problem?: string;
}

const MOST_NAMED = 5;

/** Those that are not ready come first. */
export function clustersOf(
  { leases }: Pick<LiveState, "leases">,
  sources: readonly Source[],
  living: readonly Member[],
): ClusterStatus[] {
  const all = sources.filter(isRoster).flatMap((roster) =>
    (leases.get(roster.id)?.value?.clusters ?? []).flatMap(({ name, holder }): ClusterStatus[] => {
      const report = living.find(({ id }) => id === holder)?.sources.find(({ source }) => source.id === roster.id);
      const unready = report?.unready?.find((one) => one.name === name);
      const told = unready && (unready.problem ?? `See: reckon history fleetcluster/${name} --at now`);
      const problem = report ? told : "No watcher holds it.";
      const fleet = roster.across === "fleet" ? roster.cluster : undefined;
      // A controller's own cluster has a roster only for its families.
      if (roster.across === "home" && problem === undefined) return [];
      return [{ name, fleet, ready: problem === undefined, watcher: report && holder, problem }];
    }),
  );
  return all.sort((a, b) => Number(a.ready) - Number(b.ready) || a.name.localeCompare(b.name));
}

export function clusterProblems(clusters: readonly ClusterStatus[]): string[] {
  const unready = clusters.filter(({ ready }) => !ready);
  const more = unready.length - MOST_NAMED;
  return [
    ...unready.slice(0, MOST_NAMED).map(({ name, problem }) => `Cluster "${name}" is not ready. ${problem}`),
    ...(more > 0 ? [`${more} more ${more === 1 ? "cluster is" : "clusters are"} not ready.`] : []),
  ];
}
