import { expect } from "vitest";

/** Waits until a timer has run this object since `sinceMs`, and checks that no timer ever ran it early. */
export async function expectTimerToFire({ recorded }, name: string, sinceMs: number) {
  const fired = async () =>
    (await recorded.runs(name)).some(
      ({ startedAtMs, causes }) => startedAtMs >= sinceMs && causes.some(({ type }) => type === "requeue"),
    );
  await expect.poll(fired).toBe(true);

  const runs = await recorded.runs(name);
  for (const { run, startedAtMs, outcome } of runs)
    for (const next of runs.filter(({ causes }) => causes.some((cause) => cause.run === run)))
      expect(next.startedAtMs - startedAtMs).toBeGreaterThanOrEqual(outcome.afterMs);
}
