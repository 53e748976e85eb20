import { z } from "zod";
import { appliedSchema } from "./applied.js";
import { effectSchema } from "./decision.js";
import { formatSchema, objectSchema } from "./format.js";

/** The latest call of an effect with one name and input. Only in an export with stand-ins can it lack `ended`. */
const keptEffectSchema = effectSchema.omit({ steps: true }).extend({
  /** When its run began. */
  atMs: z.number(),
  /** It made writes from inside its function. */
  wrote: z.literal(true).optional(),
  /** As in a run's record, for its own values. */
  hidden: z.array(z.string()).optional(),
});
export type KeptEffect = z.infer<typeof keptEffectSchema>;

/** What a fetch or a write last showed of an object that no input holds whole. Without `object`, there was none. */
const keptObjectSchema = z.object({
  id: z.string(),
  atMs: z.number(),
  object: objectSchema.optional(),
  applied: appliedSchema.optional(),
});
export type KeptObject = z.infer<typeof keptObjectSchema>;

/** What one key's runs last learned from outside the log. It outlasts the history window, for `reckon plan`. */
export const memoSchema = z.object({
  v: formatSchema,
  key: z.string(),
  /** Of the key's object. */
  uid: z.string(),
  cluster: z.string(),
  /** The latest first, in both. */
  effects: z.array(keptEffectSchema),
  objects: z.array(keptObjectSchema),
});
export type Memo = z.infer<typeof memoSchema>;
