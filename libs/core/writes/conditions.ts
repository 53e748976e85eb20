import type { Condition } from "../../sdk/conditions.js";
import { TerminalError } from "../../sdk/errors.js";
import type { Kind } from "../../sdk/kind.js";
import { isBuiltIn } from "./built-in-fields.js";
import { shortened } from "./values.js";

// The limits of Kubernetes' standard condition, which most CRDs have in their schema.
const LONGEST_MESSAGE = 32_768;
const LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const RULES = [
  {
    field: "type",
    longest: 316,
    pattern: new RegExp(`^(${LABEL}(\\.${LABEL})*/)?([A-Za-z0-9][-\\w.]*)?[A-Za-z0-9]$`),
    example: '"Ready" or "example.com/Ready"',
  },
  { field: "reason", longest: 1024, pattern: /^[A-Za-z]([\w,:]*\w)?$/, example: '"ImageNotFound"' },
] as const;

/**
 * Checks a condition against the standard schema, and shortens its message to fit. If the API server refused the write,
 * the object would keep showing its previous condition. Built-in kinds are not checked, since they have their own
 * condition types, most of which take any reason.
 */
export function storableCondition(kind: Kind, condition: Condition): Condition {
  for (const { field, longest, pattern, example } of isBuiltIn(kind) ? [] : RULES) {
    const value: unknown = condition[field];
    if (typeof value === "string" && value.length <= longest && pattern.test(value)) continue;
    const given = typeof value === "string" ? JSON.stringify(shortened(value, 80)) : String(value);
    throw new TerminalError(
      `ctx.setCondition: ${given} is not a valid ${field}. Use one word of at most ${longest} characters, such as ${example}, and put the details in the message.`,
    );
  }
  const { message } = condition;
  return typeof message === "string" ? { ...condition, message: shortened(message, LONGEST_MESSAGE) } : condition;
}
