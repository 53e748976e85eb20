import { setTimeout as sleep } from "node:timers/promises";

export interface WaitOptions {
  timeoutMs?: number;
  intervalMs?: number;
  /** Ends the wait early, with the signal's reason as the error. */
  signal?: AbortSignal;
}

export const DEFAULT_WAIT_MS = 60_000;

type Falsy = false | 0 | "" | null | undefined;

/**
 * Polls until `condition` gives a truthy value, and returns that value. A condition that throws counts as "not yet",
 * and its last error is part of the timeout's message. The limit holds even if the condition never settles.
 */
export async function waitFor<T>(
  description: string,
  condition: () => T | Falsy | Promise<T | Falsy>,
  { timeoutMs = DEFAULT_WAIT_MS, intervalMs = 25, signal }: WaitOptions = {},
): Promise<T> {
  signal?.throwIfAborted();
  let lastError: unknown;
  let over = false;
  let giveUp!: (reason: unknown) => void;
  const givenUp = new Promise<never>((_, reject) => (giveUp = reject));
  const onAbort = (): void => giveUp(signal?.reason);
  signal?.addEventListener("abort", onAbort);
  const timer = setTimeout(() => {
    const detail = lastError instanceof Error ? `: ${lastError.message}` : "";
    giveUp(new Error(`Timed out after ${timeoutMs} ms waiting for ${description}${detail}`, { cause: lastError }));
  }, timeoutMs);

  async function poll(): Promise<T> {
    while (!over) {
      try {
        const value = await condition();
        if (value) return value;
        lastError = undefined;
      } catch (error) {
        lastError = error;
      }
      await sleep(intervalMs);
    }
    return givenUp;
  }

  try {
    return await Promise.race([poll(), givenUp]);
  } finally {
    over = true;
    clearTimeout(timer);
    signal?.removeEventListener("abort", onAbort);
  }
}
