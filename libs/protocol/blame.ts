import { z } from "zod";

/** What a controller's code is working on: a key's run, the triggers for the event at `seq`, or else an index. */
const taskSchema = z.object({ controller: z.string(), key: z.string().optional(), seq: z.int().optional() });
export type Task = z.infer<typeof taskSchema>;

/** The task whose code ended a worker's thread. `message` says how, and what to do about it. */
export const blameSchema = z.object({ ...taskSchema.shape, message: z.string() });
export type Blame = z.infer<typeof blameSchema>;

/** A key that a worker is running, and that may have killed its predecessor. `alone`: it is under suspicion twice. */
export const trialSchema = z.object({ controller: z.string(), key: z.string(), alone: z.literal(true).optional() });
export type Trial = z.infer<typeof trialSchema>;
