import type { Context } from "../../sdk/context.js";
import { groupOf } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Plan } from "../controller/plan.js";
import { InvalidObjectError } from "../view/typed.js";

/** Leaves room in a run's error message for the advice. */
const LONGEST_PROBLEMS = 3000;

function adviceFor({ definition, primary: { kind } }: Plan, { metadata }: KubeObject): string {
  const finalizer = definition.finalizer?.name;
  const at = finalizer === undefined ? -1 : (metadata.finalizers?.indexOf(finalizer) ?? -1);
  if (at < 0 || metadata.deletionTimestamp === undefined)
    return "It is not reconciled, and its status is out of date, until it is corrected.";
  const resource = [kind.plural, groupOf(kind.apiVersion)].filter(Boolean).join(".");
  const path = `/metadata/finalizers/${at}`;
  const patch = JSON.stringify([
    { op: "test", path, value: finalizer },
    { op: "remove", path },
  ]);
  const words = [
    "kubectl",
    "patch",
    resource,
    metadata.name,
    ...(metadata.namespace ? ["-n", metadata.namespace] : []),
  ];
  const command = [...words, "--type=json", "-p", patch]
    .map((word) => (/^[\w.=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
  return `Its deletion waits on the finalizer ${finalizer}. Correct the object, or free it without its cleanup: ${command}`;
}

/** Tells the object's users, with a Warning Event, why nothing happens to it. Returns the error that ends the run. */
export function reportInvalid(plan: Plan, ctx: Context, object: KubeObject, error: InvalidObjectError): Error {
  const message = `${error.message.slice(0, LONGEST_PROBLEMS).replace(/\.$/, "")}. ${adviceFor(plan, object)}`;
  if (plan.eventSource !== undefined) ctx.event(object, { type: "Warning", reason: "InvalidObject", message });
  return new InvalidObjectError(message);
}
