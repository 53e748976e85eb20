import jsonPatch, { type Operation } from "fast-json-patch";
import type { TestObject } from "../cluster/memory/object-store.js";
import { fromSettings } from "../core/controller/placement.js";
import { sameKind, type Plan } from "../core/controller/plan.js";
import { admit } from "../core/run/admission.js";
import type { Log } from "../sdk/context.js";
import { versionOf } from "../sdk/kind-details.js";
import { groupOf } from "../sdk/kind.js";
import type { JsonPatchOperation } from "../sdk/object.js";
import { matchesLabels } from "../sdk/selector.js";
import type { AdmissionOperation, Webhook } from "../sdk/webhook.js";
import type { KitVersions } from "./versions.js";

export interface AdmitOptions {
  /** Default: `UPDATE` if `old` or `subresource` is given, else `CREATE`. */
  readonly operation?: AdmissionOperation;
  readonly subresource?: string;
  readonly old?: TestObject;
  readonly user?: { readonly username: string; readonly groups?: readonly string[] };
  readonly dryRun?: boolean;
}

export interface TestAdmission<T = TestObject> {
  /** The names of the webhooks whose rules and selector matched, in the order called. */
  readonly called: readonly string[];
  readonly allowed: boolean;
  readonly code?: number;
  readonly message?: string;
  readonly patch: readonly JsonPatchOperation[];
  /** With the patch applied. */
  readonly object: T;
}

/** The bodies of subresources that are not of their parent's kind, and do not name it. */
const OTHER_BODIES = ["Scale", "Eviction", "Binding", "TokenRequest"];

/** Calls the webhooks that the API server would: the mutating ones in turn, then the validating ones. */
export async function callWebhooks<T extends TestObject>(
  plan: Plan,
  versions: KitVersions,
  log: Log,
  given: T,
  { subresource, old, user, dryRun, operation = old || subresource ? "UPDATE" : "CREATE" }: AdmitOptions,
): Promise<TestAdmission<T>> {
  let object = structuredClone(given);
  const [called, patch]: [string[], JsonPatchOperation[]] = [[], []];
  const matches = ({ kind, rules, labels, matchPolicy }: Webhook): boolean =>
    (sameKind(kind, object) ||
      (matchPolicy !== "Exact" && versions.converts(object, kind)) ||
      (subresource !== undefined && OTHER_BODIES.includes(object.kind))) &&
    rules.some((rule) => rule.subresource === subresource && rule.operations.includes(operation)) &&
    [object, old].some((one) => one && matchesLabels(fromSettings(labels, plan.settings) ?? "", one.metadata.labels));

  const isValidating = (webhook: Webhook): number => Number(webhook.type === "validating");
  for (const webhook of (plan.definition.webhooks ?? []).toSorted((a, b) => isValidating(a) - isValidating(b))) {
    if (!matches(webhook)) continue;
    called.push(webhook.name);
    // The API server converts an object to the version that the webhook names, and the answer back.
    const [sent, oldObject] = [object, old].map((one) => one && versions.as(webhook.kind.apiVersion, one)) as [T, T?];
    const kind = { group: groupOf(sent.apiVersion), version: versionOf(sent.apiVersion), kind: sent.kind };
    const objects = structuredClone(operation === "DELETE" ? { oldObject: sent } : { object: sent, oldObject });
    const request = { kind, operation, subResource: subresource, userInfo: user, dryRun, ...objects };
    const { patch: operations = [], ...verdict } = await admit(plan, webhook, request, log);
    if (!verdict.allowed) return { ...verdict, called, patch, object };
    if (operations.length === 0) continue;
    const patched = jsonPatch.applyPatch(sent, structuredClone(operations) as Operation[], true).newDocument;
    const before = object;
    object = versions.as(given.apiVersion, patched);
    patch.push(...(object === patched ? operations : (jsonPatch.compare(before, object) as JsonPatchOperation[])));
  }
  return { called, allowed: true, patch, object };
}
