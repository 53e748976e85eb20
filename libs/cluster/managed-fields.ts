import { MANAGER_PREFIX, type Applied } from "../protocol/applied.js";
import type { JsonObject } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";

interface Entry {
  readonly manager?: string;
  readonly operation?: string;
  readonly subresource?: string;
  readonly time?: string;
  readonly fieldsV1?: JsonObject;
}

export interface ManagedFields {
  /** The manager that wrote last, unless two wrote in the same second, which is all that the times can tell apart. */
  readonly manager?: string;
  readonly applied?: Applied;
}

function lastManager(entries: readonly Entry[]): string | undefined {
  const latest = entries.reduce((time, entry) => ((entry.time ?? "") > time ? (entry.time ?? "") : time), "");
  const [first, ...others] = entries.filter(({ time = "" }) => time === latest);
  return others.every(({ manager }) => manager === first?.manager) ? first?.manager : undefined;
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

/** Removes `managedFields` from a freshly parsed object, in place, and returns what Reckon keeps of them. */
export function takeManagedFields(object: KubeObject): ManagedFields {
  const metadata = object.metadata as { managedFields?: readonly Entry[] };
  const entries = metadata.managedFields;
  if (!entries) return {};
  delete metadata.managedFields;
  return { manager: lastManager(entries), applied: appliedIn(entries) };
}
