import { APPLIED_ANNOTATION } from "../../core/writes/applied.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { formatField, itemKey, resolveField, type Step } from "./field-path.js";
import { isSecretField, MASK, type Concealed, type Hides } from "./mask.js";

/** One value that differs. `before` is absent if it was added, and `after` if it was removed. */
export interface FieldChange {
  readonly field: string;
  readonly before?: unknown;
  readonly after?: unknown;
  /** The values are hidden. They do differ. */
  readonly masked?: true;
}

/** The children of two values, paired up; `undefined` if they can only be compared whole. */
function pairs(before: unknown, after: unknown): [Step, unknown, unknown][] | undefined {
  const both = [before, after].filter((value) => value !== undefined);
  if (both.every(isJsonObject)) {
    const names = new Set(both.flatMap((value) => Object.keys(value)));
    return [...names].map((name) => [name, fieldOf(before, name), fieldOf(after, name)]);
  }
  if (!both.every((value) => Array.isArray(value) && value.every(isJsonObject))) return undefined;
  const [old, now] = [before ?? [], after ?? []] as [unknown[], unknown[]];
  const by = itemKey(old, now);
  if (by === undefined)
    return Array.from({ length: Math.max(old.length, now.length) }, (_, index) => [index, old[index], now[index]]);
  const [oldItems, items] = [old, now].map((list) => new Map(list.map((item) => [fieldOf(item, by) as string, item])));
  const names = new Set([...(oldItems?.keys() ?? []), ...(items?.keys() ?? [])]);
  return [...names].map((is) => [{ by, is }, oldItems?.get(is), items?.get(is)]);
}

/** The differences between two JSON values, down to single values. It is empty only if they are equal. */
export function diffValues(before: unknown, after: unknown, hides?: Hides, path: readonly Step[] = []): FieldChange[] {
  if (jsonEqual(before, after)) return [];
  const inner = pairs(before, after)?.flatMap(([step, old, now]) => diffValues(old, now, hides, [...path, step]));
  if (inner?.length) return inner;
  const masked = [before, after].some((value) => value !== undefined && hides?.(path, value));
  return [
    {
      field: formatField(path),
      ...(before !== undefined && { before: masked ? MASK : before }),
      ...(after !== undefined && { after: masked ? MASK : after }),
      ...(masked && { masked }),
    },
  ];
}

/** Leaves out a change of the apply digest, which accompanies any other applied change, unless it is the only one. */
export function withoutDigest(changes: FieldChange[]): FieldChange[] {
  const others = changes.filter(({ field, before, after }) => !(field.includes(APPLIED_ANNOTATION) && before && after));
  return others.length > 0 ? others : changes;
}

/** Without what only names the object, or moves with every change. */
function content({ apiVersion, kind, metadata, ...fields }: KubeObject): object {
  const { name, namespace, uid, resourceVersion, generation, creationTimestamp, ...rest } = metadata;
  return { ...fields, ...Object.fromEntries(Object.keys(rest).length > 0 ? [["metadata", rest]] : []) };
}

/** What changed in an object, or in one field of it, with a Secret's values masked, and the `concealed` ones. */
export function diffObjects(
  before: KubeObject | undefined,
  after: KubeObject,
  field?: readonly Step[],
  concealed?: Concealed,
): FieldChange[] {
  const hides: Hides = (path, value) => isSecretField(after, path) || concealed?.(value) === true;
  if (!field) return withoutDigest(diffValues(before ? content(before) : {}, content(after), hides));
  const [old, now] = [resolveField(before, field), resolveField(after, field)];
  return diffValues(old?.value, now?.value, hides, (now ?? old)?.path);
}
