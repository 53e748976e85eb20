// `escalate` and `bind`: the rights with which a controller gives away more than it holds.
import { z } from "zod";
import { DefinitionError } from "../../sdk/errors.js";
import type { BindableRoles, WriteVerb } from "../../sdk/input.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import { explainIssues } from "./issues.js";

export const RBAC_GROUP = "rbac.authorization.k8s.io";

export interface RoleRights {
  readonly escalate?: boolean;
  readonly bind?: BindableRoles;
}

const NAMES = "must be a list of names, or true for all";
const name = z
  .string()
  .regex(/^(?!\*$)[^/%]+$/, "must be a role's name. For all roles, give true in place of the list");
const names = z.union([z.literal(true), z.array(name)], NAMES).optional();
const SHAPE = 'must name the roles, as in { clusterRoles: ["view"] } or { roles: true }';
const bindSchema = z.object({
  bind: z
    .custom((value) => typeof value === "object" && value !== null && Object.keys(value).length > 0, SHAPE)
    .pipe(z.strictObject({ roles: names, clusterRoles: names }))
    .optional(),
});

/** Throws `DefinitionError` for a right that would have no effect. */
export function checkRoleRights(kind: Kind, verbs: readonly WriteVerb[], { escalate, bind }: RoleRights): void {
  if (!escalate && bind === undefined) return;
  const refuse = (problem: string): never => {
    throw new DefinitionError(`The entry for ${kind.kind} in \`writes\`: ${problem}`);
  };
  const is = (...kinds: string[]): boolean => groupOf(kind.apiVersion) === RBAC_GROUP && kinds.includes(kind.kind);
  if (escalate && !is("Role", "ClusterRole"))
    refuse("`escalate` is for Role and ClusterRole. Remove it; a binding takes `bind`.");
  if (bind !== undefined && !is("RoleBinding", "ClusterRoleBinding"))
    refuse("`bind` is for RoleBinding and ClusterRoleBinding. Move it to the entry of the binding.");
  const { error } = bindSchema.safeParse({ bind });
  if (error) refuse(explainIssues(error, bindSchema).join("; "));
  if (bind?.roles !== undefined && is("ClusterRoleBinding"))
    refuse("it can refer only to a ClusterRole. Use `bind.clusterRoles`.");
  if (!verbs.includes("create") && !verbs.includes("patch"))
    refuse(`\`${escalate ? "escalate" : "bind"}\` needs "create" or "patch" among the \`verbs\`.`);
}
