import { describeWrite, type Write } from "../../protocol/write.js";
import { sameKind, type Grant, type Plan } from "../controller/plan.js";

function allows(grant: Grant, write: Exclude<Write, { verb: "event" }>): boolean {
  const { target } = write;
  if (!sameKind(grant.kind, target) || grant.kind.plural !== target.plural) return false;
  if (grant.kind.namespaced !== (target.namespace !== undefined)) return false;
  if (grant.namespace !== undefined && grant.namespace !== target.namespace) return false;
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
