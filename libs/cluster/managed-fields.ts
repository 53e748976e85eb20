import { createHash } from "node:crypto";
import { MANAGER_PREFIX, type Applied } from "../protocol/applied.js";
import type { ManagerEntry } from "../protocol/event.js";
import { fieldOf, isJsonObject, type JsonObject } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";

interface Entry {
  readonly manager?: string;
  readonly operation?: string;
  readonly subresource?: string;
  readonly time?: string;
  readonly fieldsV1?: JsonObject;
}

export interface ManagedFields {
  readonly managers?: ManagerEntry[];
  readonly applied?: Applied;
}

function countFields(fields: unknown): number {
  let count = 0;
  if (isJsonObject(fields)) for (const name in fields) count += 1 + countFields(fields[name]);
  return count;
}

/** The field, or the list item, that a name in `fieldsV1` stands for. */
function childAt(value: unknown, name: string): unknown {
  if (name.startsWith("f:")) return fieldOf(value, name.slice(2));
  if (!name.startsWith("k:") || !Array.isArray(value)) return undefined;
  const keys = Object.entries(JSON.parse(name.slice(2)) as JsonObject);
  return value.find((item) => keys.every(([key, is]) => fieldOf(item, key) === is));
}

/** Adds the names and values that `fields` owns. A map or a list is left out, since others may own what is in it. */
function collectValues(fields: unknown, value: unknown, values: unknown[]): unknown[] {
  const owned = isJsonObject(fields) ? Object.entries(fields) : [];
  if (owned.length === 0 && typeof value !== "object") values.push(value);
  for (const [name, inner] of owned) {
    values.push(name);
    collectValues(inner, childAt(value, name), values);
  }
  return values;
}

function managersOf(object: KubeObject, entries: readonly Entry[]): ManagerEntry[] {
  const latest = entries.reduce((max, { time = "" }) => (time > max ? time : max), "");
  return entries.map(({ manager = "", operation, subresource, time, fieldsV1 }) => {
    const values = (time === latest || subresource === "scale") && collectValues(fieldsV1, object, []);
    return {
      name: manager,
      via: [operation === "Apply" && "apply", subresource].filter(Boolean).join(" ") || undefined,
      atS: Date.parse(time ?? "") / 1000 || undefined,
      fields: countFields(fieldsV1),
      values: values ? createHash("sha256").update(JSON.stringify(values)).digest("base64").slice(0, 8) : undefined,
    };
  });
}

function appliedIn(all: readonly Entry[]): Applied | undefined {
  const entries = all.filter(({ subresource }) => !subresource);
  let applied: Applied | undefined;
  for (const entry of entries) {
    const { manager, operation, fieldsV1: fields, time = "" } = entry;
    if (operation !== "Apply" || !fields || !manager?.startsWith(MANAGER_PREFIX)) continue;
    const othersSince = entries.some((other) => other !== entry && (other.time ?? "") >= time);
    applied = {
      ...applied,
      [manager.slice(MANAGER_PREFIX.length)]: othersSince ? { fields, othersSince } : { fields },
    };
  }
  return applied;
}

function takeEntries(object: KubeObject): readonly Entry[] | undefined {
  const metadata = object.metadata as { managedFields?: readonly Entry[] };
  const entries = metadata.managedFields;
  if (entries) delete metadata.managedFields;
  return entries;
}

/** Removes `managedFields` from a freshly parsed object, in place, and returns what an event keeps of them. */
export function takeManagedFields(object: KubeObject): ManagedFields {
  const entries = takeEntries(object);
  return entries ? { managers: managersOf(object, entries), applied: appliedIn(entries) } : {};
}

/** The same, where only the controllers' applies are kept. */
export function takeApplied(object: KubeObject): Applied | undefined {
  return appliedIn(takeEntries(object) ?? []);
}
