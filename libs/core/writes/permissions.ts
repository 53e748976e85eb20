import { keyOf } from "../../protocol/key.js";
import { describeWrite, type Target, type Write } from "../../protocol/write.js";
import { sameKind, type Grant, type Plan } from "../controller/plan.js";

function reaches({ kind, namespace }: Pick<Grant, "kind" | "namespace">, target: Target): boolean {
  if (!sameKind(kind, target) || kind.plural !== target.plural) return false;
  return kind.namespaced === (target.namespace !== undefined) && (namespace ?? target.namespace) === target.namespace;
}

function allows(grant: Grant, write: Exclude<Write, { verb: "event" }>): boolean {
  if (!reaches(grant, write.target)) return false;
  if (write.verb === "patch" && write.subresource !== undefined) return grant.subresources.includes(write.subresource);
  if (write.verb === "apply") return grant.verbs.includes("create") && grant.verbs.includes("patch");
  return grant.verbs.includes(write.verb);
}

/** Why the controller may not make this write; `undefined` if it may. Both the run and the writer check this. */
export function refusalOf(plan: Plan, write: Write): string | undefined {
  if (write.verb === "event") {
    return plan.eventSource === undefined
      ? `${plan.name} may not record Events. Remove its \`events: false\`.`
      : undefined;
  }
  if (plan.grants.some((grant) => allows(grant, write))) return undefined;
  return `${plan.name} did not declare "${describeWrite(write)}". Allow it in the controller's \`writes\`.`;
}

/** As `refusalOf`, for a fetch. */
export function refusalOfFetch({ name, fetches }: Plan, target: Target): string | undefined {
  if (fetches.some((declared) => reaches(declared, target))) return undefined;
  return `${name} did not declare that it fetches ${target.kind} ${keyOf(target)}. Allow it in the controller's \`fetches\`.`;
}
