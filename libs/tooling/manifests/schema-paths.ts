// Finds the fields that columns, rules and the like name in a structural schema.
import { fieldSchema, itemSchema } from "../../core/controller/object-schema.js";
import { PRESERVE, type Schema } from "../../core/controller/structural-schema.js";

/** `open`: the schema allows the field, and says nothing of it. `missing`: the API server would drop it. */
export type Found =
  | { readonly state: "declared"; readonly schema: Schema }
  | { readonly state: "open" }
  | { readonly state: "missing"; readonly reason: string };

const TIME: Schema = { type: "string", format: "date-time" };
const METADATA: Schema = {
  [PRESERVE]: true,
  properties: { creationTimestamp: TIME, deletionTimestamp: TIME, generation: { type: "integer" } },
};

function inside(node: Schema, name: string, isRoot: boolean): Schema | undefined {
  if (isRoot || node["x-kubernetes-embedded-resource"]) {
    if (name === "metadata") return METADATA;
    if (name === "apiVersion" || name === "kind") return { type: "string" };
  }
  return fieldSchema(node, name);
}

function missing(node: Schema, holder: string, step: string): Found {
  const known = Object.keys(node.properties ?? {});
  const hint = known.length > 0 ? ` It has: ${known.join(", ")}.` : node.type ? ` Its type is ${node.type}.` : "";
  return { state: "missing", reason: `${holder || "The object"} has no ${step.replace(/^\./, "field ")}.${hint}` };
}

/** Follows the names and brackets of a JSONPath. Whatever else a JSONPath can hold counts as `open`. */
export function findField(root: Schema, path: string): Found {
  const steps = path.match(/\.(?:[\w/-]|\\.)+|\[[^\]]*\]/g) ?? [];
  if (steps.join("") !== path) return { state: "open" };
  let [node, holder] = [root, ""];
  for (const step of steps) {
    if (/^\[['"]/.test(step)) return { state: "open" };
    const entries = typeof node.additionalProperties === "object" ? node.additionalProperties : undefined;
    const next = step.startsWith("[")
      ? (itemSchema(node) ?? entries)
      : inside(node, step.slice(1).replaceAll("\\", ""), node === root);
    if (!next) return node[PRESERVE] ? { state: "open" } : missing(node, holder, step);
    [node, holder] = [next, holder + step];
  }
  return { state: "declared", schema: node };
}

const CEL_TEXT =
  /[rR](?:"""[^]*?"""|'''[^]*?'''|"[^"]*"|'[^']*')|"""[^]*?"""|'''[^]*?'''|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\/\/.*/g;

/** The first plain chain of fields from `self` or `oldSelf` in a CEL expression that the schema lacks, with why. */
export function missingInRule(root: Schema, path: string, expression: string): string | undefined {
  const chains = expression.replace(CEL_TEXT, '""').matchAll(/(?<![\w.])(?:self|oldSelf)((?:\.\w+\b(?!\s*\())+)/g);
  for (const [, chain = ""] of chains) {
    // CEL spells a name with a dash, or a reserved word, with double underscores.
    const found = findField(root, path + chain.replace(/\.\w*__.*/, ""));
    if (found.state === "missing") return found.reason;
  }
  return undefined;
}
