import { type LocalProcess, waitFor } from "../../../libs/tooling/stack/index.js";

const START_LIMIT_MS = 300_000;

/** Waits for a condition, but gives up as soon as one of the programs that it depends on has ended. */
export function waitOn(
  programs: readonly LocalProcess[],
  what: string,
  condition: () => Promise<unknown>,
): Promise<unknown> {
  const death = new AbortController();
  for (const program of programs)
    void program.exited.then(() =>
      death.abort(new Error(`A program ended during the wait for ${what}:\n${program.tail()}`)),
    );
  return waitFor(what, condition, { timeoutMs: START_LIMIT_MS, intervalMs: 250, signal: death.signal });
}
