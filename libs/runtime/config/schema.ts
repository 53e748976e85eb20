import { z } from "zod";
import { nameSchema } from "../../core/controller/definition.js";
import { parseDuration } from "../../sdk/duration.js";
import { parseQuantity } from "../../sdk/quantity.js";
import { parseSelector } from "../../sdk/selector.js";
import { deploySchema } from "./deploy-schema.js";

/** A key with nothing after it, as when all its lines are commented out, reads as absent. */
const orEmpty = <Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema>> =>
  z.preprocess((value) => value ?? {}, schema);

function durationMs(atLeast: string): z.ZodType<number> {
  return z.unknown().transform((value, ctx) => {
    const ms = typeof value === "string" || value === 0 ? parseDuration(String(value)) : undefined;
    if (ms !== undefined && ms >= (parseDuration(atLeast) ?? 0)) return ms;
    const cause =
      ms === undefined
        ? 'is not a duration. Write it like "30s", "10m" or "36h"'
        : `is too short. Use at least ${atLeast}`;
    ctx.addIssue({ code: "custom", message: `${JSON.stringify(value)} ${cause}` });
    return z.NEVER;
  });
}

const bytes = z.unknown().transform((value, ctx) => {
  const count = Number((parseQuantity(value) ?? 0n) / 1_000_000_000n);
  if (count >= 1024 * 1024 && Number.isSafeInteger(count)) return count;
  ctx.addIssue({
    code: "custom",
    message: `${JSON.stringify(value)} is not a size of at least 1Mi. Write it like "500Mi" or "2Gi"`,
  });
  return z.NEVER;
});

const clusterSchema = z.strictObject({
  kubeconfig: z.string().min(1).optional(),
  context: z.string().min(1).optional(),
});
export type ClusterSettings = z.infer<typeof clusterSchema>;

const selector = z.union([z.string(), z.record(z.string(), z.string())]).superRefine((value, ctx) => {
  try {
    parseSelector(value);
  } catch (error) {
    ctx.addIssue({ code: "custom", message: (error as Error).message });
  }
});

const fleetSchema = z.strictObject({
  secrets: z.strictObject(
    {
      namespace: nameSchema,
      labels: selector.nullish(),
      key: z.string().min(1).default("value"),
      suffix: z.string().nullish(),
    },
    {
      error: (issue) =>
        issue.code === "invalid_type" ? 'must be written as "secrets: { namespace: NAME }"' : undefined,
    },
  ),
});

const entrySchema = z.strictObject(
  {
    use: z.string().min(1),
    name: nameSchema.optional(),
    cluster: z.string().default("default"),
    settings: orEmpty(z.record(z.string(), z.unknown())),
    concurrency: z.int().min(1).max(10_000).optional(),
    timeout: durationMs("1ms").optional(),
    rollout: z.enum(["gradual", "together"]).default("gradual"),
  },
  { error: (issue) => (issue.code === "invalid_type" ? 'must be written as "- use: NAME-OR-PATH"' : undefined) },
);
export type ControllerEntry = z.infer<typeof entrySchema>;

const NO_CONTROLLERS = 'must list at least one controller, each as "- use: NAME-OR-PATH"';

/** The configuration file, with every default. Durations come out in milliseconds. */
export const configSchema = z.strictObject({
  name: nameSchema.default("reckon"),
  clusters: orEmpty(z.record(nameSchema, orEmpty(clusterSchema))),
  fleets: orEmpty(z.record(nameSchema, orEmpty(fleetSchema))),
  controllers: z.array(entrySchema, NO_CONTROLLERS).min(1, NO_CONTROLLERS),
  bus: orEmpty(z.strictObject({ replicas: z.int().min(1).max(5).default(1), maxBytes: bytes.prefault("1Gi") })),
  webhooks: orEmpty(z.strictObject({ systemNamespaces: z.enum(["skip", "cover"]).optional() })),
  deploy: orEmpty(deploySchema),
  historyWindow: durationMs("1s").prefault("24h"),
  watchTimeout: durationMs("2s").prefault("45s"),
  drainTimeout: durationMs("0s").prefault("500ms"),
});
export type ConfigValues = z.infer<typeof configSchema>;
