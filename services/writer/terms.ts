import type { Plan } from "../../libs/core/controller/plan.js";
import { refusalOf, refusalOfFetch } from "../../libs/core/writes/permissions.js";
import { homeOf, type Decision, type DecisionBatch } from "../../libs/protocol/decision.js";
import { isSecret } from "../../libs/protocol/source.js";
import { describeWrite, type Target, type Write } from "../../libs/protocol/write.js";

/** How a writer applies one batch of decisions, which another revision than its own may have made. */
export interface Terms {
  readonly plan: Plan;
  readonly refuse: (write: Write) => string | undefined;
  readonly refuseFetch: (target: Target) => string | undefined;
}

/** What may be written is always up to the writer's own configuration. `sealed`: the batch was encrypted. */
export function termsFor(own: Plan, revision: string, batch: DecisionBatch, sealed: boolean): Terms {
  const { name, cluster } = own;
  const standsIn = revision !== own.revision;
  // The worker of a revision without Secrets may have no key, so the writer's own revision does not decide this.
  const touchesSecret = ({ writes, fetch }: Decision): boolean =>
    [...writes, fetch].some((one) => one && isSecret(one.target));
  const sensitive = sealed || (own.sensitive && (!standsIn || batch.decisions.some(touchesSecret)));
  // Which children a revision cannot see depends on its selectors. Without inputs none counts as hidden, so a write
  // that meets one ends as a plain conflict.
  const plan = { ...own, sensitive, inputs: standsIn ? [] : own.inputs };
  const fix = "Give the writers and the reconcilers the same configuration and code.";
  const differ = `${name} has revision ${revision} on the reconciler and ${own.revision} on the writer`;
  const explain = (refusal: string | undefined, what: () => string): string | undefined => {
    if (homeOf(batch) !== cluster)
      return `${name} is for cluster "${homeOf(batch)}" on the reconciler and "${cluster}" on the writer. ${fix}`;
    return refusal && standsIn ? `${differ}, which does not declare "${what()}". ${fix}` : refusal;
  };
  return {
    plan,
    refuse: (write) => explain(refusalOf(own, write), () => describeWrite(write)),
    refuseFetch: (target) => explain(refusalOfFetch(own, target), () => `fetch ${target.plural}`),
  };
}
