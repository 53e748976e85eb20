import { fieldOf, isJsonObject, type JsonObject } from "../../sdk/merge-patch.js";
import type { FieldRules } from "./built-in-fields.js";

class Unpredictable extends Error {}

/** The patch's items keep the patch's order, and the others the stored one. A new item goes before the others. */
function mergeList(
  stored: unknown[],
  patch: unknown[],
  key: string,
  merge: (a: unknown, b: unknown) => unknown,
): unknown[] {
  const idOf = (item: unknown): unknown => (key === "" ? item : fieldOf(item, key));
  const [storedIds, patchIds] = [stored.map(idOf), patch.map(idOf)];
  if ([storedIds, patchIds].some((ids) => ids.includes(undefined) || new Set(ids).size < ids.length))
    throw new Unpredictable();
  const merged: unknown[] = [];
  let next = 0;
  const keepOthersBefore = (end: number): void => {
    for (; next < end; next++) if (!patchIds.includes(storedIds[next])) merged.push(stored[next]);
  };
  for (const item of patch.filter((one) => fieldOf(one, "$patch") !== "delete")) {
    const at = storedIds.indexOf(idOf(item));
    keepOthersBefore(at);
    merged.push(merge(stored[at], item));
  }
  keepOthersBefore(stored.length);
  return merged;
}

function mergeMap(stored: unknown, patch: JsonObject, rules: FieldRules, path: readonly string[]): JsonObject {
  const { $patch, ...changes } = patch;
  const replaces = $patch === "replace" || rules(path).replaced === true;
  if (($patch !== undefined && !replaces) || Object.keys(changes).some((name) => name.startsWith("$")))
    throw new Unpredictable();
  const fields = new Map(isJsonObject(stored) && !replaces ? Object.entries(stored) : []);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) fields.delete(name);
    else fields.set(name, mergeValue(fields.get(name), value, rules, [...path, name]));
  }
  return Object.fromEntries(fields);
}

function mergeValue(stored: unknown, patch: unknown, rules: FieldRules, path: readonly string[]): unknown {
  if (isJsonObject(patch)) return mergeMap(stored, patch, rules, path);
  const { mergeKey } = rules(path);
  if (!Array.isArray(patch) || mergeKey === undefined) return patch;
  return mergeList(Array.isArray(stored) ? stored : [], patch, mergeKey, (a, b) => mergeValue(a, b, rules, path));
}

/**
 * Applies a strategic merge patch. It gives `undefined` for a list whose merge keys are missing or repeated, and for
 * any directive but `$patch: replace` in a map and `$patch: delete` in a list's item.
 */
export function applyStrategicPatch(stored: object, patch: JsonObject, rules: FieldRules): JsonObject | undefined {
  try {
    return mergeMap(stored, patch, rules, []);
  } catch (error) {
    if (error instanceof Unpredictable) return undefined;
    throw error;
  }
}
