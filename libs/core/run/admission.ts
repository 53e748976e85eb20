import jsonPatch from "fast-json-patch";
import type { Log } from "../../sdk/context.js";
import { versionOf } from "../../sdk/kind-details.js";
import { groupOf } from "../../sdk/kind.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";
import type { JsonPatchOperation, KubeObject } from "../../sdk/object.js";
import type { AdmissionOperation, Webhook } from "../../sdk/webhook.js";
import { describeError } from "../controller/errors.js";
import type { Plan } from "../controller/plan.js";
import { freeze, InvalidObjectError, typed } from "../view/typed.js";
import { inexactIn, lossInJson } from "../writes/values.js";
import { redactFor } from "./redact.js";

/** The parts of an AdmissionReview's `request` that a webhook needs. */
export interface AdmissionRequest {
  readonly kind?: { readonly group?: string; readonly version?: string; readonly kind?: string } | null;
  readonly resource?: { readonly group?: string; readonly resource?: string } | null;
  readonly operation?: string;
  readonly subResource?: string;
  readonly object?: unknown;
  readonly oldObject?: unknown;
  readonly userInfo?: { readonly username?: string; readonly groups?: readonly string[] | null } | null;
  readonly dryRun?: boolean | null;
}

export interface AdmissionVerdict {
  readonly allowed: boolean;
  readonly code?: number;
  readonly message?: string;
  /** Against the request's object as it was sent. Absent if nothing changes. */
  readonly patch?: JsonPatchOperation[];
}

const OPERATIONS: readonly unknown[] = ["CREATE", "UPDATE", "DELETE"];
const refused = (code: number, message: string): AdmissionVerdict => ({ allowed: false, code, message });

/** Some subresources have a body of another kind than their parent's: `scale` a Scale, and `eviction` an Eviction. */
function hasOtherBody({ kind, rules }: Webhook, request: AdmissionRequest): boolean {
  const { subResource, resource } = request;
  if (!subResource || !request.kind?.kind || request.kind.kind === kind.kind) return false;
  const isParent =
    !resource || (resource.resource === kind.plural && (resource.group ?? "") === groupOf(kind.apiVersion));
  return isParent && rules.some(({ subresource }) => subresource === subResource || subresource === "*");
}

/** The object as the webhook's kind types it, or why it cannot be. A body of another kind is passed on as it is. */
function decode({ kind }: Webhook, raw: unknown, otherBody: boolean): KubeObject | string {
  if (!isJsonObject(raw) || !isJsonObject(raw.metadata)) return `The request holds no ${kind.kind} with metadata.`;
  if (otherBody) return freeze(raw as unknown as KubeObject);
  if (raw.kind !== kind.kind || raw.apiVersion !== kind.apiVersion) {
    return `The object is not a ${kind.kind} of ${kind.apiVersion}.`;
  }
  const object = typed(kind, raw as unknown as KubeObject);
  return object instanceof InvalidObjectError ? object.message : object;
}

/** For each edited item, the index of the item that it was made from; -1 for a new one. */
function origins(seen: readonly unknown[], edited: readonly unknown[]): number[] {
  const found = edited.map(() => -1);
  const taken = new Set<number>();
  const nameOf = (item: unknown): unknown => fieldOf(item, "name");
  const rules: ((from: number, to: number) => boolean)[] = [
    (from, to) => seen[from] === edited[to],
    (from, to) => jsonEqual(seen[from], edited[to]),
    (from, to) => nameOf(seen[from]) !== undefined && nameOf(seen[from]) === nameOf(edited[to]),
    (from, to) => from === to && seen.length === edited.length,
  ];
  for (const rule of rules) {
    for (const to of found.keys()) {
      if (found[to] === -1) found[to] = seen.findIndex((_, from) => !taken.has(from) && rule(from, to));
      taken.add(found[to] ?? -1);
    }
  }
  return found;
}

