import { z } from "zod";
import { formatSchema } from "./format.js";

/** Who may use one of a controller's `limits`. Members that have left count for nothing in it. */
export const limitSchema = z.object({
  v: formatSchema,
  /** The workers that have effects waiting. Only the first may start any. */
  line: z.array(z.string()),
  /** By worker: its effects under way. That of the first in line may be too low. */
  busy: z.record(z.string(), z.int()),
  /** By the bus's clock: no earlier worker has started an effect since. If absent, the time of this message. */
  quietSinceMs: z.number().optional(),
});
export type LimitState = z.infer<typeof limitSchema>;
