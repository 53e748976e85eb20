import type { KubeObject } from "../sdk/object.js";

interface ManagedFields {
  managedFields?: readonly { readonly manager?: string; readonly time?: string }[];
}

/**
 * Removes `managedFields` from a freshly parsed object, in place. Returns the manager that wrote last, unless two
 * wrote in the same second, which is all that the times can tell apart.
 */
export function takeManager(object: KubeObject): string | undefined {
  const metadata = object.metadata as ManagedFields;
  const entries = metadata.managedFields;
  if (!entries) return undefined;
  delete metadata.managedFields;
  const latest = entries.reduce((time, entry) => ((entry.time ?? "") > time ? (entry.time ?? "") : time), "");
  const [first, ...others] = entries.filter(({ time = "" }) => time === latest);
  return others.every(({ manager }) => manager === first?.manager) ? first?.manager : undefined;
}
