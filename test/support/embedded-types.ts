import { TYPES } from "../../libs/sdk/schema-table.js";

const LEAVES = {
  boolean: true,
  int32: 7,
  int64: 2 ** 40,
  string: "text",
  IntOrString: "http",
  Quantity: "500m",
  Time: "2030-01-02T03:04:05Z",
  ObjectMeta: { name: "a", namespace: "b", labels: { c: "d" }, annotations: { e: "f" }, finalizers: ["g"] },
};

/** A value of one of `schemas` in which every field is set, at every depth. */
export function fullValueOf(name: string): unknown {
  if (name in LEAVES) return LEAVES[name];
  const fields = Object.entries(TYPES[name].fields).map(([field, { type, within }]) => {
    const value = fullValueOf(type);
    return [field, within === undefined ? value : within.endsWith("record") ? { key: value } : [value]];
  });
  return Object.fromEntries(fields);
}
