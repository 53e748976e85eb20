import { familiesOf } from "../../libs/core/controller/family.js";
import { sameKind, type Plan } from "../../libs/core/controller/plan.js";
import { metadataOf } from "../../libs/core/view/partial.js";
import { endingOf, isGate, stopAfter, type Stop } from "../../libs/core/writes/answers.js";
import { refusalOf } from "../../libs/core/writes/permissions.js";
import { messageOf } from "../../libs/platform/error-message.js";
import type { Decision } from "../../libs/protocol/decision.js";
import type { Result, WriteResult } from "../../libs/protocol/result.js";
import { isSecret } from "../../libs/protocol/source.js";
import { targetId, type Target, type Write } from "../../libs/protocol/write.js";
import { fieldOf } from "../../libs/sdk/merge-patch.js";
import { ChildWriter } from "./child-writer.js";
import { EventRecorder } from "./events.js";
import { accessTo, current, observe, refusalIn, type WriteAccess } from "./object-writer.js";
import { ClusterDownError } from "./remote-cluster.js";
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
function withoutUnaskedValues({ inputs, families }: Plan, write: Write, result: WriteResult): WriteResult {
  const { status, saw } = result;
  if (!saw || !("object" in saw) || !isSecret(saw.object)) return result;
  if (status === "applied" && write.verb !== "delete") return result;
  const readers = [...inputs.filter(({ kind }) => sameKind(kind, saw.object)), ...familiesOf(families, saw.object)];
  if (readers.some(({ source, remote }) => !source.metadataOnly && remote === saw.remote)) return result;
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

/** What the writes of one decision share, whichever clusters they go to. */
interface Shared {
  readonly decision: Decision;
  readonly redelivered: boolean;
  readonly refuse: (write: Write) => string | undefined;
  readonly guards: Guards;
  /** By the write's place. */
  readonly results: WriteResult[];
  readonly checked: string[];
  /** By the place of each gate: whether it was applied. */
  readonly gates: ReadonlyMap<number, Promise<boolean>>;
}

const mayCreate = (write: Write): boolean => write.verb === "create" || (write.verb === "apply" && !write.uid);

/** One decision's writes to one cluster, in order. */
class Lane {
  ending: Stop | undefined;
  #isOver = false;
  #access: WriteAccess | undefined;
  #events: EventRecorder | undefined;
  #hasChecked = false;
  readonly #objects: ChildWriter;

  constructor(
    private readonly home: WriteAccess,
    private readonly shared: Shared,
  ) {
    const { decision, redelivered } = shared;
    this.#objects = new ChildWriter(home.plan, { ownEventsOnly: decision.ownEventsOnly, redelivered });
  }

  async carryOut(index: number, write: Write): Promise<void> {
    const { decision, redelivered, refuse, gates, results } = this.shared;
    const { target } = write;
    for (const [at, applied] of gates) if (at < index && !(await applied)) this.#isOver = true;
    const refusal = refuse(write) ?? mismatchOf(write);
    let [result, sent]: [WriteResult, boolean] = [{ status: "skipped" }, false];
    const beforeSend = (): void => {
      this.home.beforeSend();
      sent = true;
    };
    if (!this.#isOver) {
      try {
        result = refusal
          ? { status: "failed", message: `Refused: ${refusal}` }
          : await this.#send(index, write, beforeSend);
      } catch (error) {
        this.home.signal.throwIfAborted();
        if (error instanceof FencedError) this.ending = { status: "fenced", message: error.message };
        else result = { status: "failed", message: messageOf(error), ...refusalIn(error) };
      }
      this.ending ??= stopAfter(write, result, decision.settle === true);
      this.#isOver ||= this.ending !== undefined;
    }
    const mayHaveHappened = (redelivered || sent) && write.verb !== "event" && !refusal;
    if (mayHaveHappened && result.status === "skipped") result = { ...result, saw: await this.#observe(write) };
    if (target.cluster !== undefined) {
      const { remote, incarnation } = target;
      if (result.saw) result = { ...result, saw: { remote, incarnation, ...result.saw } };
      else if (mayHaveHappened && mayCreate(write) && result.code === undefined) result = { ...result, doubt: target };
    }
    results[index] = withoutUnaskedValues(this.home.plan, write, result);
  }

  async #send(index: number, write: Write, beforeSend: () => void): Promise<WriteResult> {
    const { decision, guards } = this.shared;
    const access = await this.#accessFor(write.target);
    if (write.verb === "event") {
      const { client, clock, plan } = access;
      this.#events ??= new EventRecorder(client, clock, plan.eventSource ?? plan.name);
      return this.#events.record(
        write,
        decision.events?.find((one) => one.index === index),
        beforeSend,
      );
    }
    const unseen = decision.doubts && !this.#hasChecked && (await this.#findUnseen(write.target));
    if (unseen) return unseen;
    const { repeat, ...written } = await this.#objects.write({ ...access, beforeSend }, write, guards.of(write));
    if (!repeat || write.verb === "create") guards.follow(written);
    return written;
  }

  /** A run of an async controller can see a cluster fail, or be replaced, between two of its writes. */
  async #accessFor(target: Target): Promise<WriteAccess> {
    return target.cluster === undefined ? this.home : (this.#access = await accessTo(this.home, target));
  }

  /** If an earlier create that got no answer has happened, the run has decided without knowing of it. */
  async #findUnseen({ cluster }: Target): Promise<WriteResult | undefined> {
    const { decision, refuse, checked } = this.shared;
    for (const target of decision.doubts ?? []) {
      const hasLane = decision.writes.some((write) => write.target.cluster === target.cluster);
      if (hasLane && target.cluster !== cluster) continue;
      const isAllowed = (["create", "apply"] as const).some((verb) => !refuse({ verb, target, body: {} }));
      const found = isAllowed && (await current(await accessTo(this.home, target), target));
      checked.push(targetId(target));
      if (!found) continue;
      this.#isOver = true;
      const message = `Conflict: an earlier run made ${target.kind} ${target.name}, and got no answer.`;
      const { remote, incarnation } = target;
      return { status: "conflict", message, saw: { id: targetId(target), remote, incarnation, ...found } };
    }
    this.#hasChecked = true;
    return undefined;
  }

  async #observe(write: ObjectWrite): Promise<WriteResult["saw"]> {
    try {
      return await observe(this.#access ?? (await this.#accessFor(write.target)), write);
    } catch (error) {
      if (error instanceof ClusterDownError) return undefined;
      throw error;
    }
  }
}

