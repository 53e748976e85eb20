import { z } from "zod";
import { causeSchema } from "./decision.js";
import { formatSchema } from "./format.js";

/** A key's one message in TIMERS: when it runs next, and how it has been failing. */
export const timerSchema = z.object({
  v: formatSchema,
  key: z.string(),
  /** Absent after a terminal error: the message then only keeps the error. */
  dueAtMs: z.number().optional(),
  /** Failures in a row. */
  attempt: z.int().nonnegative(),
  cause: causeSchema,
  error: z.string().optional(),
  /** When the run with that error ended. The message's own time changes with every trigger. */
  failedAtMs: z.number().optional(),
  /** The revision under which the key's last run ended a worker. Under it, triggers wait until the timer is due. */
  quarantined: z.string().optional(),
  /** The revision under which the key began to fail, if that was during its gradual rollout. */
  brokeIn: z.string().optional(),
  /** When the timer was set, if this message only repeats an earlier one. */
  sinceMs: z.number().optional(),
});
export type Timer = z.infer<typeof timerSchema>;
