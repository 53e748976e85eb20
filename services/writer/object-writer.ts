import { afterPatch, hasApplied, sameObject } from "../../libs/engine/unchanged.js";
import type { Call, KubeClient } from "../../libs/kube/client.js";
import { ApiError, hasStatus, UnreachableError } from "../../libs/kube/errors.js";
import { takeManager } from "../../libs/kube/managed-fields.js";
import { objectSchema } from "../../libs/protocol/format.js";
import type { Sighting, WriteResult } from "../../libs/protocol/result.js";
import { describeWrite, targetId } from "../../libs/protocol/write.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import { pause } from "../../libs/service/pause.js";
import { callFor, isEmptyPatch, type Guard, type ObjectWrite } from "./requests.js";

export interface WriteAccess {
  readonly client: KubeClient;
  readonly fieldManager: string;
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

/** Tries until the server answers. Giving up earlier would leave it unknown whether a create happened. */
async function untilAnswered<T>({ client, signal }: WriteAccess, call: Call, onRetry?: () => void): Promise<T> {
  for (let attempt = 0; ; attempt++) {
    try {
      return await client.call<T>(call);
    } catch (error) {
      if (!(error instanceof UnreachableError || (hasStatus(error, 502, 503, 504) && attempt < UNAVAILABLE_RETRIES)))
        throw error;
      onRetry?.();
      await pause(Math.min(FIRST_RETRY_MS * 2 ** attempt, LONGEST_RETRY_MS), signal);
      signal.throwIfAborted();
    }
  }
}

/** The object as it is now: `null` if there is none, `undefined` if the server will not say. */
async function current(access: WriteAccess, { target }: ObjectWrite): Promise<KubeObject | null | undefined> {
  try {
    const object = await untilAnswered<KubeObject>(access, { verb: "get", resource: target });
    takeManager(object);
    return object;
  } catch (error) {
    if (error instanceof ApiError) return error.status === 404 ? null : undefined;
    throw error;
  }
}

function sightingOf(
  write: ObjectWrite,
  uid: string | undefined,
  object: KubeObject | null | undefined,
): Sighting | undefined {
  const id = targetId(write.target);
  if (object) return { id, object };
  return object === null && uid !== undefined ? { id, goneUid: uid } : undefined;
}

/** For a write that is not carried out now, though an earlier try may have been: what the next run must see. */
export async function observe(access: WriteAccess, write: ObjectWrite): Promise<Sighting | undefined> {
  return sightingOf(write, "uid" in write ? write.uid : undefined, await current(access, write));
}

/** The server answers a deletion, and the removal of a last finalizer, with a Status or the object's last state. */
function sightingInResponse(write: ObjectWrite, guard: Guard, response: unknown): Sighting | undefined {
  const object = objectSchema.safeParse(response).data;
  if (object?.kind !== write.target.kind)
    return write.verb === "delete" ? sightingOf(write, guard.uid, null) : undefined;
  takeManager(object);
  const { deletionTimestamp, deletionGracePeriodSeconds, finalizers, uid } = object.metadata;
  const gone =
    deletionTimestamp === undefined ? write.verb === "delete" : deletionGracePeriodSeconds === 0 && !finalizers?.length;
  return sightingOf(write, uid, gone && object.kind !== "Namespace" ? null : object);
}

function alreadyDone(write: ObjectWrite, guard: Guard, object: KubeObject): boolean {
  if (guard.uid !== undefined && guard.uid !== object.metadata.uid) return false;
  if (write.verb === "delete") return object.metadata.deletionTimestamp !== undefined;
  if (write.verb !== "patch") return hasApplied(object, { ...write.body, status: null });
  const after = afterPatch(object, write);
  return after !== undefined && !isEmptyPatch(write) && sameObject(after, object);
}

/** The status alone does not tell a conflict from a fault: a wrong UID is a 422, and a missing namespace a 404. */
async function explainRefusal(
  access: WriteAccess,
  write: ObjectWrite,
  guard: Guard,
  error: ApiError,
  mayBeRepeat: boolean,
): Promise<Written> {
  const { message } = error;
  if (![404, 409, 422].includes(error.status) && error.status < 500 && !mayBeRepeat)
    return { status: "failed", message };
  const object = await current(access, write);
  const saw = sightingOf(write, guard.uid, object);
  const replaced = guard.uid !== undefined && object !== undefined && object?.metadata.uid !== guard.uid;
  if (write.verb === "delete" && (replaced || error.status === 404)) return { status: "applied", saw };
  if (mayBeRepeat && object && alreadyDone(write, guard, object)) return { status: "applied", saw, repeat: true };
  const changed =
    object && guard.resourceVersion !== undefined && object.metadata.resourceVersion !== guard.resourceVersion;
  if (error.status === 409 || replaced || (changed && error.status === 422)) {
    return {
      status: "conflict",
      saw,
      message: `Conflict on "${describeWrite(write)}": the object ${replaced ? "is gone" : guard.uid ? "has changed" : "already exists"}.`,
    };
  }
  const hint =
    error.status === 404 && object && write.verb === "patch"
      ? ` Enable the ${write.subresource} subresource in the CRD, or set statusSubresource: false on the kind.`
      : "";
  return { status: "failed", saw, message: message + hint };
}

/** Carries out one write. It throws only what `beforeSend` or the signal throws. */
export async function writeObject(
  access: WriteAccess,
  write: ObjectWrite,
  guard: Guard,
  redelivered: boolean,
): Promise<Written> {
  // The status subresource of a custom resource ignores a wrong UID, so the UID is checked here and held by a version.
  const pin =
    write.verb === "patch" &&
    write.subresource !== undefined &&
    write.type !== "json" &&
    !isEmptyPatch(write) &&
    guard.uid !== undefined &&
    guard.resourceVersion === undefined;
  let mayBeRepeat = redelivered;
  for (let attempt = 0; ; attempt++) {
    const pinned = pin ? await current(access, write) : undefined;
    if (pinned !== undefined && pinned?.metadata.uid !== guard.uid) {
      return {
        status: "conflict",
        saw: sightingOf(write, guard.uid, pinned),
        message: `Conflict on "${describeWrite(write)}": the object is gone.`,
      };
    }
    const call = callFor(
      write,
      pinned ? { ...guard, resourceVersion: pinned.metadata.resourceVersion } : guard,
      access.fieldManager,
    );
    try {
      const response = await untilAnswered(
        access,
        { ...call, beforeSend: access.beforeSend },
        () => (mayBeRepeat = true),
      );
      return { status: "applied", saw: sightingInResponse(write, guard, response) };
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (!(pinned && error.status === 409 && attempt < UNGUARDED_RETRIES))
        return explainRefusal(access, write, guard, error, mayBeRepeat);
    }
  }
}