/**
 * Applies a decision's writes: those to one cluster in order, up to the first failure unless it settles, and the
 * clusters side by side. `redelivered`: another writer may have begun. `refuse` says why this writer may not make a write.
 */
export async function applyDecision(
  access: WriteAccess,
  decision: Decision,
  redelivered: boolean,
  refuse = (write: Write) => refusalOf(access.plan, write),
): Promise<Result> {
  const { run, part, key, writes } = decision;
  const gates = new Map<number, Promise<boolean>>();
  const shared: Shared = { decision, redelivered, refuse, guards: new Guards(writes), results: [], checked: [], gates };
  const lanes = new Map<string | undefined, { readonly lane: Lane; last?: Promise<void> }>();
  for (const [index, write] of writes.entries()) {
    const { lane, last } = lanes.get(write.target.cluster) ?? { lane: new Lane(access, shared) };
    const done = last ? last.then(() => lane.carryOut(index, write)) : lane.carryOut(index, write);
    lanes.set(write.target.cluster, { lane, last: done });
    const isApplied = (): boolean => shared.results[index]?.status === "applied";
    if (isGate(write)) gates.set(index, done.then(isApplied, isApplied));
  }
  // It is given up only once nothing of it is under way.
  for (const end of await Promise.allSettled([...lanes.values()].map(({ last }) => last)))
    if (end.status === "rejected") throw end.reason;
  const { results, checked } = shared;
  const ending = endingOf([...lanes.values()].flatMap(({ lane }) => lane.ending ?? []));
  return { run, part, key, ...ending, writes: results, ...(checked.length > 0 && { checked }) };
}
