import { keyOf } from "../../protocol/key.js";
import { describeWrite, type Target, type Write } from "../../protocol/write.js";
import { defineKind } from "../../sdk/kind.js";
import { familiesOf, grantIn } from "../controller/family.js";
import { sameKind, type Grant, type Plan } from "../controller/plan.js";
import { rosterNamed } from "../view/standing.js";

function reaches({ kind, namespace, remote }: Pick<Grant, "kind" | "namespace" | "remote">, target: Target): boolean {
  if (remote !== target.remote || (remote === undefined) !== (target.cluster === undefined)) return false;
  if (!sameKind(kind, target) || kind.plural !== target.plural) return false;
  return kind.namespaced === (target.namespace !== undefined) && (namespace ?? target.namespace) === target.namespace;
}

function allows(grant: Grant, write: Exclude<Write, { verb: "event" }>): boolean {
  if (!reaches(grant, write.target)) return false;
  if (write.verb === "patch" && write.subresource !== undefined) return grant.subresources.includes(write.subresource);
  if (write.verb === "apply") return grant.verbs.includes("create") && grant.verbs.includes("patch");
  return grant.verbs.includes(write.verb);
}

/** A writer knows a family by its groups alone, as RBAC does. */
function familyGrants({ families }: Plan, { apiVersion, kind, plural, namespace }: Target): Grant[] {
  const names = { apiVersion, kind, plural, namespaced: namespace !== undefined };
  try {
    return familiesOf(families, names).map((family) => grantIn(family, defineKind(names)));
  } catch {
    return [];
  }
}

/** Why the controller may not make this write; `undefined` if it may. Both the run and the writer check this. */
export function refusalOf(plan: Plan, write: Write): string | undefined {
  if (write.verb === "event") {
    const { cluster, remote } = write.target;
    if (cluster !== undefined && !rosterNamed(plan, remote))
      return `${plan.name} did not declare the cluster "${cluster}".`;
    return plan.eventSource === undefined
      ? `${plan.name} may not record Events. Remove its \`events: false\`.`
      : undefined;
  }
  if (plan.grants.some((grant) => allows(grant, write))) return undefined;
  if (familyGrants(plan, write.target).some((grant) => allows(grant, write))) return undefined;
  const isElsewhere =
    !write.target.cluster && plan.grants.some((one) => one.remote && sameKind(one.kind, write.target));
  const fix = isElsewhere ? ", or choose a cluster with `ctx.in`" : "";
  return `${plan.name} did not declare "${describeWrite(write)}". Allow it in the controller's \`writes\`${fix}.`;
}

/** As `refusalOf`, for a fetch. */
export function refusalOfFetch({ name, fetches }: Plan, target: Target): string | undefined {
  if (fetches.some((declared) => reaches(declared, target))) return undefined;
  return `${name} did not declare that it fetches ${target.kind} ${keyOf(target)}. Allow it in the controller's \`fetches\`.`;
}
