/** What an object's JSON looks like, read-only: timestamps are strings, and nothing can be changed in place. */
export type Stored<T> = T extends Date
  ? string
  : T extends readonly (infer Item)[]
    ? readonly Stored<Item>[]
    : T extends object
      ? { readonly [Field in keyof T]: Stored<T[Field]> }
      : T;

export interface OwnerReference {
  readonly apiVersion: string;
  readonly kind: string;
  readonly name: string;
  readonly uid: string;
  readonly controller?: boolean;
  readonly blockOwnerDeletion?: boolean;
}

/** The metadata of a stored object. `managedFields` is never present. */
export interface ObjectMeta {
  readonly name: string;
  readonly namespace?: string;
  /** Where it is, if that is not the controller's own cluster. Reckon adds this, and never sends it. */
  readonly cluster?: string;
  readonly generateName?: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly generation?: number;
  readonly creationTimestamp?: string;
  readonly deletionTimestamp?: string;
  readonly deletionGracePeriodSeconds?: number;
  readonly labels?: Readonly<Record<string, string>>;
  readonly annotations?: Readonly<Record<string, string>>;
  readonly finalizers?: readonly string[];
  readonly ownerReferences?: readonly OwnerReference[];
}

export interface KubeObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: ObjectMeta;
}

/** Names one object of a controller's `for` kind. The object need not exist. */
export interface ObjectKey {
  readonly name: string;
  readonly namespace?: string;
  /** If `for` names a `cluster` or a `fleet`. */
  readonly cluster?: string;
}

/** An object to create or apply: the server fills in the rest of the metadata. */
export type Draft<T extends KubeObject> = Partial<Omit<T, "metadata">> & { readonly metadata: Partial<ObjectMeta> };

type DeepPartial<T> = T extends readonly (infer Item)[]
  ? readonly DeepPartial<Item>[]
  : T extends object
    ? PartialFields<T>
    : T;
type PartialFields<T> = { readonly [Field in keyof T]?: DeepPartial<T[Field]> };

/** An object to apply, which need have only the fields that its controller owns. */
export type PartialDraft<T extends KubeObject> = PartialFields<Omit<T, "metadata">> & {
  readonly metadata: Partial<ObjectMeta>;
};

/** Any part of `T`, where `null` removes a field. */
export type MergePatch<T> = T extends readonly unknown[]
  ? T
  : T extends object
    ? { readonly [Field in keyof T]?: MergePatch<T[Field]> | null }
    : T;

export type JsonPatchOperation =
  | { readonly op: "add" | "replace" | "test"; readonly path: string; readonly value: unknown }
  | { readonly op: "remove"; readonly path: string }
  | { readonly op: "move" | "copy"; readonly from: string; readonly path: string };

/** The owner reference that says who manages this object, if any. */
export function controllerOf(object: KubeObject): OwnerReference | undefined {
  return object.metadata.ownerReferences?.find((reference) => reference.controller === true);
}

/** A time as Kubernetes writes it: RFC 3339, UTC, whole seconds. */
export function timestamp(time: Date): string {
  return time.toISOString().replace(/\.\d+Z$/, "Z");
}

/** A time with six fractional digits, as a Lease's `renewTime` and an Event's `eventTime` need. */
export function microTimestamp(time: Date): string {
  return time.toISOString().replace("Z", "000Z");
}
