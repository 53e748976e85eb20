// Version 1 of the write rules, which skips a write by comparing values. It serves only to replay the runs that were
// recorded under it, so it must never change, although its answers can be wrong.
import { createHash } from "node:crypto";
import { APPLIED_ANNOTATION } from "../../core/writes/applied.js";
import { afterPatch, isEmpty } from "../../core/writes/patches.js";
import type { WriteRules } from "../../core/writes/write-rules.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { quantitiesEqual } from "../../sdk/quantity.js";

/** Lists that a strategic merge patch merges, and the field that identifies their items. */
const MERGE_KEYS = new Map([
  ...["containers", "initContainers", "env", "volumes", "imagePullSecrets"].map((list) => [list, "name"] as const),
  ["conditions", "type"],
  ["volumeMounts", "mountPath"],
  ["ownerReferences", "uid"],
]);
/** Maps whose values the server rewrites into their canonical spelling. */
const QUANTITY_MAPS = new Set(["requests", "limits", "hard", "capacity", "allocatable", "overhead"]);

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

function hasApplied(known: unknown, applied: unknown, field = "", parent = ""): boolean {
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

/** A hash of which fields a body sets, without their values. */
function shapeOf(body: unknown): string {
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

/** Whether the object was last applied under these rules, whose digest is shorter than any later one. */
export function hasShapeDigest({ metadata }: KubeObject): boolean {
  return metadata.annotations?.[APPLIED_ANNOTATION]?.length === 16;
}

export const WRITE_RULES_1: WriteRules = {
  version: 1,
  strict: false,
  withDigest: (_, draft) => ({
    ...draft,
    metadata: {
      ...draft.metadata,
      annotations: { ...draft.metadata.annotations, [APPLIED_ANNOTATION]: shapeOf(draft) },
    },
  }),
  isApplied: (kind, body, object) => hasApplied(object, kind.statusSubresource ? { ...body, status: null } : body),
  predictPatch: (_, known, patch) =>
    patch.type !== "strategic" ? afterPatch(known, patch) : hasStrategically(known, patch.body) ? known : undefined,
  standsFor: (stored, condition) =>
    Object.entries(condition).every(([field, value]) =>
      fieldOf(stored, field) === undefined
        ? field === "observedGeneration" || !value
        : jsonEqual(fieldOf(stored, field), value),
    ),
};
