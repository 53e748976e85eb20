import { z, type ZodType } from "zod";
import { parseDuration } from "./duration.js";

/** A setting written as a duration, such as `90s`. The controller gets milliseconds. Default it with `.prefault("1h")`. */
export function durationSetting(): ZodType<number, string | 0> {
  const message = "must be a duration such as 30s, 90m or 1h30m";
  return z.union([z.string(), z.literal(0)], message).transform((text, ctx) => {
    const ms = parseDuration(String(text));
    if (ms !== undefined && ms >= 0) return ms;
    ctx.addIssue(message);
    return z.NEVER;
  });
}
