import type { FieldRules } from "../../core/writes/built-in-fields.js";
import type { Applied } from "../../protocol/applied.js";
import { keyOf, objectId } from "../../protocol/key.js";
import type { Target } from "../../protocol/write.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf, jsonEqual } from "../../sdk/merge-patch.js";
import { timestamp, type KubeObject, type ObjectMeta } from "../../sdk/object.js";
import {
  appliedIn,
  ownersAfterUpdate,
  ownersFrom,
  sameOwners,
  serverSideApply,
  type FieldOwners,
} from "./field-owners.js";
import { fieldRulesOf } from "./field-rules.js";
import { isServerDefault } from "./server-defaults.js";

/** An object as a test writes it: what the API server would assign can be left out. */
export interface TestObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: Partial<ObjectMeta>;
}

export const refOf = ({ apiVersion, kind, name, namespace, cluster }: Target): TestObject => ({
  apiVersion,
  kind,
  metadata: { name, namespace, ...(cluster !== undefined && { cluster }) },
});

export interface ObjectStoreOptions {
  /** The kinds whose scope and status subresource are known. */
  readonly kinds: readonly Kind[];
  readonly nowMs: () => number;
  /** Sets its UIDs apart from those of other stores. */
  readonly serial?: number;
  /** On a delete, the object is in its last state. */
  readonly onChange: (type: "create" | "update" | "delete", object: KubeObject) => void;
}

/** A manager's name for an update, or the owners that an apply has worked out. */
type Writer = string | FieldOwners;

/** The field manager of a test's own edits. */
const TEST = "test";

const asJson = <T>(value: T): T => JSON.parse(JSON.stringify(value)) as T;
const isEmpty = (value: unknown): boolean => typeof value === "object" && Object.keys(value ?? {}).length === 0;

/** Objects in memory, with the API server's rules for versions, generations, field managers, finalizers and deletion. */
export class ObjectStore {
  readonly #objects = new Map<string, KubeObject>();
  readonly #owners = new WeakMap<KubeObject, FieldOwners>();
  /** An adopted object has only this. */
  readonly #applied = new WeakMap<KubeObject, Applied>();
  readonly #rules = new Map<string, FieldRules>();
  #version = 0;
  #created = 0;
  /** Only the controllers' entries are known, so a value that is no default counts as someone else's. */
  #hasAdopted = false;

  constructor(private readonly options: ObjectStoreOptions) {}

  /** The latest resourceVersion. */
  get version(): number {
    return this.#version;
  }

  /** Uses up a version that no stored object has, as a deletion does. */
  nextVersion(): number {
    return ++this.#version;
  }

