import { z } from "zod";
import type { ControllerDefinition } from "../../sdk/controller.js";
import { parseDuration, type Duration } from "../../sdk/duration.js";
import { DefinitionError } from "../../sdk/errors.js";
import type { Kind } from "../../sdk/kind.js";
import { isJsonObject } from "../../sdk/merge-patch.js";
import { explainIssues } from "./issues.js";

export const nameSchema = z
  .string()
  .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "must be at most 63 lower-case letters, digits and dashes");

export function isKind(value: unknown): value is Kind {
  return isJsonObject(value) && typeof value.plural === "string" && typeof value.statusSubresource === "boolean";
}

const fn = z.custom((value) => typeof value === "function", "must be a function");
const kind = z.custom(isKind, "must be a kind, from `kinds` or `defineKind`");
const derived = z.unknown().optional();
const flag = z.boolean().optional();
const verbs = z.array(z.enum(["create", "patch", "delete"])).optional();
const where = { cluster: derived, fleet: derived, namespace: derived };
const scope = { kind, ...where, labels: derived, fields: derived, metadataOnly: flag };
const readable = { ...scope, optional: flag, indexes: z.record(z.string(), fn).optional() };
const duration = z.custom<Duration>(
  (value) => Number(typeof value === "string" ? parseDuration(value) : value) > 0,
  'must be a duration such as "5m"',
);
const orKind = (schema: z.ZodType): z.ZodType =>
  z.preprocess((value) => (isKind(value) || !isJsonObject(value) ? { kind: value } : value), schema);

const forSchema = orKind(z.strictObject({ ...scope, when: fn.optional(), handler: fn.optional() }));

const webhookSchema = z.strictObject({
  name: z.string().regex(/^[a-z0-9-]+(\.[a-z0-9-]+){2,}$/, "must have three parts, such as defaults.example.com"),
  path: z
    .string()
    .regex(/^(\/[a-z0-9]([a-z0-9.-]*[a-z0-9])?)+$/, "must be a lower-case path such as /defaults")
    .optional(),
  type: z.enum(["mutating", "validating"]).optional(),
  kind,
  rules: z
    .array(
      z.strictObject({
        operations: z.array(z.enum(["CREATE", "UPDATE", "DELETE"])).min(1),
        subresource: z.string().optional(),
      }),
    )
    .min(1),
  labels: derived,
  settings: derived,
  failurePolicy: z.enum(["Fail", "Ignore"]).optional(),
  matchPolicy: z.enum(["Exact", "Equivalent"]).optional(),
  timeoutSeconds: z.int().min(1).max(30).optional(),
  admit: fn,
});

const definitionSchema = z.strictObject({
  name: nameSchema,
  settings: z.custom((value) => value instanceof z.ZodType, "must be a zod 4 schema").optional(),
  for: z.custom((value) => value !== undefined, "is missing. Name the kind to reconcile: for: { kind }"),
  owns: z.array(orKind(z.strictObject({ ...readable, when: fn.optional(), ownOnly: flag }))).optional(),
  watches: z
    .array(
      orKind(
        z
          .strictObject({ ...readable, when: fn.optional(), map: fn.optional(), handler: fn.optional() })
          .refine(
            (watch) => !watch.map !== !watch.handler,
            "needs either `map` or `handler`, to say which keys to run",
          ),
      ),
    )
    .optional(),
  reads: z.array(orKind(z.strictObject(readable))).optional(),
  families: z
    .array(
      z.strictObject({ groups: derived, ...where, labels: derived, metadataOnly: flag, when: fn.optional(), verbs }),
    )
    .optional(),
  fetches: z.array(orKind(z.strictObject({ kind, ...where }))).optional(),
  writes: z
    .array(
      orKind(
        z.strictObject({
          kind,
          ...where,
          verbs,
          subresources: z.array(z.string().regex(/^[a-z]+$/)).optional(),
          escalate: flag,
          bind: derived,
        }),
      ),
    )
    .optional(),
  events: z.union([z.literal(false), z.strictObject({ source: z.string().min(1) })]).optional(),
  webhooks: z.array(webhookSchema).optional(),
  concurrency: z.int().min(1).optional(),
  timeout: duration.optional(),
  backoff: derived,
  resync: derived,
  limits: derived,
  setup: fn.optional(),
  finalizer: z.strictObject({ name: z.string().min(1), cleanup: fn }).optional(),
  reconcile: fn,
  gone: fn.optional(),
  onError: fn.optional(),
});

const derivedSchema = z.object({
  for: forSchema,
  backoff: z.strictObject({ initial: duration.optional(), max: duration.optional() }).optional(),
  resync: duration.optional(),
  limits: z
    .record(
      z.string(),
      z
        .strictObject({ perSecond: z.number().positive().optional(), concurrency: z.int().min(1).optional() })
        .refine(({ perSecond, concurrency }) => perSecond ?? concurrency, "needs `perSecond`, `concurrency` or both"),
    )
    .optional(),
});

function check(schema: z.ZodType, value: unknown): void {
  const { error } = schema.safeParse(value);
  if (error) throw new DefinitionError(explainIssues(error, schema).join("; "));
}

/** Checks what the compiler cannot: plain JavaScript has no types, and a misspelled field would be ignored. */
export function checkDefinition(value: unknown): ControllerDefinition {
  if (!isJsonObject(value))
    throw new DefinitionError("This is not a controller. Make one with defineController({ ... }).");
  check(definitionSchema, value);
  return value as unknown as ControllerDefinition;
}

/** Checks the parts that may be functions of the settings, which `checkDefinition` does not have. */
export function checkDerived(parts: Record<keyof typeof derivedSchema.shape, unknown>): void {
  check(derivedSchema, parts);
}