/** Carries the edits from `seen` to `edited` over to `raw`, so what a schema dropped or defaulted stays as sent. */
function carryOver(raw: unknown, seen: unknown, edited: unknown): unknown {
  if (raw === seen) return edited;
  if (jsonEqual(seen, edited)) return raw;
  if (Array.isArray(raw) && Array.isArray(seen) && Array.isArray(edited) && raw.length === seen.length) {
    return origins(seen, edited).map((from, to) =>
      from < 0 ? edited[to] : carryOver(raw[from], seen[from], edited[to]),
    );
  }
  if (!isJsonObject(raw) || !isJsonObject(seen) || !isJsonObject(edited)) return edited;
  const names = new Set([raw, seen, edited].flatMap((one) => Object.keys(one)));
  return Object.fromEntries(
    [...names].map((name) => [name, carryOver(fieldOf(raw, name), fieldOf(seen, name), fieldOf(edited, name))]),
  );
}

function verdictOf(webhook: Webhook, request: AdmissionRequest, seen: KubeObject, answer: unknown): AdmissionVerdict {
  if (answer === undefined || answer === null) return { allowed: true };
  const [message, code] = [fieldOf(answer, "refused"), fieldOf(answer, "code")];
  if (!isJsonObject(fieldOf(answer, "metadata"))) {
    if (typeof message === "string") return refused(typeof code === "number" ? code : 403, message);
    throw new TypeError("admit must return a changed copy of the object, refuse(...), or nothing.");
  }
  if (jsonEqual(seen, answer)) return { allowed: true };
  if (webhook.type === "validating") throw new TypeError('A validating webhook cannot mutate. Use type "mutating".');
  if (request.operation === "DELETE") throw new TypeError("An object cannot be mutated while it is deleted.");
  const edited = carryOver(request.object, seen, answer);
  const patch = jsonPatch.compare(
    request.object as object,
    JSON.parse(JSON.stringify(edited)) as object,
  ) as JsonPatchOperation[];
  // What the patch leaves alone stays as it was sent, however large its numbers are.
  const changes = Object.fromEntries(patch.map((step) => [step.path, fieldOf(step, "value")]));
  const problem = lossInJson(edited) ?? inexactIn(changes, request.object);
  if (problem) throw new TypeError(`The change cannot be stored exactly: ${problem}`);
  return patch.length > 0 ? { allowed: true, patch } : { allowed: true };
}

/** Answers one admission request. It never rejects: a bad request gets code 400, and a webhook that throws 500. */
export async function admit(
  plan: Plan,
  webhook: Webhook,
  request: AdmissionRequest,
  log: Log,
): Promise<AdmissionVerdict> {
  try {
    const { apiVersion, kind } = webhook.kind;
    const { group = "", version, kind: given } = request.kind ?? {};
    const otherBody = hasOtherBody(webhook, request);
    if (!otherBody && (given !== kind || group !== groupOf(apiVersion) || version !== versionOf(apiVersion))) {
      const got = `${given ?? "no kind"} of ${group && `${group}/`}${version ?? "no version"}`;
      return refused(400, `${webhook.name} admits ${kind} of ${apiVersion}, and got ${got}.`);
    }
    if (!OPERATIONS.includes(request.operation)) {
      return refused(400, `${webhook.name} admits ${OPERATIONS.join(", ")}, and got ${String(request.operation)}.`);
    }
    const object = decode(webhook, request.operation === "DELETE" ? request.oldObject : request.object, otherBody);
    if (typeof object === "string") return refused(400, object);
    // A stored object that fails its schema must not block the update that repairs it.
    const old = request.oldObject ? decode(webhook, request.oldObject, otherBody) : undefined;
    if (typeof old === "string") log.warn(`ctx.old is left out: ${old}`);

    const answer: unknown = await webhook.admit(object, {
      operation: request.operation as AdmissionOperation,
      subresource: request.subResource || undefined,
      old: typeof old === "string" ? undefined : old,
      user: { username: request.userInfo?.username ?? "", groups: request.userInfo?.groups ?? [] },
      dryRun: request.dryRun ?? false,
      settings: plan.settings,
      log,
    });
    return verdictOf(webhook, request, object, answer);
  } catch (error) {
    const told = describeError(error);
    const masked = redactFor([request.object, request.oldObject], told);
    const message = `${webhook.name} failed: ${masked}`;
    log.error(masked === told ? { err: error } : {}, message);
    return refused(500, message);
  }
}
