import { z } from "zod";
import { appliedSchema } from "./applied.js";
import { formatSchema, objectSchema } from "./format.js";
import { targetSchema } from "./write.js";

/** For an object in another cluster: as in the write's target. */
const origin = { remote: z.string().optional(), incarnation: z.string().optional() };

/** What the API server said about one object: its state, or that the object with this UID is gone. */
const observedStateSchema = z.union([
  z.object({ id: z.string(), object: objectSchema, applied: appliedSchema.optional(), ...origin }),
  z.object({ id: z.string(), goneUid: z.string(), ...origin }),
]);
export type ObservedState = z.infer<typeof observedStateSchema>;

/** A Kubernetes Event as it is stored, so that a repeat can be counted on it with one request. */
export const storedEventSchema = z.object({ count: z.int(), resourceVersion: z.string() });
export type StoredEvent = z.infer<typeof storedEventSchema>;

/** Of the API server's refusal: its reason, such as `Forbidden`, and the HTTP status. */
const refusal = { reason: z.string().optional(), code: z.int().optional() };

const writeResultSchema = z.object({
  /** `skipped`: an earlier write failed, the decision was fenced, or the write was held back for the reason in `message`. */
  status: z.enum(["applied", "conflict", "failed", "skipped"]),
  message: z.string().optional(),
  ...refusal,
  /** The response to an applied write, or the current object after a conflict. */
  saw: observedStateSchema.optional(),
  /** What the API server warned of, and what it ignored. */
  warnings: z.array(z.string()).optional(),
  event: storedEventSchema.optional(),
  /** It was sent to another cluster, and got no answer. It may have created this object. */
  doubt: targetSchema.optional(),
});
export type WriteResult = z.infer<typeof writeResultSchema>;

export const resultSchema = z.object({
  run: z.string(),
  part: z.int(),
  key: z.string(),
  /**
   * `fenced`: the worker no longer held the partition. A failed Event leaves the status at `applied`, and so does any
   * write of a decision that settles.
   */
  status: z.enum(["applied", "conflict", "failed", "fenced"]),
  message: z.string().optional(),
  /** One for each of the decision's writes. */
  writes: z.array(writeResultSchema),
  /** The IDs of the decision's `doubts` that were looked up. */
  checked: z.array(z.string()).optional(),
  /** For a fetch. With the status `applied` and no object, there is none. */
  fetched: z.object({ object: objectSchema.optional(), applied: appliedSchema.optional(), ...refusal }).optional(),
});
export type Result = z.infer<typeof resultSchema>;

/** One message in RESULTS. If redelivery gave a part two results, the first counts. */
export const resultBatchSchema = z.object({
  v: formatSchema,
  controller: z.string(),
  writer: z.string(),
  atMs: z.number(),
  results: z.array(resultSchema),
});
export type ResultBatch = z.infer<typeof resultBatchSchema>;

export function partId({ run, part }: { readonly run: string; readonly part: number }): string {
  return `${run}/${part}`;
}
