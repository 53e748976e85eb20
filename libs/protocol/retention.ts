import { z } from "zod";
import { formatSchema, seqSchema } from "./format.js";
import type { Checkpoint } from "./state.js";

/** A moment that history can be cut at: every later decision reads only what these positions keep. */
const horizonSchema = z.object({
  atMs: z.number(),
  /** Decisions after this position can be replayed in full. */
  replayableAfter: seqSchema,
  /** Messages up to these positions can go, except those that `held` keeps. */
  decisions: seqSchema,
  results: seqSchema,
  /** For each source: the state at this position, and every later event, must stay. */
  events: z.record(z.string(), seqSchema),
});
export type Horizon = z.infer<typeof horizonSchema>;

export const retentionSchema = z.object({
  v: formatSchema,
  generation: z.string(),
  /** Where history begins. It is stored before anything is removed. */
  floor: horizonSchema.optional(),
  /** By controller: where its messages begin, if its checkpoints keep some from before the floor. */
  held: z.object({ decisions: z.record(z.string(), seqSchema), results: z.record(z.string(), seqSchema) }).optional(),
  /** The `historyWindow` of the watcher that compacts. */
  windowMs: z.number().optional(),
  /** For each source: how far the removal has got. */
  swept: z.record(z.string(), seqSchema),
  /** The horizons that may become the floor later, oldest first. */
  horizons: z.array(horizonSchema),
});
export type Retention = z.infer<typeof retentionSchema>;

/**
 * Whether compaction has left everything that a successor needs to go on from this checkpoint. Only events count: a key
 * whose decision or result is gone runs again in any case, since it is unfinished or its trigger is replayed.
 */
export function isResumable(
  checkpoint: Checkpoint,
  { sources }: { readonly controller: string; readonly sources: readonly string[] },
  retention: Retention | undefined,
): boolean {
  return sources.every((id) => (checkpoint.positions[id] ?? -1) >= (retention?.floor?.events[id] ?? 0));
}
