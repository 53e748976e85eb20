// Where it cannot be predicted whether a write changes anything, it is sent, and the answer is remembered as a
// receipt: "this write, on an object in this state, is needless".
import { appliedBy, type Applied, type AppliedFields } from "../../protocol/applied.js";
import type { Result } from "../../protocol/result.js";
import { targetId, type Write } from "../../protocol/write.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { writableKind, type Plan } from "../controller/plan.js";
import { isPartial } from "../view/partial.js";
import { needsSecondApply } from "./applied.js";
import { isBuiltIn } from "./built-in-fields.js";
import { digestOf } from "./digest.js";
import type { Body } from "./draft.js";

type Change = Extract<Write, { verb: "apply" | "patch" }>;

const MOST_RECEIPTS = 100_000;

/**
 * One controller's receipts on one worker. The least recently used are dropped, since a missing receipt only means that
 * a needless write is sent again.
 */
export class ReceiptStore {
  #recent = new Set<string>();
  #older = new Set<string>();

  add(receipt: string): void {
    if (this.#recent.add(receipt).size >= MOST_RECEIPTS / 2) [this.#older, this.#recent] = [this.#recent, new Set()];
  }

  has(receipt: string): boolean {
    if (this.#older.has(receipt)) this.add(receipt);
    return this.#recent.has(receipt) || this.#older.has(receipt);
  }
}

/** The values of `stored` under the names that `body` has. */
function picked(stored: unknown, body: unknown): unknown {
  if (!isJsonObject(body) || !isJsonObject(stored)) return stored;
  return Object.fromEntries(Object.entries(body).map(([name, value]) => [name, picked(fieldOf(stored, name), value)]));
}

/** The paths that a body writes to. A JSON patch also depends on those that it tests or copies. */
function pathsIn(body: Change["body"]): string[][] {
  if (!Array.isArray(body)) return Object.keys(body).map((name) => [name]);
  return body.flatMap(({ path, from = path }) => [path, from]).map((pointer) => String(pointer).split("/").slice(1));
}

/** What a write's effect depends on. Other people's labels and annotations are left out, and so is an untouched status. */
function stateFor({ body }: Change, object: KubeObject): unknown {
  const { metadata, status, ...rest } = object as KubeObject & { status?: unknown };
  const paths = pathsIn(body);
  const touched = paths.map(([name = ""]) => name);
  return [
    metadata.uid,
    Array.isArray(body)
      ? paths.map(([name, field]) => name === "metadata" && (field ? fieldOf(metadata, field) : metadata))
      : touched.includes("metadata") && picked(metadata, body.metadata),
    touched.includes("status") && status,
    touched.some((name) => name !== "status") && rest,
    touched.includes("") && object,
  ];
}

/**
 * A digest of the write and of the state that its effect depends on. For an apply that includes our `managedFields`
 * entry; without the entry, the receipt holds only for this exact resourceVersion.
 */
function receiptFor(write: Change, object: KubeObject, entry: AppliedFields | undefined): string {
  if (write.verb === "patch") return digestOf([write.type, write.subresource, write.body, stateFor(write, object)]);
  const { uid, resourceVersion } = object.metadata;
  return digestOf([write.body, entry ? [stateFor(write, object), entry.fields] : [uid, resourceVersion]]);
}

/**
 * Whether a write left the object's content alone. The resourceVersion is ignored, since a change of field ownership
 * alone raises it. So is the generation of a built-in kind, which some raise whenever they are sent an empty list. In
 * other kinds, a new generation can be the only sign that the server acted on the write.
 */
function isUnchanged(before: KubeObject, after: KubeObject): boolean {
  const { resourceVersion, generation } = before.metadata;
  const metadata = { ...after.metadata, resourceVersion, ...(isBuiltIn(after) && generation && { generation }) };
  return resourceVersion === after.metadata.resourceVersion || jsonEqual(before, { ...after, metadata });
}

export interface ReceiptsOptions {
  readonly plan: Plan;
  /** Absent in a replay. */
  readonly store?: ReceiptStore;
  /** In a replay: the recorded run's `needless`. */
  readonly recorded?: readonly string[];
  readonly appliedTo: (object: KubeObject) => Applied | undefined;
}

/** Drops those of a run's writes that have a receipt, and takes receipts from the answers to the others. */
export class Receipts {
  /** The digests of the writes that were dropped, for the record. */
  readonly needless: string[] = [];
  readonly #bases = new WeakMap<Write, KubeObject | "forced">();
  /** Each object, as the last answer gave it. */
  readonly #answers = new Map<string, KubeObject>();

  constructor(private readonly options: ReceiptsOptions) {}

  /** `base` is the stored object that the write was made for, if the run has read it. */
  note(write: Write, base: KubeObject | "forced" | undefined): void {
    if (base) this.#bases.set(write, base);
  }

  /** The writes that have to be sent. Once one is sent to an object, so are all later ones to that object. */
  screen(writes: readonly Write[]): Write[] {
    const written = new Set<string>();
    return writes.filter((write) => {
      if (write.verb === "event") return true;
      const id = targetId(write.target);
      if (written.has(id) || write.verb === "create" || write.verb === "delete" || !this.#isNeedless(write, id))
        return written.add(id);
      this.needless.push(digestOf(write));
      return false;
    });
  }

  /** `writes` are what `screen` gave. */
  learn(writes: readonly Write[], result: Pick<Result, "writes">): void {
    const { store, plan } = this.options;
    for (const [index, write] of writes.entries()) {
      const { status, saw } = result.writes[index] ?? {};
      if (!store || !saw || !("object" in saw)) continue;
      const [base, { object }] = [this.#bases.get(write), saw];
      const before = this.#answers.get(saw.id) ?? (base === "forced" ? undefined : base);
      this.#answers.set(saw.id, object);
      if (status !== "applied") continue;
      if (write.verb === "apply") {
        const [kind, entry] = [writableKind(plan, write.target), appliedBy(plan.name, saw.applied)];
        const written = before?.metadata.resourceVersion !== object.metadata.resourceVersion;
        if (written && kind && entry && needsSecondApply(kind, write.body as Body, object, entry)) continue;
        store.add(receiptFor(write, object, undefined));
        if (entry) store.add(receiptFor(write, object, entry));
      } else if (write.verb === "patch") {
        // The server may act on a patch without storing it, so a patch earns a receipt only if it left the object
        // unchanged. A merge into the status is the exception: it is only stored, so repeating it changes nothing.
        const settled = write.subresource === "status" && write.type !== "json";
        if (settled || (before && isUnchanged(before, object))) store.add(receiptFor(write, object, undefined));
      }
    }
  }

  #isNeedless(write: Change, id: string): boolean {
    const { plan, store, recorded, appliedTo } = this.options;
    const base = this.#bases.get(write);
    if (base === "forced") return false;
    if (!store) return recorded?.includes(digestOf(write)) ?? false;
    if (!base || (this.#answers.get(id) ?? base).metadata.resourceVersion !== base.metadata.resourceVersion)
      return false;
    // Metadata shows that the rest is unchanged only by its version, which the receipt of a patch leaves out.
    if (isPartial(base)) return write.verb === "apply" && store.has(receiptFor(write, base, undefined));
    return store.has(receiptFor(write, base, appliedBy(plan.name, appliedTo(base))));
  }
}
