import { timestamp } from "./object.js";

export interface Condition {
  readonly type: string;
  readonly status: "True" | "False" | "Unknown";
  readonly reason: string;
  readonly message: string;
  readonly observedGeneration?: number;
}

/** A condition as it may be found on an object: only `type` is certain. */
export interface StoredCondition {
  readonly type: string;
  readonly status?: string;
  readonly reason?: string;
  readonly message?: string;
  readonly observedGeneration?: number;
  readonly lastTransitionTime?: string;
}

/**
 * Replaces the first condition of the same type where it stands, or appends one. `lastTransitionTime` becomes `now`
 * only if the status differs. Other conditions are kept as they are.
 */
export function mergeCondition(
  conditions: readonly StoredCondition[] | undefined,
  condition: Condition,
  now: Date,
): StoredCondition[] {
  const list = conditions ?? [];
  const index = list.findIndex(({ type }) => type === condition.type);
  const existing = list[index];
  const lastTransitionTime = existing?.status === condition.status ? existing.lastTransitionTime : timestamp(now);
  const merged = lastTransitionTime === undefined ? condition : { ...condition, lastTransitionTime };
  return existing ? list.with(index, merged) : [...list, merged];
}
