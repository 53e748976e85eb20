import { createHash } from "node:crypto";
import { isJsonObject } from "../../sdk/merge-patch.js";

function canonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonical).join()}]`;
  if (!isJsonObject(value)) return JSON.stringify(value) ?? "null";
  let text = "{";
  for (const name of Object.keys(value).sort())
    if (value[name] !== undefined) text += `${JSON.stringify(name)}:${canonical(value[name])},`;
  return `${text}}`;
}

/** A hash of a JSON value, to which the order of keys makes no difference. Objects and records store it. */
export function digestOf(value: unknown): string {
  return createHash("sha256").update(canonical(value)).digest().toString("hex", 0, 12);
}
