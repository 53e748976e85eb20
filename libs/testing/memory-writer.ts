import { RepeatedItemError } from "../cluster/memory/field-tree.js";
import { refOf, type ObjectStore, type TestObject } from "../cluster/memory/object-store.js";
import type { Plan } from "../core/controller/plan.js";
import { Answers, isDown, notReady, type Answered } from "../core/writes/answers.js";
import { isBuiltIn } from "../core/writes/built-in-fields.js";
import { repairOfHidden } from "../core/writes/children.js";
import { afterPatch, type Patch } from "../core/writes/patches.js";
import { MANAGER_PREFIX } from "../protocol/applied.js";
import type { Result, WriteResult } from "../protocol/result.js";
import { describeWrite, targetId, type Target, type Write } from "../protocol/write.js";
import type { KubeObject } from "../sdk/object.js";
import { showWrite, type Fault, type TestWrite, type WriteFault } from "./records.js";

type Change = Exclude<Write, { verb: "event" }>;

/** The body, in the target's cluster. */
export function draftOf({ body, target: { cluster } }: Extract<Write, { verb: "create" | "apply" }>): TestObject {
  const draft = body as unknown as TestObject;
  return cluster === undefined ? draft : { ...draft, metadata: { ...draft.metadata, cluster } };
}

/** The object after the patch, or why there is none. */
function patched(current: KubeObject, write: Patch): KubeObject | string {
  if ((write.subresource ?? "status") !== "status") return "the test kit has no subresource but status";
  const type = write.type === "strategic" && !isBuiltIn(current) ? "merge" : write.type;
  const problem = type === "json" ? "the JSON patch does not apply" : "the test kit cannot make this strategic merge";
  return afterPatch(current, { ...write, type }) ?? problem;
}

/** Applies a run's writes to an `ObjectStore` as the writer would: in order, guarded, up to the first failure. */
export class MemoryWriter {
  readonly #faults: { readonly fault: WriteFault; left: number }[] = [];
  readonly #fetchFaults: { readonly fault: Fault; left: number }[] = [];

  constructor(
    private readonly cluster: ObjectStore,
    private readonly plan: Plan,
  ) {}

  inject(fault: WriteFault): void {
    this.#faults.push({ fault, left: fault.times ?? 1 });
  }

  injectIntoFetch(fault: Fault): void {
    this.#fetchFaults.push({ fault, left: fault.times ?? 1 });
  }

  /** `find` gives the object in the version that the target names. */
  fetch(
    target: Target,
    find: (ref: TestObject) => KubeObject | undefined,
  ): Pick<Result, "status" | "message" | "fetched"> {
    const { kind, name } = target;
    if (isDown(target)) return { status: "failed", message: notReady(target).message, fetched: {} };
    const entry = this.#fetchFaults.find(({ left }) => left > 0);
    if (entry) {
      entry.left--;
      const { message = `get ${kind} ${name}: the test made this fetch fail.`, reason, code } = entry.fault;
      return { status: "failed", message, fetched: { reason, code } };
    }
    const object = find(refOf(target));
    return { status: "applied", fetched: object && { object, applied: this.cluster.appliedTo(object) } };
  }

  send(writes: readonly Write[], settle: boolean): Answered {
    // A write that follows another to the same object is guarded by the version that the other one made.
    const versions = new Map<string, string>();
    const answers = new Answers(writes, settle);
    for (const [, write] of answers.pending()) {
      const id = targetId(write.target);
      const result: WriteResult =
        (isDown(write.target) ? notReady(write.target) : this.#injected(write)) ??
        (write.verb === "event" ? { status: "applied" } : this.#apply(write, versions.get(id)));
      if (result.status === "applied" && result.saw && "object" in result.saw)
        versions.set(id, result.saw.object.metadata.resourceVersion);
      answers.add(result);
    }
    return answers.result;
  }

  #injected(write: Write): WriteResult | undefined {
    if (this.#faults.length === 0) return undefined;
    const shown: TestWrite = showWrite(write, { status: "skipped" });
    const entry = this.#faults.find(
      ({ fault, left }) => left > 0 && (fault.when ? fault.when(shown) : write.verb !== "event"),
    );
    if (!entry) return undefined;
    entry.left--;
    const { conflict, reason, code, message = `${describeWrite(write)}: the test made this write fail.` } = entry.fault;
    return { status: conflict ? "conflict" : "failed", message, reason, code };
  }

  #apply(write: Change, ownVersion: string | undefined): WriteResult {
    const [id, ref] = [targetId(write.target), refOf(write.target)];
    const current = this.cluster.get(ref);
    const uid = write.verb === "create" ? undefined : write.uid;
    const saw = (): WriteResult["saw"] => {
      const [object, goneUid] = [this.cluster.get(ref), current?.metadata.uid ?? uid];
      return object
        ? { id, object, applied: this.cluster.appliedTo(object) }
        : goneUid === undefined
          ? undefined
          : { id, goneUid };
    };
    const conflict = (why: string): WriteResult => ({
      status: "conflict",
      message: `${describeWrite(write)}: ${why}.`,
      saw: saw(),
    });
    const failure = (message: string): WriteResult => ({ status: "failed", message });
    const store = (stored: KubeObject | undefined): WriteResult => {
      const problem = this.#store(write, stored);
      return problem ? failure(`${describeWrite(write)}: ${problem}.`) : { status: "applied", saw: saw() };
    };

    if (!current || (uid !== undefined && uid !== current.metadata.uid)) {
      if (write.verb === "delete") return { status: "applied", saw: saw() };
      if (write.verb === "patch" || uid !== undefined) return conflict("the object is gone");
      return store(undefined);
    }
    if (write.verb === "create" || (write.verb === "apply" && write.absent && ownVersion === undefined)) {
      const repair = repairOfHidden(this.plan, write, { object: current, applied: this.cluster.appliedTo(current) });
      if (typeof repair === "string") return failure(repair);
      const repaired = repair && this.#apply(repair, undefined);
      return repaired && write.verb === "apply" ? repaired : conflict("the object already exists");
    }
    if (write.resourceVersion && (ownVersion ?? write.resourceVersion) !== current.metadata.resourceVersion) {
      return conflict("the object has changed since it was read");
    }
    return store(current);
  }

  /** Carries out a write whose guards hold. Returns why it cannot, if it cannot. */
  #store(write: Change, current: KubeObject | undefined): string | undefined {
    const { cluster } = this;
    const manager = MANAGER_PREFIX + this.plan.name;
    switch (write.verb) {
      case "create":
        return void cluster.create(draftOf(write), manager);
      case "apply":
        try {
          return void cluster.apply(draftOf(write), manager);
        } catch (error) {
          if (error instanceof RepeatedItemError) return error.message;
          throw error;
        }
      case "patch": {
        if (!current) return undefined;
        const edited = patched(current, write);
        if (typeof edited === "string") return edited;
        return void cluster.update(current, edited, write.subresource, manager);
      }
      case "delete":
        return void (current && cluster.delete(current));
    }
  }
}
