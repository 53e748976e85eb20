import { createHash } from "node:crypto";
import { isResync, type Cause } from "../../protocol/decision.js";
import { FORMAT } from "../../protocol/format.js";
import type { Timer } from "../../protocol/timer.js";
import { quarantineMs, type NextStep } from "./next-step.js";

/** A delayed trigger. */
export interface Wake {
  readonly dueAtMs: number;
  readonly cause: Cause;
}

/** Delayed triggers merge to the earliest. Returns `timer` itself if it already is. */
export function withWake(key: string, timer: Timer | undefined, wake: Wake): Timer {
  if (timer?.dueAtMs !== undefined && timer.dueAtMs <= wake.dueAtMs) return timer;
  return { v: FORMAT, key, attempt: 0, ...timer, ...wake };
}

/** A finished run replaces the key's timer. The caller merges in any delayed trigger that came during the run. */
export function timerAfterRun(
  key: string,
  timer: Timer | undefined,
  step: NextStep,
  { run, onTrial }: { readonly run: string; readonly onTrial?: string },
  nowMs: number,
): Timer | undefined {
  const brokeIn = onTrial !== undefined &&
    (timer?.error === undefined || timer.brokeIn === onTrial) && { brokeIn: onTrial };
  const attempt = (timer?.attempt ?? 0) + 1;
  const failure = (error: string): Partial<Timer> => ({ error, failedAtMs: Math.floor(nowMs), ...brokeIn });
  switch (step.type) {
    case "rest":
      return undefined;
    case "again":
      if (step.cause === "conflict")
        return timer?.quarantined === undefined ? timer : { ...timer, quarantined: undefined };
      // A key that its timer woke is in no checkpoint yet. Removing the timer would leave no sign that it must run again.
      if (!timer || (timer.error === undefined && (timer.dueAtMs ?? Infinity) <= nowMs)) return timer;
      return { v: FORMAT, key, attempt: 0, dueAtMs: Math.floor(nowMs), cause: { type: "requeue", run } };
    case "hand-over":
      return timer;
    case "sleep":
      return { v: FORMAT, key, attempt: 0, dueAtMs: Math.ceil(nowMs + step.delayMs), cause: { type: "requeue", run } };
    case "retry":
      return {
        v: FORMAT,
        key,
        attempt,
        dueAtMs: nowMs + step.delayMs,
        cause: { type: "retry", run },
        ...failure(step.error),
      };
    case "give-up":
      return { v: FORMAT, key, attempt: 0, cause: { type: "retry", run }, ...failure(step.error) };
  }
}

/**
 * Brings the timer that a run left forward to the key's next resync. Each key has a fixed place in the period, so keys
 * stay spread however they were started. A retry keeps its time. `before` is kept if it says the same.
 */
export function withResync(
  key: string,
  timer: Timer | undefined,
  { before, run, periodMs }: { readonly before: Timer | undefined; readonly run: string; readonly periodMs: number },
  nowMs: number,
): Timer | undefined {
  const placeMs = createHash("sha256").update(key).digest().readUIntBE(0, 6) % periodMs;
  const dueAtMs = placeMs + (Math.floor((nowMs - placeMs) / periodMs) + 1) * periodMs;
  if (timer?.dueAtMs !== undefined && (timer.dueAtMs <= dueAtMs || timer.error !== undefined)) return timer;
  if (before?.dueAtMs === dueAtMs && isResync(before.cause) && (before.error ?? timer?.error) === undefined)
    return before;
  return { v: FORMAT, key, attempt: 0, ...timer, dueAtMs, cause: { type: "requeue", run, resync: true } };
}

/** The key's code ended a worker of this revision. That run has no record, so the cause names none. */
export function timerAfterCrash(
  key: string,
  timer: Timer | undefined,
  { error, revision }: { readonly error: string; readonly revision: string },
  nowMs: number,
): Timer {
  const attempt = timer?.attempt ?? 0;
  const dueAtMs = nowMs + quarantineMs(timer?.quarantined === undefined ? 0 : attempt);
  return {
    v: FORMAT,
    key,
    attempt: attempt + 1,
    dueAtMs,
    cause: { type: "retry", run: "" },
    error,
    failedAtMs: Math.floor(nowMs),
    quarantined: revision,
  };
}
