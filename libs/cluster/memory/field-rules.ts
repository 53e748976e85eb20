import { structuralSchema, type Schema } from "../../core/controller/structural-schema.js";
import { builtInRules, isBuiltIn, type FieldRule, type FieldRules } from "../../core/writes/built-in-fields.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf } from "../../sdk/merge-patch.js";

const itemsOf = (schema: Schema | undefined): Schema | undefined =>
  typeof schema?.items === "object" ? schema.items : schema;

function ruleIn(root: Schema, path: readonly string[]): FieldRule {
  let [schema, entry, preserves]: [Schema | undefined, boolean, boolean] = [root, false, false];
  for (const name of path) {
    const { properties, additionalProperties: rest }: Schema = itemsOf(schema) ?? {};
    if (schema) preserves = itemsOf(schema)?.["x-kubernetes-preserve-unknown-fields"] === true;
    const named = fieldOf(properties, name) as Schema | undefined;
    [schema, entry] = [named ?? (typeof rest === "object" ? rest : undefined), !named];
  }
  const [listType, item] = [schema?.["x-kubernetes-list-type"], itemsOf(schema)];
  const names = listType === "map" ? (schema?.["x-kubernetes-list-map-keys"] as string[]) : undefined;
  return {
    entry,
    untyped: preserves && !schema,
    set: listType === "set",
    atomic: item?.["x-kubernetes-map-type"] === "atomic",
    keys: names && Object.fromEntries(names.map((name) => [name, item?.properties?.[name]?.default])),
  };
}

/** A schema that gives no CRD belongs to a kind whose CRD comes from elsewhere, and says nothing of merging. */
function schemaOf(schema: Kind["spec"]): Schema {
  try {
    return schema ? structuralSchema(schema) : {};
  } catch {
    return {};
  }
}

/** How the API server would merge a kind's fields. For a custom kind, the `x-kubernetes-*` keys of its schemas say. */
export function fieldRulesOf(type: Pick<Kind, "apiVersion" | "kind" | "spec" | "status">): FieldRules {
  const builtIn = builtInRules(type);
  if (isBuiltIn(type)) return builtIn;
  const [spec, status] = [schemaOf(type.spec), schemaOf(type.status)];
  return (path) => (path[0] === "metadata" ? builtIn(path) : ruleIn({ properties: { spec, status } }, path));
}
