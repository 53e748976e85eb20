import { z } from "zod";
import { jsonEqual } from "../../sdk/merge-patch.js";

/** A node of JSON Schema, or of the structural subset that a CRD takes. */
export interface Schema {
  type?: string | string[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema | boolean;
  required?: string[];
  enum?: unknown[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  $ref?: string;
  $defs?: Record<string, Schema>;
  [keyword: string]: unknown;
}

export const PRESERVE = "x-kubernetes-preserve-unknown-fields";
const ANY: Schema = { [PRESERVE]: true };
const DEFAULT_SAMPLES = 16;

const pick = (node: Schema, wanted: (keyword: string) => boolean): Schema =>
  Object.fromEntries(Object.entries(node).filter(([keyword, value]) => wanted(keyword) && value !== undefined));

/** Whether Go's RE2 compiles the pattern, and reads it as JavaScript does. */
function isPortable(pattern: string): boolean {
  const bare = pattern.replace(/\\[dDwWsSbBtnr!-/:-@[-`{-~]/g, "x");
  const counts = [...bare.matchAll(/\{(?:\d*,)?(\d+),?\}/g)].map(([, count]) => Number(count));
  const repeats = bare.includes("){") ? counts.reduce((a, b) => a * Math.max(b, 1), 1) : Math.max(0, ...counts);
  return !/\\|\(\?(?!:)|\[\^?\]|\[:/.test(bare) && repeats <= 1000;
}

/**
 * Whether a default is a constant, and so can go into the CRD. zod does not say whether it was given as a function, so
 * it is sampled: one that varies or looks like a time is not constant.
 */
function isConstant(sample: () => unknown): boolean {
  const first = sample();
  if (/\d{4}-\d\d-\d\d|\b\d{10}(\d{3})?\b/.test(JSON.stringify(first) ?? "")) return false;
  return Array.from({ length: DEFAULT_SAMPLES }, sample).every((value) => jsonEqual(value, first));
}

/** Takes out what zod's JSON Schema says more strictly than zod itself does. */
function loosen(zodSchema: z.core.$ZodTypes, node: Schema): void {
  const { def } = zodSchema._zod;
  const drop = (...keywords: string[]): void => keywords.forEach((keyword) => delete node[keyword]);
  if (def.type === "default" || def.type === "prefault") {
    // The API server refuses a CRD whose default it would itself refuse or prune.
    const { success, data } = z.safeParse(def.innerType, def.defaultValue);
    const sound = success && jsonEqual(data, def.defaultValue) && isConstant(() => def.defaultValue);
    if (!sound) drop("default");
  }
  const preprocessed = def.type === "pipe" && def.in._zod.def.type === "transform";
  if (preprocessed || def.type === "catch" || ("coerce" in def && def.coerce)) {
    drop(...Object.keys(node).filter((keyword) => keyword !== "description"));
  }
  if (def.type !== "string") return;
  const checks = [def, ...(def.checks ?? []).map((check) => check._zod.def)] as { check?: string; pattern?: RegExp }[];
  if (checks.some(({ pattern }) => pattern?.flags)) drop("pattern");
  // `trim()` and the like change the value before it is checked.
  if (checks.some(({ check }) => check === "overwrite")) drop("pattern", "format", "minLength", "maxLength");
}

/** One schema that admits whatever any of the given structural ones does. */
function either(all: readonly Schema[]): Schema {
  // The API server refuses null for a field with an enum, even if the enum lists null, so a nullable field gets none.
  const nullable = all.some((one) => one.nullable) ? { nullable: true, enum: undefined } : {};
  const options = all.filter(({ type }) => type !== "null");
  const [first] = options;
  if (!first) return { ...ANY, ...nullable };
  if (options.every((one) => jsonEqual(one, first))) return { ...first, ...nullable };
  const types = [...new Set(options.map(({ type }) => type ?? "any"))].sort().join();
  if (types === "integer,string") {
    // The API server holds only strings to a pattern.
    const { pattern } = either(options.filter(({ type }) => type === "string"));
    return { "x-kubernetes-int-or-string": true, ...(pattern !== undefined && { pattern }), ...nullable };
  }
  if (types === "integer,number") return { type: "number", ...nullable };
  if (types === "any" || types.includes(",")) return { ...ANY, ...nullable };
  if (types === "array")
    return { type: types, items: either(options.map(({ items }) => items as Schema)), ...nullable };
  if (types !== "object") {
    const values = options.every((one) => one.enum) && { enum: [...new Set(options.flatMap((one) => one.enum))] };
    return { type: types, ...values, ...nullable };
  }
  if (options.some((one) => one[PRESERVE] ?? one.additionalProperties)) return { type: types, ...ANY, ...nullable };
  const names = [...new Set(options.flatMap(({ properties = {} }) => Object.keys(properties)))];
  const required = names.filter((name) => options.every((one) => one.required?.includes(name)));
  // One member's default must not appear in an object that is meant as another member.
  const merged = (name: string): Schema => ({
    ...either(options.map((one) => one.properties?.[name]).filter((one) => one !== undefined)),
    default: undefined,
  });
  const properties = Object.fromEntries(names.map((name) => [name, pick(merged(name), () => true)]));
  return { type: types, properties, ...(required.length > 0 && { required }), ...nullable };
}

function numberLimits(node: Schema): Schema {
  const limits: Schema = {};
  for (const [inclusive, exclusive] of [
    ["minimum", "exclusiveMinimum"],
    ["maximum", "exclusiveMaximum"],
  ] as const) {
    const limit = node[exclusive] ?? node[inclusive];
    if (typeof limit !== "number" || Math.abs(limit) >= Number.MAX_SAFE_INTEGER) continue;
    if (node.type === "integer" && !Number.isInteger(limit)) continue;
    limits[inclusive] = limit;
    if (node[exclusive] !== undefined) limits[exclusive] = true;
  }
  return limits;
}

function shapeOf(node: Schema, child: (node: Schema | boolean | undefined) => Schema): Schema {
  const { type, properties = {}, additionalProperties: rest } = node;
  const values = "const" in node ? [node.const] : node.enum;
  const members =
    node.anyOf ?? node.oneOf ?? (Array.isArray(type) ? type.map((one) => ({ ...node, type: one })) : undefined);
  if (members)
    return either(members.map((member) => (member.type === "null" ? { type: "null", nullable: true } : child(member))));
  if (values && typeof type === "string" && type !== "null") {
    return { type: values.every(Number.isInteger) ? "integer" : type, enum: values };
  }
  switch (type) {
    case "boolean":
      return { type };
    case "integer":
    case "number":
      return { type, ...numberLimits(node) };
    case "string": {
      const { pattern, format } = node;
      const form =
        format === "date-time" ? { format } : typeof pattern === "string" && isPortable(pattern) && { pattern };
      return { type, ...form, ...pick(node, (keyword) => /^m(in|ax)Length$/.test(keyword)) };
    }
    case "array": {
      const items = child(node.prefixItems ? true : node.items);
      return { type, items, ...pick(node, (keyword) => /^m(in|ax)Items$/.test(keyword)) };
    }
    case "object": {
      const names = Object.keys(properties);
      const open = rest === true || typeof rest === "object" || node.patternProperties !== undefined;
      if (names.length === 0 && open && !child(rest)[PRESERVE]) return { type, additionalProperties: child(rest) };
      const required = node.required?.filter((name) => names.includes(name)) ?? [];
      return {
        type,
        ...(open && ANY),
        ...(names.length > 0 && {
          properties: Object.fromEntries(names.map((name) => [name, child(properties[name])])),
        }),
        ...(required.length > 0 && { required }),
      };
    }
    default:
      return { ...ANY, nullable: true };
  }
}

/**
 * The structural schema of what a zod schema takes in. What Kubernetes cannot express is left open, and is checked by
 * zod when the controller reads the object. `x-kubernetes-*` keys given with `.meta()` are passed on.
 */
export function structuralSchema(schema: z.ZodType): Schema {
  const root = z.toJSONSchema(schema, {
    io: "input",
    unrepresentable: "any",
    override: ({ zodSchema, jsonSchema }) => loosen(zodSchema, jsonSchema as Schema),
  }) as Schema;

  function convert(node: Schema | boolean | undefined, inside: readonly string[]): Schema {
    if (typeof node !== "object") return { ...ANY, nullable: true };
    const { $ref } = node;
    const notes = pick(node, (keyword) => /^(description|default|x-kubernetes-.*)$/.test(keyword));
    if ($ref === undefined) return { ...shapeOf(node, (child) => convert(child, inside)), ...notes };
    const target = inside.includes($ref) ? undefined : root.$defs?.[$ref.replace("#/$defs/", "")];
    return { ...convert(target, [...inside, $ref]), ...notes };
  }
  return convert(root, ["#"]);
}
