import { z } from "zod";
import { explainIssues, formatPath } from "../../core/controller/issues.js";

type Scalar = string | number | boolean;

export interface Field {
  readonly name: string;
  readonly optional: boolean;
  readonly shape: Shape;
}

type Form =
  | { readonly form: "unknown" | "string" | "number" | "boolean" | "int-or-string" }
  | { readonly form: "enum"; readonly values: readonly Scalar[] }
  | { readonly form: "list" | "record"; readonly item: Shape }
  | {
      readonly form: "object";
      readonly fields: readonly Field[];
      /** It may hold fields that are not listed. */
      readonly open: boolean;
    };

/**
 * What a CRD's schema says of the form of a value. Its limits, patterns and rules are left out: the API server checks
 * those on a write, and may hold objects from before they were made.
 */
export type Shape = Form & {
  readonly description?: string;
  readonly nullable?: boolean;
  /** How a server-side apply merges the value, as keywords for zod's `meta`. */
  readonly merging?: Readonly<Record<string, unknown>>;
};

const DEEPEST = 64;

/** Go reads `null` for a keyword as its absence. */
const nodeSchema = z.object({
  type: z.enum(["", "string", "integer", "number", "boolean", "array", "object"]).nullish(),
  description: z.string().nullish(),
  nullable: z.boolean().nullish(),
  default: z.unknown().optional(),
  enum: z.array(z.unknown()).nullish(),
  required: z.array(z.string()).nullish(),
  // zod's record would drop a field named __proto__.
  properties: z
    .custom<object>((value) => typeof value === "object" && !Array.isArray(value), "expected a map")
    .nullish(),
  items: z.unknown().optional(),
  additionalProperties: z.unknown().optional(),
  $ref: z.never("a CRD's schema cannot have references").optional(),
  "x-kubernetes-int-or-string": z.boolean().nullish(),
  "x-kubernetes-embedded-resource": z.boolean().nullish(),
  "x-kubernetes-preserve-unknown-fields": z.boolean().nullish(),
  "x-kubernetes-list-type": z.enum(["atomic", "set", "map"]).nullish(),
  "x-kubernetes-list-map-keys": z.array(z.string()).nullish(),
  "x-kubernetes-map-type": z.enum(["atomic", "granular"]).nullish(),
});
type Node = z.infer<typeof nodeSchema>;

const MERGING = ["x-kubernetes-list-type", "x-kubernetes-list-map-keys", "x-kubernetes-map-type"] as const;
const RESOURCE_FIELDS = { apiVersion: { type: "string" }, kind: { type: "string" }, metadata: { type: "object" } };

const isScalar = (value: unknown): value is Scalar =>
  typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);

function scalarForm(node: Node, form: "string" | "number" | "boolean" | "int-or-string"): Form {
  const values = [...new Set(node.enum)].filter((value) => value !== null);
  const types = form === "int-or-string" ? ["number", "string"] : [form];
  const fits = values.length > 0 && values.every((value) => types.includes(typeof value));
  return fits && values.every(isScalar) ? { form: "enum", values } : { form };
}

function objectForm(node: Node, path: readonly string[], listKeys: readonly string[]): Form {
  const { additionalProperties: rest } = node;
  const properties = Object.entries<unknown>({
    ...(node["x-kubernetes-embedded-resource"] && RESOURCE_FIELDS),
    ...node.properties,
  });
  if (properties.length === 0 && typeof rest === "object" && rest !== null) {
    return { form: "record", item: shapeOf(rest, [...path, "*"]) };
  }
  // Neither zod nor TypeScript can tell an absent field such as `constructor` from the one that every object inherits.
  const listed = properties.filter(([name]) => !(name in Object.prototype));
  const fields = listed.map(([name, child]): Field => {
    const shape = shapeOf(child ?? {}, [...path, name]);
    const initial = (child as Node | null)?.default ?? undefined;
    // A draft may leave out a field with a default, and an item that leaves out its key is merged by that default.
    const optional = !node.required?.includes(name) || initial !== undefined;
    const merging = listKeys.includes(name) && isScalar(initial) ? { default: initial } : shape.merging;
    return { name, optional, shape: { ...shape, merging } };
  });
  const preserves = Boolean(node["x-kubernetes-preserve-unknown-fields"] || rest);
  return { form: "object", fields, open: preserves || fields.length === 0 || fields.length < properties.length };
}

function formOf(node: Node, path: readonly string[], listKeys: readonly string[]): Form {
  if (node["x-kubernetes-int-or-string"]) return scalarForm(node, "int-or-string");
  switch (node.type) {
    case "string":
    case "boolean":
      return scalarForm(node, node.type);
    case "integer":
    case "number":
      return scalarForm(node, "number");
    case "array":
      return {
        form: "list",
        item: shapeOf(node.items ?? {}, [...path, "*"], node["x-kubernetes-list-map-keys"] ?? []),
      };
    case "object":
      return objectForm(node, path, listKeys);
    default:
      return { form: "unknown" };
  }
}

/** Reads a node of an OpenAPI schema. `listKeys` are those of the list whose item it describes. */
export function shapeOf(schema: unknown, path: readonly string[], listKeys: readonly string[] = []): Shape {
  if (path.length > DEEPEST) throw new Error(`${formatPath(path.slice(0, 4))} is nested over ${DEEPEST} levels deep`);
  const { data: node, error } = nodeSchema.safeParse(schema);
  if (error) throw new Error(`in the schema of ${formatPath(path)}: ${explainIssues(error, nodeSchema).join("; ")}`);
  const merging = MERGING.filter((keyword) => node[keyword]).map((keyword) => [keyword, node[keyword]] as const);
  return {
    ...formOf(node, path, listKeys),
    description: node.description ?? undefined,
    nullable: node.nullable ?? undefined,
    merging: merging.length > 0 ? Object.fromEntries(merging) : undefined,
  };
}