  all(): KubeObject[] {
    return [...this.#objects.values()];
  }

  get(ref: TestObject): KubeObject | undefined {
    return this.#objects.get(this.idOf(ref));
  }

  idOf(ref: TestObject): string {
    if (typeof ref?.apiVersion !== "string" || typeof ref.kind !== "string" || !ref.metadata?.name) {
      throw new TypeError("An object needs apiVersion, kind and metadata.name.");
    }
    const { name, cluster } = ref.metadata;
    return objectId(ref, keyOf({ name, namespace: this.#namespaceOf(ref), cluster }));
  }

  hasStatusSubresource(ref: TestObject): boolean {
    return this.#kindOf(ref)?.statusSubresource ?? true;
  }

  /** Whether the two differ outside their metadata, and outside a status that has a subresource. */
  changesGeneration(before: KubeObject, after: TestObject): boolean {
    const ignored = this.hasStatusSubresource(before) ? { metadata: null, status: null } : { metadata: null };
    return !jsonEqual({ ...before, ...ignored }, { ...after, ...ignored });
  }

  appliedTo(object: KubeObject): Applied {
    const applied = this.#applied.get(object) ?? appliedIn(this.#owners.get(object) ?? new Map());
    this.#applied.set(object, applied);
    return applied;
  }

  #nextUid(): string {
    const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, "0");
    return `${hex(++this.#created, 8)}-0000-4000-8000-${hex(this.options.serial ?? 0, 12)}`;
  }

  /** Takes in an object of a real cluster as it is, and tells nobody. */
  adopt(object: KubeObject, applied: Applied | undefined): void {
    this.#version = Math.max(this.#version, Number(object.metadata.resourceVersion) || 0);
    this.#objects.set(this.idOf(object), object);
    this.#applied.set(object, applied ?? {});
    this.#hasAdopted = true;
  }

  /** Puts an earlier state of an object back, or a corrected one with the same controllers' entries, and tells nobody. */
  reset(ref: TestObject, state: KubeObject | undefined, correcting?: KubeObject): void {
    if (state) this.#objects.set(this.idOf(ref), state);
    else this.#objects.delete(this.idOf(ref));
    if (state && correcting) this.#applied.set(state, this.appliedTo(correcting));
  }

  /** As through the API, where a status that has a subresource is dropped. */
  create(given: TestObject, manager: string): KubeObject {
    return this.put(this.#withStatusOf(given, undefined), manager);
  }

  /** As through the API: a write to the status subresource changes only the status, and any other everything else. */
  update(before: KubeObject, edited: TestObject, subresource: string | undefined, manager: string): KubeObject {
    const statusOnly = subresource === "status" && this.hasStatusSubresource(before);
    return this.edit(
      before,
      statusOnly ? this.#withStatusOf(before, edited) : this.#withStatusOf(edited, before),
      manager,
    );
  }

  /** A forced server-side apply. It leaves alone a status that has a subresource. */
  apply(given: TestObject, manager: string): KubeObject {
    const before = this.get(given);
    const draft = asJson(this.hasStatusSubresource(given) ? { ...given, status: undefined } : given);
    const { object, owners } = serverSideApply(
      this.#ownersOf(before),
      manager,
      before ?? {},
      draft,
      this.#rulesOf(given),
      this.#hasAdopted ? (name, value) => !isServerDefault(given, name, value) : undefined,
    );
    return before ? this.edit(before, object as TestObject, owners) : this.put(object as TestObject, owners);
  }

  /** Stores the object as it is given, and fills in only the metadata that it lacks. */
  put(given: TestObject, by: Writer = TEST): KubeObject {
    const before = this.get(given);
    const kept = (given.metadata.uid ?? before?.metadata.uid) === before?.metadata.uid ? before : undefined;
    if (before && !kept) this.remove(before);
    const version = given.metadata.resourceVersion;
    this.#version = Math.max(this.#version + 1, Number(version) || 0);
    const metadata = {
      uid: kept?.metadata.uid ?? this.#nextUid(),
      creationTimestamp: kept?.metadata.creationTimestamp ?? this.#timestamp(),
      generation: kept ? (kept.metadata.generation ?? 0) + Number(this.changesGeneration(kept, given)) : 1,
      resourceVersion: String(this.#version),
      ...asJson(given.metadata),
      namespace: this.#namespaceOf(given),
    };
    const after = asJson({ ...given, metadata }) as KubeObject;
    this.#objects.set(this.idOf(after), after);
    this.#owners.set(
      after,
      typeof by === "string"
        ? ownersAfterUpdate(this.#ownersOf(kept), by, kept ?? {}, after, this.#rulesOf(after))
        : by,
    );
    this.options.onChange(kept ? "update" : "create", after);
    return after;
  }

  /** Stores an edit. One that changes nothing is no event, and one that ends a deletion removes the object. */
  edit(before: KubeObject, edited: TestObject, by: Writer = TEST): KubeObject {
    const { name, namespace, uid, creationTimestamp, deletionTimestamp, generation, resourceVersion } = before.metadata;
    const given = Object.entries(edited.metadata ?? {}).filter(([, value]) => !isEmpty(value));
    const fixed = { name, namespace, uid, creationTimestamp, deletionTimestamp, generation, resourceVersion };
    const { cluster } = before.metadata;
    const metadata: ObjectMeta = { ...Object.fromEntries(given), ...fixed, ...(cluster !== undefined && { cluster }) };
    const after = { ...edited, apiVersion: before.apiVersion, kind: before.kind, metadata };
    if (jsonEqual(before, after) && (typeof by === "string" || sameOwners(by, this.#ownersOf(before)))) return before;
    if (deletionTimestamp === undefined || metadata.finalizers) {
      return this.put({ ...after, metadata: { ...metadata, generation: undefined, resourceVersion: undefined } }, by);
    }
    this.remove(before);
    return after;
  }

  /** Removes the object, or marks it while it has finalizers. Returns what is left of it. */
  delete(object: KubeObject): KubeObject | undefined {
    const { resourceVersion, generation = 0, ...metadata } = object.metadata;
    if (!metadata.finalizers?.length) return void this.remove(object);
    if (metadata.deletionTimestamp !== undefined) return object;
    const marked = { ...metadata, generation: generation + 1, deletionTimestamp: this.#timestamp() };
    return this.put({ ...object, metadata: marked });
  }

  remove(object: KubeObject): void {
    this.#objects.delete(this.idOf(object));
    this.options.onChange("delete", object);
  }

  #withStatusOf(object: TestObject, other: TestObject | undefined): TestObject {
    return this.hasStatusSubresource(object) ? Object.assign({}, object, { status: fieldOf(other, "status") }) : object;
  }

  #ownersOf(object: KubeObject | undefined): FieldOwners {
    return (object && (this.#owners.get(object) ?? ownersFrom(this.appliedTo(object)))) ?? new Map();
  }

  #rulesOf(ref: TestObject): FieldRules {
    const id = objectId(ref, "");
    const rules =
      this.#rules.get(id) ?? fieldRulesOf(this.#kindOf(ref) ?? { apiVersion: ref.apiVersion, kind: ref.kind });
    this.#rules.set(id, rules);
    return rules;
  }

  #kindOf(ref: TestObject): Kind | undefined {
    return this.options.kinds.find(({ apiVersion, kind }) => apiVersion === ref.apiVersion && kind === ref.kind);
  }

  #namespaceOf(ref: TestObject): string | undefined {
    const kind = this.#kindOf(ref);
    if (!kind) return ref.metadata.namespace;
    return kind.namespaced ? (ref.metadata.namespace ?? "default") : undefined;
  }

  #timestamp(): string {
    return timestamp(new Date(this.options.nowMs()));
  }
}
