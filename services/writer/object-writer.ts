import type { Call, Cluster } from "../../libs/cluster/cluster.js";
import { ApiError, hasStatus, UnreachableError } from "../../libs/cluster/errors.js";
import { takeApplied } from "../../libs/cluster/managed-fields.js";
import { writableKind, type Plan } from "../../libs/core/controller/plan.js";
import { contains, isApplied } from "../../libs/core/writes/applied.js";
import type { Body } from "../../libs/core/writes/draft.js";
import { predictPatch, sameObject } from "../../libs/core/writes/patches.js";
import type { Clock } from "../../libs/platform/clock.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { appliedBy, MANAGER_PREFIX, type Applied } from "../../libs/protocol/applied.js";
import { compiled } from "../../libs/protocol/compiled.js";
import { objectSchema } from "../../libs/protocol/format.js";
import type { ObservedState, Result, WriteResult } from "../../libs/protocol/result.js";
import { describeWrite, targetId, type Target } from "../../libs/protocol/write.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import { ignoredIn } from "./ignored-status.js";
import type { Remotes } from "./remotes.js";
import { callFor, isEmptyPatch, type Guard, type ObjectWrite } from "./requests.js";

export interface WriteAccess {
  readonly client: Cluster;
  /** For a target in another cluster than `client`'s. */
  readonly remotes?: Pick<Remotes, "clientFor">;
  readonly plan: Plan;
  readonly clock: Clock;
  /** Aborts when this writer may no longer answer. */
  readonly signal: AbortSignal;
  /** Throws if no write may start any more. */
  readonly beforeSend: () => void;
}

/** `repeat`: an earlier try had already done it, and the object may have been changed by others since. */
export type Written = WriteResult & { readonly repeat?: true };

const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [50, 1000];
const UNAVAILABLE_RETRIES = 3;
const UNGUARDED_RETRIES = 10;

/** The access to the target's own cluster. */
export async function accessTo(access: WriteAccess, target: Target): Promise<WriteAccess> {
  if (target.cluster === undefined) return access;
  if (!access.remotes) throw new Error(`This writer cannot reach the cluster "${target.cluster}".`);
  return { ...access, client: await access.remotes.clientFor(target) };
}

/** Tries until the server answers. Giving up earlier would leave it unknown whether a create happened. */
async function untilAnswered<T>({ client, clock, signal }: WriteAccess, call: Call, onRetry?: () => void): Promise<T> {
  for (let attempt = 0; ; attempt++) {
    try {
      return await client.call<T>(call);
    } catch (error) {
      if (!(error instanceof UnreachableError || (hasStatus(error, 502, 503, 504) && attempt < UNAVAILABLE_RETRIES)))
        throw error;
      onRetry?.();
      await clock.pause(Math.min(FIRST_RETRY_MS * 2 ** attempt, LONGEST_RETRY_MS), signal);
      signal.throwIfAborted();
    }
  }
}

interface Found {
  readonly object: KubeObject;
  readonly applied?: Applied;
}

const foundAs = (object: KubeObject): Found => ({ object, applied: takeApplied(object) });

/**
 * The object as it is now: `null` if there is none, `undefined` if the server will not say. With `insist`, any refusal
 * but a lack of rights throws.
 */
export async function current(access: WriteAccess, target: Target, insist = false): Promise<Found | null | undefined> {
  try {
    return foundAs(await untilAnswered<KubeObject>(access, { verb: "get", resource: target }));
  } catch (error) {
    if (hasStatus(error, 404)) return null;
    if (insist ? hasStatus(error, 403) : error instanceof ApiError) return undefined;
    throw error;
  }
}

function observedStateOf(
  write: ObjectWrite,
  uid: string | undefined,
  found: Found | null | undefined,
): ObservedState | undefined {
  const id = targetId(write.target);
  if (found) return { id, ...found };
  return found === null && uid !== undefined ? { id, goneUid: uid } : undefined;
}

/** What a refusal says besides its message. */
export function refusalIn(error: unknown): Pick<WriteResult, "reason" | "code"> {
  return error instanceof ApiError ? { reason: error.reason || undefined, code: error.status } : {};
}

/** Answers a `ctx.fetch`. */
export async function fetchObject(
  access: WriteAccess,
  target: Target,
): Promise<Pick<Result, "status" | "message" | "fetched">> {
  try {
    const there = await accessTo(access, target);
    return { status: "applied", fetched: foundAs(await untilAnswered(there, { verb: "get", resource: target })) };
  } catch (error) {
    if (hasStatus(error, 404)) return { status: "applied", fetched: {} };
    access.signal.throwIfAborted();
    return { status: "failed", message: messageOf(error), fetched: refusalIn(error) };
  }
}

/** For a write that is not carried out now, though an earlier try may have been: what the next run must see. */
export async function observe(access: WriteAccess, write: ObjectWrite): Promise<ObservedState | undefined> {
  return observedStateOf(write, "uid" in write ? write.uid : undefined, await current(access, write.target));
}

