// The structural schema of a whole custom object, and what the API server does with it.
import type { Kind } from "../../sdk/kind.js";
import { fieldOf, isJsonObject } from "../../sdk/merge-patch.js";
import { PRESERVE, structuralSchema, type Schema } from "./structural-schema.js";

const OPEN_OBJECT: Schema = { type: "object", [PRESERVE]: true };
const TEXT: Schema = { type: "string" };
const KEYED_BY_TYPE: Schema = { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] };
const CONDITION: Schema = {
  type: "object",
  required: ["type"],
  properties: {
    type: TEXT,
    status: TEXT,
    reason: TEXT,
    message: TEXT,
    observedGeneration: { type: "integer", format: "int64" },
    lastTransitionTime: { type: "string", format: "date-time" },
  },
};

/** The author's own `conditions` keep their form. They are keyed only where Kubernetes takes `type` as a key. */
function conditionsSchema(own: Schema | undefined): Schema {
  if (!own) return { type: "array", ...KEYED_BY_TYPE, items: CONDITION };
  const item = own.items as Schema | undefined;
  if (!item?.properties) return own;
  const { type } = item.properties;
  const isKey = item.required?.includes("type") && type?.type === "string" && !type.nullable && !item.nullable;
  return {
    ...(isKey && !own["x-kubernetes-list-type"] && KEYED_BY_TYPE),
    ...own,
    items: { ...item, properties: { ...CONDITION.properties, ...item.properties } },
  };
}

/** Status is written a part at a time, so nothing in it is required, and `ctx.setCondition` always has its fields. */
function statusSchema(status: Kind["status"]): Schema {
  const { required, default: initial, ...given } = status ? structuralSchema(status) : OPEN_OBJECT;
  const shape = given.type !== "object" || given.additionalProperties ? OPEN_OBJECT : given;
  return { ...shape, properties: { ...shape.properties, conditions: conditionsSchema(shape.properties?.conditions) } };
}

/** A CRD's `openAPIV3Schema` for one version. No two places in it are the same object, so each can be edited. */
export function objectSchema({ spec, status }: Pick<Kind, "spec" | "status">): Schema {
  const needsSpec = spec && !spec.safeParse(undefined).success && !spec.safeParse({}).success;
  const schema = {
    ...(spec ? { type: "object" } : OPEN_OBJECT),
    ...(needsSpec && { required: ["spec"] }),
    properties: { spec: spec ? structuralSchema(spec) : OPEN_OBJECT, status: statusSchema(status) },
  };
  return JSON.parse(JSON.stringify(schema)) as Schema;
}

/** The schema of an object's field, or of a map's entry. */
export function fieldSchema(node: Schema | undefined, name: string): Schema | undefined {
  const rest = node?.additionalProperties;
  return (fieldOf(node?.properties, name) as Schema | undefined) ?? (typeof rest === "object" ? rest : undefined);
}

/** The schema of a list's items. */
export function itemSchema(node: Schema | undefined): Schema | undefined {
  return typeof node?.items === "object" ? node.items : undefined;
}

const OF_A_RESOURCE = ["apiVersion", "kind", "metadata"];

/** The value without the fields that the API server would drop. `isResource` keeps its type and metadata. */
export function pruned(node: Schema, value: unknown, isResource = false): unknown {
  const items = itemSchema(node);
  if (Array.isArray(value)) return items ? value.map((item) => pruned(items, item)) : value;
  if (!isJsonObject(value)) return value;
  const kept = isResource || node["x-kubernetes-embedded-resource"] ? OF_A_RESOURCE : [];
  return Object.fromEntries(
    Object.entries(value).flatMap(([name, field]) => {
      const known = fieldSchema(node, name);
      if (kept.includes(name) || (!known && node[PRESERVE])) return [[name, field]];
      return known && (field !== null || known.nullable) ? [[name, pruned(known, field)]] : [];
    }),
  );
}
