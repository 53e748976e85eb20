// What a kind says about its CRD beyond its names and schemas.
import { z, type ZodType } from "zod";
import { DefinitionError } from "./errors.js";
import type { Kind } from "./kind.js";
import type { KubeObject } from "./object.js";

/** A column of `kubectl get`. */
export interface Column {
  readonly name: string;
  /** A JSONPath, such as `.spec.size`. */
  readonly path: string;
  /** Default: what the schema says of the field, else `string`. A `date` is shown as an age. */
  readonly type?: "string" | "integer" | "number" | "boolean" | "date";
  readonly description?: string;
  /** Shown only with `-o wide`. Default: false. */
  readonly wide?: boolean;
}

/** A CEL expression that the API server checks on every write. */
export interface ValidationRule {
  readonly rule: string;
  /** The field that is `self`, such as `.spec.size` or `.spec.ports[*]`. Default: the whole object. */
  readonly path?: string;
  readonly message?: string;
  /** A CEL expression that gives the message. */
  readonly messageExpression?: string;
  readonly reason?: "FieldValueInvalid" | "FieldValueForbidden" | "FieldValueRequired" | "FieldValueDuplicate";
  /** The field that a refusal names, relative to `path`. */
  readonly fieldPath?: string;
  /** Runs a rule that uses `oldSelf` even where there is no old value. `oldSelf` is then an optional. */
  readonly optionalOldSelf?: boolean;
}

/** The fields behind the `scale` subresource, which `kubectl scale` and autoscalers use. */
export interface ScalePaths {
  /** The wanted number, such as `.spec.replicas`. */
  readonly specPath: string;
  /** The observed number, such as `.status.replicas`. */
  readonly statusPath: string;
  /** The Pods' label selector as text, which a HorizontalPodAutoscaler needs. */
  readonly selectorPath?: string;
}

/** What can differ between the versions of a kind. A further version inherits `columns`, `rules` and `scale`. */
export interface VersionDetails {
  /** They replace the default column, Ready. Age comes last, unless one of them has that name. */
  readonly columns?: readonly Column[];
  readonly rules?: readonly ValidationRule[];
  readonly scale?: ScalePaths | false;
  /** Fields that a field selector can name, such as `.spec.color`. */
  readonly selectableFields?: readonly string[];
  /** Clients that use this version get a warning: the standard one, or this text. */
  readonly deprecated?: boolean | string;
}

export interface KindDetails extends VersionDetails {
  readonly shortNames?: readonly string[];
  /** Groups for `kubectl get`, such as `all`. */
  readonly categories?: readonly string[];
}

/** A further version, without the types that `defineKind` checked its converters against. */
export interface FurtherVersion extends VersionDetails {
  readonly spec: ZodType;
  readonly status?: ZodType;
  readonly toStored: (object: KubeObject) => unknown;
  readonly fromStored: (object: KubeObject) => unknown;
}

/** All that `defineKind` keeps. `Kind` leaves the details out, since a controller has no use for them. */
export interface DetailedKind extends Kind, KindDetails {
  readonly versions?: Readonly<Record<string, FurtherVersion>>;
}

/** The version in an `apiVersion`. */
export function versionOf(apiVersion: string): string {
  return apiVersion.slice(apiVersion.indexOf("/") + 1);
}

function fields<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const known = Object.keys(shape).join(", ");
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? `has the unknown key ${issue.keys.join(", ")}. Use only: ${known}`
        : `must be an object with: ${known}`,
  });
}

const text = (rule: RegExp, message: string): z.ZodString => z.string(message).regex(rule, message);
const list = <Item extends ZodType>(item: Item): z.ZodArray<Item> => z.array(item, "must be a list");
const distinct = (names: readonly string[]): boolean => new Set(names).size === names.length;
const fieldUnder = (roots: string, example: string): z.ZodString =>
  text(new RegExp(`^\\.(${roots})(\\.[\\w-]+)+$`), `must be a path with no brackets, such as "${example}"`);

const LABEL = /^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/;
const names = list(text(LABEL, "must be lower-case letters, digits and dashes, and start with a letter"))
  .refine(distinct, "has a name twice. Remove one")
  .optional();
