export type JsonObject = Readonly<Record<string, unknown>>;

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * Whether the object's JSON has this field. A map key such as `constructor` must not find the prototype's, and the
 * `conditions` of a parsed status may be hidden. Only they are asked about, since the question is slow.
 */
function hasField(object: JsonObject, name: string): boolean {
  return name === "conditions" ? Object.prototype.propertyIsEnumerable.call(object, name) : Object.hasOwn(object, name);
}

/** A field of the object's JSON. */
export function fieldOf(object: unknown, name: string): unknown {
  return isJsonObject(object) && hasField(object, name) ? object[name] : undefined;
}

/** Equality of JSON values: key order does not count, and an `undefined` field is an absent one. */
export function jsonEqual(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (Array.isArray(a)) {
    return Array.isArray(b) && a.length === b.length && a.every((item, index) => jsonEqual(item, b[index]));
  }
  if (!isJsonObject(a) || !isJsonObject(b)) return false;
  return (
    Object.keys(a).every((name) => jsonEqual(a[name], fieldOf(b, name))) &&
    Object.keys(b).every((name) => b[name] === undefined || hasField(a, name))
  );
}

/** Applies an RFC 7386 merge patch. Neither argument is changed. */
export function applyMergePatch(target: unknown, patch: unknown): unknown {
  if (!isJsonObject(patch)) return patch;
  const fields = new Map(isJsonObject(target) ? Object.entries(target) : []);
  for (const [name, value] of Object.entries(patch)) {
    if (value === null) fields.delete(name);
    else if (value !== undefined) fields.set(name, applyMergePatch(fields.get(name), value));
  }
  return Object.fromEntries(fields);
}

/** The smallest RFC 7386 merge patch that turns `from` into `to`; `{}` if they are equal. */
export function mergePatchBetween(from: object, to: object): Record<string, unknown> {
  const changes: [string, unknown][] = [];
  for (const name of new Set([...Object.keys(from), ...Object.keys(to)])) {
    const before = fieldOf(from, name) ?? undefined;
    const after = fieldOf(to, name) ?? undefined;
    if (jsonEqual(before, after)) continue;
    changes.push([
      name,
      isJsonObject(before) && isJsonObject(after) ? mergePatchBetween(before, after) : (after ?? null),
    ]);
  }
  return Object.fromEntries(changes);
}
