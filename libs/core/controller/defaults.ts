// Fills in what a value lacks, as its zod schema says. Unlike parsing, this never fails, drops or transforms anything.
import { z } from "zod";
import { fieldOf, isJsonObject } from "../../sdk/merge-patch.js";
import { fieldSchema, itemSchema } from "./object-schema.js";
import type { Schema } from "./structural-schema.js";

export interface FillOptions {
  /** The CRD's schema for the value. The defaults that it has are left to the API server. */
  readonly served?: Schema;
  /** Also gives each missing required field the empty value of its type. */
  readonly required?: boolean;
}

type Definition = z.core.$ZodTypes["_zod"]["def"];

function emptyValue(def: Definition): unknown {
  switch (def.type) {
    case "object":
    case "record":
      return {};
    case "array":
    case "tuple":
      return [];
    case "string":
      return "";
    case "number":
      return 0;
    case "boolean":
      return false;
    case "enum":
      return Object.values(def.entries)[0];
    case "literal":
      return def.values[0];
    default:
      return undefined;
  }
}

export function withDefaults(schema: z.core.$ZodType, given: unknown, options: FillOptions = {}): unknown {
  const { def } = (schema as z.core.$ZodTypes)._zod;
  const { served, required } = options;
  const value = given === undefined && required ? emptyValue(def) : given;
  switch (def.type) {
    case "default":
    case "prefault":
      if (value !== undefined) return withDefaults(def.innerType, value, options);
      return served?.default === undefined ? withDefaults(def.innerType, def.defaultValue, { required }) : undefined;
    case "optional":
      return withDefaults(def.innerType, value, value === undefined ? { served } : options);
    case "nullable":
    case "nonoptional":
    case "readonly":
    case "catch":
      return withDefaults(def.innerType, value, options);
    case "pipe":
      return withDefaults(def.in, value, options);
    case "lazy":
      return withDefaults(def.getter(), value, options);
    case "intersection":
      return withDefaults(def.right, withDefaults(def.left, value, options), options);
    case "union": {
      const member = def.options.find((option) => z.safeParse(option, value).success);
      return member ? withDefaults(member, value, options) : value;
    }
    case "array":
      if (!Array.isArray(value)) return value;
      return value.map((item) => withDefaults(def.element, item, { required, served: itemSchema(served) }));
    case "object":
    case "record": {
      if (!isJsonObject(value)) return value;
      const shape = def.type === "object" ? def.shape : undefined;
      const rest = def.type === "object" ? def.catchall : def.valueType;
      const fields = Object.keys({ ...value, ...shape }).map((name) => {
        const inner = (fieldOf(shape, name) as z.core.$ZodType | undefined) ?? rest;
        const field = fieldOf(value, name);
        return [name, inner ? withDefaults(inner, field, { required, served: fieldSchema(served, name) }) : field];
      });
      return Object.fromEntries(fields.filter(([, field]) => field !== undefined));
    }
    default:
      return value;
  }
}
