import { afterPatch } from "../engine/unchanged.js";
import type { Result, WriteResult } from "../protocol/result.js";
import { describeWrite, targetId, type Write } from "../protocol/write.js";
import { applyMergePatch, fieldOf, isJsonObject, mergePatchBetween } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import type { MemoryCluster, TestObject } from "./memory-cluster.js";
import { showWrite, type TestWrite, type WriteFault } from "./records.js";

type Change = Exclude<Write, { verb: "event" }>;

/** Only the removals in a merge patch. */
function removalsIn(patch: Readonly<Record<string, unknown>>): object {
  const removals = Object.entries(patch).flatMap(([name, value]): [string, unknown][] =>
    value === null ? [[name, null]] : isJsonObject(value) ? [[name, removalsIn(value)]] : [],
  );
  return Object.fromEntries(removals);
}

/** Applies a run's writes to a `MemoryCluster` as the writer would: in order, guarded, up to the first failure. */
export class MemoryWriter {
  readonly #faults: { readonly fault: WriteFault; left: number }[] = [];
  /** What was last applied to each object, by UID. */
  readonly #applied = new Map<string, object>();

  constructor(private readonly cluster: MemoryCluster) {}

  inject(fault: WriteFault): void {
    this.#faults.push({ fault, left: fault.times ?? 1 });
  }

  send(writes: readonly Write[]): Pick<Result, "status" | "message" | "writes"> {
    // A write that follows another to the same object is guarded by the version that the other one made.
    const versions = new Map<string, string>();
    let stop: { status: "conflict" | "failed"; message?: string } | undefined;
    const results = writes.map((write): WriteResult => {
      if (stop) return { status: "skipped" };
      if (write.verb === "event") return this.#injected(write) ?? { status: "applied" };
      const id = targetId(write.target);
      const result = this.#injected(write) ?? this.#apply(write, versions.get(id));
      if (result.status === "conflict" || result.status === "failed") stop = { ...result, status: result.status };
      if (result.saw && "object" in result.saw) versions.set(id, result.saw.object.metadata.resourceVersion);
      return result;
    });
    return { status: stop?.status ?? "applied", message: stop?.message, writes: results };
  }

  #injected(write: Write): WriteResult | undefined {
    const shown: TestWrite = showWrite(write, { status: "skipped" });
    const entry = this.#faults.find(
      ({ fault, left }) => left > 0 && (fault.when ? fault.when(shown) : write.verb !== "event"),
    );
    if (!entry) return undefined;
    entry.left--;
    const { conflict, message = `${describeWrite(write)}: the test made this write fail.` } = entry.fault;
    return { status: conflict ? "conflict" : "failed", message };
  }

  #apply(write: Change, ownVersion: string | undefined): WriteResult {
    const { apiVersion, kind, name, namespace } = write.target;
    const id = targetId(write.target);
    const ref = { apiVersion, kind, metadata: { name, namespace } };
    const current = this.cluster.get(ref);
    const uid = write.verb === "create" ? undefined : write.uid;
    const saw = (): WriteResult["saw"] => {
      const [object, goneUid] = [this.cluster.get(ref), current?.metadata.uid ?? uid];
      return object ? { id, object } : goneUid === undefined ? undefined : { id, goneUid };
    };
    const conflict = (why: string): WriteResult => ({
      status: "conflict",
      message: `${describeWrite(write)}: ${why}.`,
      saw: saw(),
    });

    if (!current || (uid !== undefined && uid !== current.metadata.uid)) {
      if (write.verb === "delete") return { status: "applied", saw: saw() };
      if (write.verb === "patch" || uid !== undefined) return conflict("the object is gone");
      const created = this.cluster.put(this.#scoped(undefined, write.body as unknown as TestObject, undefined));
      if (write.verb === "apply") this.#applied.set(created.metadata.uid, write.body);
      return { status: "applied", saw: saw() };
    }
    if (write.verb === "create" || (write.verb === "apply" && write.absent && ownVersion === undefined)) {
      return conflict("the object already exists");
    }
    if (write.resourceVersion && (ownVersion ?? write.resourceVersion) !== current.metadata.resourceVersion) {
      return conflict("the object has changed since it was read");
    }
    if (write.verb === "delete") this.cluster.delete(current);
    else {
      const edited = this.#edited(current, write);
      if (typeof edited === "string") return { status: "failed", message: `${describeWrite(write)}: ${edited}.` };
      this.cluster.edit(current, this.#scoped(current, edited, write.verb === "patch" ? write.subresource : undefined));
    }
    return { status: "applied", saw: saw() };
  }

  /** The object after the write, or why there is none. */
  #edited(current: KubeObject, write: Extract<Write, { verb: "apply" | "patch" }>): KubeObject | string {
    if (write.verb === "apply") {
      const dropped = removalsIn(mergePatchBetween(this.#applied.get(current.metadata.uid) ?? {}, write.body));
      this.#applied.set(current.metadata.uid, write.body);
      return applyMergePatch(applyMergePatch(current, dropped), write.body) as KubeObject;
    }
    if ((write.subresource ?? "status") !== "status") return "the test kit has no subresource but status";
    const type = write.type === "strategic" ? "merge" : write.type;
    return afterPatch(current, { ...write, type }) ?? "the JSON patch does not apply";
  }

  /** A write to the status subresource changes only the status, and any other write everything else. */
  #scoped(current: KubeObject | undefined, edited: TestObject, subresource: string | undefined): TestObject {
    if (!this.cluster.hasStatusSubresource(edited)) return edited;
    const [rest, withStatus] = subresource === "status" && current ? [current, edited] : [edited, current];
    return Object.assign({}, rest, { status: fieldOf(withStatus, "status") });
  }
}
