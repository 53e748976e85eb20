import { z } from "zod";
import type { Stored } from "./object.js";
import type { Quantity } from "./quantity.js";
import { OFFERED, TYPES, type FieldFacts, type Models } from "./schema-table.js";

/** An object schema, so that `pick`, `omit`, `partial` and `extend` work on it. */
type ObjectSchema<T> = z.ZodObject<
  {
    -readonly [Field in keyof T]-?: undefined extends T[Field]
      ? z.ZodOptional<z.ZodType<NonNullable<T[Field]>, NonNullable<T[Field]>>>
      : z.ZodType<T[Field], T[Field]>;
  },
  z.core.$strict
>;

/** What a template may say of the object that is made from it. */
interface TemplateMeta {
  readonly name?: string;
  readonly generateName?: string;
  readonly namespace?: string;
  readonly labels?: Readonly<Record<string, string>>;
  readonly annotations?: Readonly<Record<string, string>>;
  readonly finalizers?: readonly string[];
}

type Schemas = { readonly [Name in keyof Models]: ObjectSchema<Stored<Models[Name]>> } & {
  readonly IntOrString: z.ZodType<number | string, number | string>;
  readonly ObjectMeta: ObjectSchema<TemplateMeta>;
  /** A whole number is read as text, which is how the built-in kinds hold a quantity. */
  readonly Quantity: z.ZodType<string, Quantity>;
};

const QUANTITY = /^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$/;
const NOT_A_QUANTITY = 'expected a quantity such as 2, "0.5", "500m" or "2Gi"';
const ATOMIC = { "x-kubernetes-map-type": "atomic" };

/** Go writes a time that is not set as `null`. The type of a time is text, so that reads as absent. */
const time = (): z.ZodType =>
  z.iso
    .datetime({ offset: true })
    .nullable()
    .transform((text) => text ?? undefined);

const LEAVES: Readonly<Record<string, () => z.ZodType>> = {
  boolean: z.boolean,
  int32: z.int32,
  int64: z.int,
  string: z.string,
  Time: time,
  IntOrString: () => z.union([z.int(), z.string()], "expected a whole number or a string"),
  Quantity: () => z.union([z.int(), z.string().regex(QUANTITY, NOT_A_QUANTITY)], NOT_A_QUANTITY).transform(String),
  ObjectMeta: () =>
    z
      .strictObject({
        name: z.string(),
        generateName: z.string(),
        namespace: z.string(),
        labels: z.record(z.string(), z.string()),
        annotations: z.record(z.string(), z.string()),
        finalizers: z.array(z.string()),
        creationTimestamp: time(),
      })
      .partial(),
};

function valueSchema({ type, within, keys }: FieldFacts): z.ZodType {
  const item = schemaNamed(type);
  switch (within) {
    case undefined:
      return item;
    case "list":
      return keys
        ? z.array(item).meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys })
        : z.array(item);
    case "set":
      return z.array(item).meta({ "x-kubernetes-list-type": "set" });
    case "record":
      return z.record(z.string(), item);
    case "atomic-record":
      return z.record(z.string(), item).meta(ATOMIC);
  }
}

function fieldSchema(facts: FieldFacts): z.ZodType {
  const schema = facts.required ? valueSchema(facts) : valueSchema(facts).optional();
  // The default is for the CRD alone. Parsing adds nothing to an object.
  return facts.default === undefined ? schema : schema.meta({ default: facts.default });
}

function build(name: string): z.ZodType {
  const [leaf, facts] = [LEAVES[name], TYPES[name]];
  if (leaf) return leaf();
  if (!facts) throw new TypeError(`The table of schemas lacks ${name}.`);
  const fields = Object.entries(facts.fields).map(([field, about]) => [field, fieldSchema(about)] as const);
  const schema = z.strictObject(Object.fromEntries(fields));
  return facts.atomic ? schema.meta(ATOMIC) : schema;
}

const built = new Map<string, z.ZodType>();

function schemaNamed(name: string): z.ZodType {
  const schema = built.get(name) ?? build(name);
  built.set(name, schema);
  return schema;
}

const getters = [...OFFERED, "IntOrString", "ObjectMeta", "Quantity"].map(
  (name) => [name, { enumerable: true, get: () => schemaNamed(name) }] as const,
);

/**
 * Schemas of the Kubernetes types that specs embed, typed as in `kinds`. Each refuses a field that it does not know,
 * and is built when it is first used.
 */
export const schemas = Object.freeze(Object.defineProperties({}, Object.fromEntries(getters))) as Schemas;
