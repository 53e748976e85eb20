import { expect } from "vitest";

/** Waits until a requeue has run this object since `sinceMs`, and checks that no requeue ever ran it early. */
export async function expectTimerToFire({ recorded }, name: string, sinceMs: number) {
  let runs;
  const isFired = ({ startedAtMs, causes }) => startedAtMs >= sinceMs && causes.some(({ type }) => type === "requeue");
  await expect.poll(async () => (runs = await recorded.runs(name)).some(isFired)).toBe(true);

  for (const { run, startedAtMs, outcome } of runs)
    for (const next of runs.filter(({ causes }) => causes.some((cause) => cause.run === run)))
      expect(next.startedAtMs - startedAtMs).toBeGreaterThanOrEqual(outcome.afterMs);
}
