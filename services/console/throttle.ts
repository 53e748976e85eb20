import { setTimeout } from "node:timers/promises";

/** After a refresh, the next waits this many times as long as it took. */
const REST_FACTOR = 4;
const LONGEST_REST_MS = 5000;
const PATIENCE_MS = 1000;

/**
 * Lets any number of requests share one refresh, and keeps refreshing to a small part of the time. Once there is
 * something to answer from, a request waits only briefly for a slow refresh.
 */
export function throttled(
  refresh: () => Promise<void>,
  nowMs = (): number => performance.now(),
  shortestRestMs = 0,
): () => Promise<void> {
  let running: Promise<void> | undefined;
  let restUntilMs: number | undefined;
  const restAfter = (tookMs: number): number =>
    Math.max(shortestRestMs, Math.min(REST_FACTOR * tookMs, LONGEST_REST_MS));
  return async () => {
    const startedAtMs = nowMs();
    if (startedAtMs < (restUntilMs ?? 0)) return;
    running ??= refresh()
      .then(() => void (restUntilMs = nowMs() + restAfter(nowMs() - startedAtMs)))
      .finally(() => (running = undefined));
    await (restUntilMs === undefined ? running : Promise.race([running, setTimeout(PATIENCE_MS)]));
  };
}
