// Predicts, without asking the API server, whether a write would change an object. In doubt, the answer is "it would".
import { createHash } from "node:crypto";
import jsonPatch, { type Operation } from "fast-json-patch";
import type { Write } from "../protocol/write.js";
import { applyMergePatch, fieldOf, isJsonObject, jsonEqual } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import { quantitiesEqual } from "../sdk/quantity.js";

/** Lists that a strategic merge patch merges, and the field that identifies their items. */
const MERGE_KEYS = new Map([
  ...["containers", "initContainers", "env", "volumes", "imagePullSecrets"].map((list) => [list, "name"] as const),
  ["conditions", "type"],
  ["volumeMounts", "mountPath"],
  ["ownerReferences", "uid"],
]);
/** Maps whose values the server rewrites into their canonical spelling. */
const QUANTITY_MAPS = new Set(["requests", "limits", "hard", "capacity", "allocatable", "overhead"]);

const isEmpty = (value: unknown): boolean =>
  Array.isArray(value) ? value.length === 0 : isJsonObject(value) && Object.keys(value).length === 0;

/** The object after a patch; `undefined` if that cannot be told. */
export function afterPatch(known: KubeObject, write: Extract<Write, { verb: "patch" }>): KubeObject | undefined {
  switch (write.type) {
    case "merge":
      return applyMergePatch(known, write.body) as KubeObject;
    case "strategic":
      return hasStrategically(known, write.body) ? known : undefined;
    case "json":
      try {
        return jsonPatch.applyPatch(known, structuredClone(write.body) as unknown as Operation[], true, false)
          .newDocument;
      } catch {
        return undefined;
      }
  }
}

function hasStrategically(known: unknown, patch: unknown): boolean {
  if (!isJsonObject(patch)) return jsonEqual(known, patch ?? undefined);
  if (!isJsonObject(known)) return false;
  return Object.entries(patch).every(([field, value]) => {
    const [current, mergeKey] = [fieldOf(known, field), MERGE_KEYS.get(field)];
    if (!mergeKey || !Array.isArray(value) || !Array.isArray(current)) return hasStrategically(current, value);
    const positions = value.map((item) =>
      current.findIndex((one) => fieldOf(one, mergeKey) === fieldOf(item, mergeKey)),
    );
    // The server also puts the listed items into the patch's order.
    return positions.every(
      (at, index) => at > (positions[index - 1] ?? -1) && hasStrategically(current[at], value[index]),
    );
  });
}

/** Built-in kinds store no empty labels, annotations, finalizers or owners, and neither does any metadata. */
export function sameObject(a: KubeObject, b: KubeObject): boolean {
  const tidy = (object: KubeObject): unknown => ({
    ...object,
    metadata: Object.fromEntries(Object.entries(object.metadata ?? {}).filter(([, value]) => !isEmpty(value))),
  });
  return a === b || jsonEqual(tidy(a), tidy(b));
}

/**
 * Whether the object already has every applied value. Only sound together with an equal `shapeOf`: that shows that
 * these same fields were applied before, so an empty value that is now absent is one that the server omits.
 */
export function hasApplied(known: unknown, applied: unknown, field = "", parent = ""): boolean {
  if (applied === null) return true;
  if (known === undefined && (isEmpty(applied) || !applied)) return !["labels", "annotations", "data"].includes(parent);
  if (Array.isArray(applied)) {
    if (!Array.isArray(known)) return false;
    const mergeKey = MERGE_KEYS.get(field);
    if (mergeKey && applied.every((item) => fieldOf(item, mergeKey) !== undefined)) {
      const found = applied.map((item) => known.findIndex((one) => fieldOf(one, mergeKey) === fieldOf(item, mergeKey)));
      return found.every((at, index) => at > (found[index - 1] ?? -1) && hasApplied(known[at], applied[index]));
    }
    if (field === "finalizers") return applied.every((item) => known.includes(item));
    return known.length === applied.length && applied.every((item, index) => hasApplied(known[index], item));
  }
  if (isJsonObject(applied)) {
    return Object.entries(applied).every(([name, value]) => hasApplied(fieldOf(known, name), value, name, field));
  }
  return known === applied || (QUANTITY_MAPS.has(parent) && quantitiesEqual(known, applied));
}

/**
 * A hash of which fields a body sets, without their values: it shows when a field was dropped, and gives nothing of a
 * Secret away. The names of merged list items count as fields.
 */
export function shapeOf(body: unknown): string {
  const shape = (value: unknown, field: string): unknown => {
    if (Array.isArray(value)) {
      const mergeKey = MERGE_KEYS.get(field);
      if (field === "finalizers") return value;
      return value.map((item) => [mergeKey && fieldOf(item, mergeKey), shape(item, "")]);
    }
    if (!isJsonObject(value)) return value === null ? null : value ? 1 : 0;
    return {
      fields: Object.keys(value)
        .sort()
        .map((name) => [name, shape(value[name], name)]),
    };
  };
  return createHash("sha256")
    .update(JSON.stringify(shape(body, "")))
    .digest("hex")
    .slice(0, 16);
}