const schema = z.custom(
  (value) => typeof (value as Partial<ZodType> | undefined)?.safeParse === "function",
  "must be a zod schema: z.object({ ... })",
);
const converter = z.custom((value) => typeof value === "function", "must be a function that converts an object");

const column = fields({
  name: text(/\S/, 'must be a heading, such as "Size"'),
  path: text(/^\.\S/, 'must be a JSONPath that starts with a dot, such as ".spec.size"'),
  type: z.enum(["string", "integer", "number", "boolean", "date"]).optional(),
  description: z.string().optional(),
  wide: z.boolean().optional(),
});

const rule = fields({
  rule: text(/\S/, 'must be a CEL expression, such as "self == oldSelf"'),
  path: text(
    /^\.(spec|status)(\.[\w-]+|\[\*\])*$/,
    'must be a path such as ".spec.size" or ".spec.ports[*]". Leave it out to mean the whole object',
  ).optional(),
  message: text(/^[^\r\n]*\S[^\r\n]*$/, "must be one line of text").optional(),
  messageExpression: text(/\S/, "must be a CEL expression").optional(),
  reason: z.enum(["FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"]).optional(),
  fieldPath: text(/^[.[]\S/, 'must be a path below `self`, such as ".size"').optional(),
  optionalOldSelf: z.boolean().optional(),
})
  .refine(
    (one) => !/[\r\n]/.test(one.rule.trim()) || one.message !== undefined,
    "has a rule of several lines, which Kubernetes takes only with a `message`. Add one",
  )
  .refine(
    (one) => one.optionalOldSelf === undefined || /\boldSelf\b/.test(one.rule),
    "sets optionalOldSelf, but its rule does not use oldSelf. Remove it",
  );

const scale = fields({
  specPath: fieldUnder("spec", ".spec.replicas"),
  statusPath: fieldUnder("status", ".status.replicas"),
  selectorPath: fieldUnder("spec|status", ".status.selector").optional(),
});

const WARNING = "must be true, or one line of at most 256 bytes";
const versionDetails = {
  columns: list(column)
    .refine((all) => distinct(all.map(({ name }) => name.toLowerCase())), "has two with one name. Rename one")
    .optional(),
  rules: list(rule).optional(),
  scale: z.preprocess((value) => (value === false ? undefined : value), scale.optional()).optional(),
  selectableFields: list(fieldUnder("spec|status", ".spec.color"))
    .max(8, "has more than the 8 that Kubernetes allows. Remove some")
    .refine(distinct, "has a path twice. Remove one")
    .optional(),
  deprecated: z
    .union([z.boolean(), text(/^[^\p{C}]+$/u, WARNING)], WARNING)
    .refine((value) => new TextEncoder().encode(String(value)).length <= 256, WARNING)
    .optional(),
};

const furtherVersion = fields({
  spec: schema,
  status: schema.optional(),
  toStored: converter,
  fromStored: converter,
  ...versionDetails,
});

const details = z.object({
  ...versionDetails,
  shortNames: names,
  categories: names,
  versions: z
    .record(z.string().regex(/^[a-z][a-z0-9]{0,62}$/), furtherVersion, {
      error: ({ code }) =>
        code === "invalid_key"
          ? 'is not the name of a version. Use one such as "v2" or "v1beta1", without the group'
          : "must be an object with a key for each version: { v2: { spec, toStored, fromStored } }",
    })
    .optional(),
});

/** Checks the form of a kind's details. Whether their paths exist is checked when the CRD is made. */
export function checkDetails(definition: Pick<Kind, "apiVersion" | "kind">): void {
  const { data, error } = details.safeParse(definition);
  const stored = versionOf(definition.apiVersion);
  const problems = error?.issues.map(({ path, message }) => `${z.core.toDotPath(path)}: ${message}`) ?? [];
  if (Object.hasOwn(data?.versions ?? {}, stored)) {
    problems.push(`versions.${stored}: is the stored version, which apiVersion names. List only the further ones`);
  }
  if (problems.length > 0) throw new DefinitionError(`defineKind of ${definition.kind}: ${problems.join("; ")}.`);
}
