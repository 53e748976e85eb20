import { sameKind, type Plan } from "../../libs/core/controller/plan.js";
import { metadataOf } from "../../libs/core/view/partial.js";
import { refusalOf } from "../../libs/core/writes/permissions.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { Decision } from "../../libs/protocol/decision.js";
import type { Result, WriteResult } from "../../libs/protocol/result.js";
import { isSecret } from "../../libs/protocol/source.js";
import { targetId, type Write } from "../../libs/protocol/write.js";
import { fieldOf } from "../../libs/sdk/merge-patch.js";
import { ChildWriter } from "./child-writer.js";
import { EventRecorder } from "./events.js";
import { observe, refusalIn, type WriteAccess } from "./object-writer.js";
import type { Guard, ObjectWrite } from "./requests.js";

/** `beforeSend` throws this once the deciding worker no longer holds the partition. */
export class FencedError extends Error {
  override readonly name = "FencedError";
}

/**
 * Refuses a create whose body names another object than its target. Other writes need no check, since their URL holds
 * the target's name.
 */
function mismatchOf(write: Write): string | undefined {
  if (write.verb !== "create") return undefined;
  return fieldOf(write.body.metadata, "name") === write.target.name
    ? undefined
    : "The create's body does not match its target.";
}

/**
 * The Secret that a write has met, and not stored, may be anyone's. Its values stay off the bus unless the controller
 * watches whole Secrets. The type is kept, since a field selector can name it.
 */
function withoutUnaskedValues({ inputs }: Plan, write: Write, result: WriteResult): WriteResult {
  const { status, saw } = result;
  if (!saw || !("object" in saw) || !isSecret(saw.object)) return result;
  if (status === "applied" && write.verb !== "delete") return result;
  if (inputs.some(({ kind, source }) => sameKind(kind, saw.object) && !source.metadataOnly)) return result;
  const object = { ...metadataOf(saw.object), type: fieldOf(saw.object, "type") };
  return { ...result, saw: { ...saw, object } };
}

const versionOf = (write: Write): string | undefined =>
  "resourceVersion" in write ? write.resourceVersion : undefined;

/** Gives each write its guard. Later writes to an object follow the version that the earlier ones made. */
class Guards {
  readonly #written = new Map<string, Guard>();

  constructor(private readonly writes: readonly Write[]) {}

  of(write: ObjectWrite): Guard {
    if (write.verb === "create") return {};
    const id = targetId(write.target);
    const own = this.#written.get(id);
    if (own)
      return versionOf(write) !== undefined || (write.verb === "apply" && write.absent) ? own : { uid: write.uid };
    // An unguarded first write borrows the guard of a later write to the same object. The later write is guarded by the
    // version that this one makes, so it would otherwise miss changes by others that the run never read.
    const resourceVersion =
      versionOf(write) ??
      this.writes.map((other) => (targetId(other.target) === id ? versionOf(other) : undefined)).find(Boolean);
    return { uid: write.uid, resourceVersion };
  }

  follow({ status, saw }: WriteResult): void {
    if (status === "applied" && saw && "object" in saw)
      this.#written.set(saw.id, { uid: saw.object.metadata.uid, resourceVersion: saw.object.metadata.resourceVersion });
  }
}

/**
 * Applies a decision's writes in order: up to the first failure, unless it settles. `redelivered`: another writer may
 * have begun. `refuse` says why this writer may not make a write.
 */
export async function applyDecision(
  access: WriteAccess,
  decision: Decision,
  redelivered: boolean,
  refuse = (write: Write) => refusalOf(access.plan, write),
): Promise<Result> {
  const { plan, client } = access;
  const { run, part, key, ownEventsOnly, settle } = decision;
  const objects = new ChildWriter(plan, { ownEventsOnly, redelivered });
  const events = new EventRecorder(client, access.clock, plan.eventSource ?? plan.name);
  const eventPlans = new Map(decision.events?.map((one) => [one.index, one]));
  const guards = new Guards(decision.writes);
  const writes: WriteResult[] = [];
  let ending: Pick<Result, "status" | "message"> = { status: "applied" };

  for (const [index, write] of decision.writes.entries()) {
    const refusal = refuse(write) ?? mismatchOf(write);
    let result: WriteResult = { status: "skipped" };
    let sent = false;
    if (ending.status === "applied") {
      const beforeSend = (): void => {
        access.beforeSend();
        sent = true;
      };
      try {
        if (refusal) result = { status: "failed", message: `Refused: ${refusal}` };
        else if (write.verb === "event") result = await events.record(write, eventPlans.get(index), beforeSend);
        else {
          const { repeat, ...written } = await objects.write({ ...access, beforeSend }, write, guards.of(write));
          if (!repeat || write.verb === "create") guards.follow(written);
          result = written;
        }
      } catch (error) {
        access.signal.throwIfAborted();
        if (error instanceof FencedError) ending = { status: "fenced", message: error.message };
        else result = { status: "failed", message: messageOf(error), ...refusalIn(error) };
      }
      if (!settle && write.verb !== "event" && (result.status === "failed" || result.status === "conflict"))
        ending = { status: result.status, message: result.message };
    }
    if (result.status === "skipped" && (redelivered || sent) && write.verb !== "event" && !refusal)
      result = { ...result, saw: await observe(access, write) };
    writes.push(withoutUnaskedValues(plan, write, result));
  }
  return { run, part, key, ...ending, writes };
}