/** The server answers a deletion, and the removal of a last finalizer, with a Status or the object's last state. */
function stateInResponse(write: ObjectWrite, guard: Guard, response: unknown): ObservedState | undefined {
  const object = compiled(objectSchema).safeParse(response).data;
  if (object?.kind !== write.target.kind)
    return write.verb === "delete" ? observedStateOf(write, guard.uid, null) : undefined;
  const { deletionTimestamp, deletionGracePeriodSeconds, finalizers, uid } = object.metadata;
  const gone =
    deletionTimestamp === undefined ? write.verb === "delete" : deletionGracePeriodSeconds === 0 && !finalizers?.length;
  return observedStateOf(write, uid, gone && object.kind !== "Namespace" ? null : foundAs(object));
}

/**
 * Whether the object shows that an earlier try of this write succeeded. If that is uncertain the answer is false: the
 * write then counts as a conflict, and the key runs again.
 */
function alreadyDone(plan: Plan, write: ObjectWrite, guard: Guard, { object, applied }: Found): boolean {
  const kind = writableKind(plan, write.target);
  if (!kind || (guard.uid !== undefined && guard.uid !== object.metadata.uid)) return false;
  switch (write.verb) {
    case "delete":
      return object.metadata.deletionTimestamp !== undefined;
    case "create":
      return contains({ ...object, status: null }, { ...write.body, status: null });
    case "apply": {
      const entry = appliedBy(plan.name, applied);
      return isApplied(kind, write.body as Body, object, entry && { ...entry, othersSince: true });
    }
    case "patch": {
      const after = predictPatch(kind, object, write);
      return after !== undefined && !isEmptyPatch(write) && sameObject(after, object);
    }
  }
}

/**
 * Turns the API server's refusal into a result, reading the object if needed. The HTTP status alone does not tell a
 * conflict from a failure: a wrong UID is a 422, and a missing namespace a 404.
 */
async function explainRefusal(
  access: WriteAccess,
  write: ObjectWrite,
  guard: Guard,
  error: ApiError,
  mayBeRepeat: boolean,
): Promise<Written> {
  const { message } = error;
  if (![404, 409, 422].includes(error.status) && error.status < 500 && !mayBeRepeat)
    return { status: "failed", message, ...refusalIn(error) };
  const found = await current(access, write.target);
  const [object, saw] = [found && found.object, observedStateOf(write, guard.uid, found)];
  const replaced = guard.uid !== undefined && object !== undefined && object?.metadata.uid !== guard.uid;
  // The refusal stays in the result, so that history does not take another's deletion for this one.
  if (write.verb === "delete" && (replaced || error.status === 404))
    return { status: "applied", saw, ...(!mayBeRepeat && refusalIn(error)) };
  if (mayBeRepeat && found && alreadyDone(access.plan, write, guard, found))
    return { status: "applied", saw, repeat: true };
  const changed =
    object && guard.resourceVersion !== undefined && object.metadata.resourceVersion !== guard.resourceVersion;
  if (error.status === 409 || replaced || (changed && error.status === 422)) {
    return {
      status: "conflict",
      ...refusalIn(error),
      saw,
      message: `Conflict on "${describeWrite(write)}": the object ${replaced ? "is gone" : guard.uid ? "has changed" : "already exists"}.`,
    };
  }
  const hint =
    error.status === 404 && object && write.verb === "patch"
      ? ` Enable the ${write.subresource} subresource in the CRD, or set statusSubresource: false on the kind.`
      : "";
  return { status: "failed", saw, message: message + hint, ...refusalIn(error) };
}

/** Carries out one write. It throws only what `beforeSend` or the signal throws. */
export async function writeObject(
  access: WriteAccess,
  write: ObjectWrite,
  guard: Guard,
  redelivered: boolean,
): Promise<Written> {
  // The status subresource of a custom resource ignores a wrong UID. So the object is read first to check its UID, and
  // the patch is guarded by the resourceVersion that was read.
  const pin =
    write.verb === "patch" &&
    write.subresource !== undefined &&
    write.type !== "json" &&
    !isEmptyPatch(write) &&
    guard.uid !== undefined &&
    guard.resourceVersion === undefined;
  let mayBeRepeat = redelivered;
  for (let attempt = 0; ; attempt++) {
    const pinned = pin ? await current(access, write.target) : undefined;
    if (pinned !== undefined && pinned?.object.metadata.uid !== guard.uid) {
      return {
        status: "conflict",
        saw: observedStateOf(write, guard.uid, pinned),
        message: `Conflict on "${describeWrite(write)}": the object is gone.`,
      };
    }
    const call = callFor(
      write,
      pinned ? { ...guard, resourceVersion: pinned.object.metadata.resourceVersion } : guard,
      MANAGER_PREFIX + access.plan.name,
    );
    const warnings: string[] = [];
    try {
      const response = await untilAnswered(
        access,
        { ...call, beforeSend: access.beforeSend, onWarning: (text) => warnings.push(text) },
        () => (mayBeRepeat = true),
      );
      const written: Written = { status: "applied", saw: stateInResponse(write, guard, response) };
      warnings.push(...ignoredIn(access.plan, write, written));
      return warnings.length > 0 ? { ...written, warnings } : written;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (!(pinned && error.status === 409 && attempt < UNGUARDED_RETRIES))
        return explainRefusal(access, write, guard, error, mayBeRepeat);
    }
  }
}
