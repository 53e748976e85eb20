import { writableKind, type Plan } from "../../libs/core/controller/plan.js";
import { contains } from "../../libs/core/writes/applied.js";
import { afterPatch, fieldsIn, isEmpty } from "../../libs/core/writes/patches.js";
import type { WriteResult } from "../../libs/protocol/result.js";
import { fieldOf, jsonEqual } from "../../libs/sdk/merge-patch.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import type { ObjectWrite } from "./requests.js";

/** Whether the stored object lacks what the write asked for in this top-level field. */
function lacks(object: KubeObject, write: Exclude<ObjectWrite, { verb: "delete" }>, field: string): boolean {
  const stored = fieldOf(object, field);
  if (write.verb === "patch") return !jsonEqual(fieldOf(afterPatch(object, write), field), stored);
  const wanted = fieldOf(write.body, field);
  return wanted !== null && !isEmpty(wanted) && !contains(stored, wanted);
}

/**
 * Warnings for fields that the API server silently dropped: a status that was not sent to its subresource, or other
 * fields that were.
 */
export function ignoredIn(plan: Plan, write: ObjectWrite, { status, saw }: WriteResult): string[] {
  if (write.verb === "delete" || status !== "applied" || !saw || !("object" in saw)) return [];
  const fields = [...new Set(fieldsIn(write.body))];
  const subresource = write.verb === "patch" ? write.subresource : undefined;
  if (subresource === "status") {
    return fields
      .filter((field) => field !== "status" && lacks(saw.object, write, field))
      .map((field) => `The API server ignored ${field} in a patch of the status. Write it with a patch of its own.`);
  }
  const separate = writableKind(plan, write.target)?.statusSubresource;
  return !subresource && separate && fields.includes("status") && lacks(saw.object, write, "status")
    ? ['The API server ignored the status. Write it with ctx.patch and { subresource: "status" }.']
    : [];
}
