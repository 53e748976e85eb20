import type { ObjectStore } from "../../cluster/memory/object-store.js";
import type { KubeObject } from "../../sdk/object.js";
import { idOf } from "./known-cluster.js";

interface Step {
  readonly before: KubeObject;
  readonly after: KubeObject | undefined;
}

const isNamespace = ({ apiVersion, kind }: KubeObject): boolean => apiVersion === "v1" && kind === "Namespace";

/** The garbage collector, for the objects on record. */
export class Dependents {
  /** By an owner's UID, then by ID. It is built at the first deletion, and may list too many. */
  #byOwner: Map<string, Map<string, KubeObject>> | undefined;
  readonly #gone = new Set<string>();

  constructor(private readonly store: ObjectStore) {}

  /** Carries out what follows from one step of an object. */
  after(before: KubeObject | undefined, after: KubeObject | undefined, orphans = false): Step[] {
    if (after && this.#byOwner) this.#index(after);
    if (!before || (after && !orphans)) return [];
    const { uid, name, cluster } = before.metadata;
    if (!orphans) this.#gone.add(uid);
    if (!this.#byOwner) {
      this.#byOwner = new Map();
      for (const object of this.store.all()) this.#index(object);
    }
    const isInside = ({ metadata }: KubeObject): boolean => metadata.namespace === name && metadata.cluster === cluster;
    const contents = isNamespace(before) ? this.store.all().filter(isInside) : [];
    return [
      ...contents.flatMap((object) => this.#take(object, (one) => this.store.delete(one))),
      ...[...(this.#byOwner.get(uid)?.values() ?? [])].flatMap((object) =>
        this.#take(object, (one) => this.#withoutOwner(one, uid, orphans)),
      ),
    ];
  }

  #take(ref: KubeObject, change: (object: KubeObject) => KubeObject | undefined): Step[] {
    const before = this.store.get(ref);
    const after = before && change(before);
    return before && after !== before ? [{ before, after }, ...this.after(before, after)] : [];
  }

  #withoutOwner(object: KubeObject, uid: string, orphans: boolean): KubeObject | undefined {
    const { ownerReferences: all = [] } = object.metadata;
    if (all.every((one) => one.uid !== uid)) return object;
    const ownerReferences = all.filter((one) => one.uid !== uid && !this.#gone.has(one.uid));
    if (ownerReferences.length === 0 && !orphans) return this.store.delete(object);
    return this.store.edit(
      object,
      { ...object, metadata: { ...object.metadata, ownerReferences } },
      "garbage-collector",
    );
  }

  #index(object: KubeObject): void {
    for (const { uid } of object.metadata.ownerReferences ?? [])
      this.#byOwner?.set(uid, (this.#byOwner.get(uid) ?? new Map<string, KubeObject>()).set(idOf(object), object));
  }
}
