import type { Input, Plan } from "../../core/controller/plan.js";
import { isRoster } from "../../protocol/roster.js";
import { remoteOf } from "../../protocol/shard.js";

/**
 * What a controller needs of each cluster and fleet, as a plan for each whose `cluster` names it. Rights and CRDs are
 * worked out from these. They cannot be run.
 */
export function partsOf(plan: Plan): Plan[] {
  if (plan.rosters.length === 0) return [plan];
  return [undefined, ...plan.rosters.flatMap((roster) => remoteOf(roster) ?? [])].map((remote): Plan => {
    const there = <T extends Pick<Input, "remote">>(all: readonly T[]): T[] =>
      all.filter((one) => one.remote === remote);
    return {
      ...plan,
      cluster: remote ?? plan.cluster,
      definition: remote === undefined ? plan.definition : { ...plan.definition, webhooks: undefined },
      ...{ primaries: there(plan.primaries), inputs: there(plan.inputs), families: there(plan.families) },
      ...{ grants: there(plan.grants), fetches: there(plan.fetches), rosters: [] },
      sources: plan.sources.filter((source) => !isRoster(source) && remoteOf(source) === remote),
    };
  });
}
