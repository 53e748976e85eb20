import type { RunOutcome } from "../../protocol/decision.js";
import type { Result } from "../../protocol/result.js";
import { withAdvice } from "../writes/advice.js";

/** When a controller's keys run by themselves: its `backoff` and its `resync`. */
export interface Timing {
  readonly initialMs: number;
  readonly maxMs: number;
  readonly resyncMs?: number;
}

export const DEFAULT_BACKOFF: Timing = { initialMs: 5, maxMs: 1_000_000 };
/** A run that blocked the process stalled every other key too, so it does not get the quick first retries. */
export const BLOCKED_BACKOFF_MS = 30_000;
/** Runs in a row that write nothing and ask to run again at once. After this many, each waits a little. */
const FREE_REPEATS = 100;
const REPEAT_DELAY_MS = 50;
/** Conflicts in a row that are simply run again. More than this is a fight, and backs off like a failure. */
const FREE_CONFLICTS = 5;

/** What happens to a key after a run. */
export type NextStep =
  | { readonly type: "rest" }
  /** At once. After a conflict the key keeps its timer and its count of failures. */
  | { readonly type: "again"; readonly cause: "conflict" | "requeue" }
  | { readonly type: "sleep"; readonly delayMs: number }
  | { readonly type: "retry"; readonly delayMs: number; readonly error: string }
  | { readonly type: "give-up"; readonly error: string }
  /** The key is still unfinished, and is its next owner's to run. */
  | { readonly type: "hand-over" };

/** The delay after a failure that follows `attempt` earlier ones. */
export function backoffMs(attempt: number, { initialMs, maxMs } = DEFAULT_BACKOFF): number {
  return Math.ceil(Math.min(initialMs * 2 ** attempt, maxMs));
}

/** The delay after a run that ended its worker, and followed this many such runs. */
export function quarantineMs(earlier: number): number {
  return Math.min(BLOCKED_BACKOFF_MS * 2 ** earlier, DEFAULT_BACKOFF.maxMs);
}

/** A run that throws after a conflict has failed for its own reason. */
export function endsInConflict(outcome: RunOutcome, result: Pick<Result, "status"> | undefined): boolean {
  return outcome.type === "conflict" || (result?.status === "conflict" && outcome.type !== "error");
}

/** `result` is that of the run's last writes, if it had any. `history` counts what came before this run. */
export function nextStep(
  outcome: RunOutcome,
  result: Pick<Result, "status" | "message"> | undefined,
  history: { readonly attempt: number; readonly conflicts: number; readonly repeats?: number },
  timing = DEFAULT_BACKOFF,
): NextStep {
  const afterMs = outcome.type === "error" ? outcome.afterMs : undefined;
  const retry = (error: string, atLeastMs = 0): NextStep => ({
    type: "retry",
    delayMs:
      afterMs === undefined
        ? Math.max(backoffMs(history.attempt, timing), atLeastMs)
        : Math.max(Math.ceil(afterMs), DEFAULT_BACKOFF.initialMs),
    error,
  });
  const conflict = (error: string): NextStep =>
    history.conflicts < FREE_CONFLICTS ? { type: "again", cause: "conflict" } : retry(error);

  if (result?.status === "fenced") return { type: "hand-over" };
  if (result?.status === "failed") return retry(withAdvice(result.message ?? "A write failed."));
  if (result?.status === "conflict" && endsInConflict(outcome, result)) return conflict(result.message ?? "Conflict.");
  switch (outcome.type) {
    case "done":
      return { type: "rest" };
    case "requeue":
      if (outcome.afterMs > 0) return { type: "sleep", delayMs: outcome.afterMs };
      if ((history.repeats ?? 0) >= FREE_REPEATS) return { type: "sleep", delayMs: REPEAT_DELAY_MS };
      return { type: "again", cause: "requeue" };
    case "conflict":
      return conflict(outcome.message);
    case "error":
      return retry(withAdvice(outcome.message));
    case "terminal":
      return { type: "give-up", error: outcome.message };
    case "aborted":
      if (outcome.reason === "handover") return { type: "hand-over" };
      return retry(outcome.message, outcome.reason === "blocked" ? BLOCKED_BACKOFF_MS : 0);
  }
}
