/** After a refresh, the next waits this many times as long as it took. */
const REST_FACTOR = 4;
const LONGEST_REST_MS = 5000;

/**
 * Lets any number of requests share one refresh, and keeps refreshing to a small part of the time. A slow refresh is
 * usually the first, and says little about the next, so the rest is capped.
 */
export function throttled(refresh: () => Promise<void>, nowMs = (): number => performance.now()): () => Promise<void> {
  let running: Promise<void> | undefined;
  let restUntilMs = 0;
  return async () => {
    const startedAtMs = nowMs();
    if (startedAtMs < restUntilMs) return;
    await (running ??= refresh()
      .then(() => void (restUntilMs = nowMs() + Math.min(REST_FACTOR * (nowMs() - startedAtMs), LONGEST_REST_MS)))
      .finally(() => (running = undefined)));
  };
}
