import type { Violation } from "./checks/checks.js";
import { runScenario } from "./run.js";
import type { Scenario } from "./scenario.js";

const MOST_TRIES = 300;

/** Scenarios that are a little smaller, boldest first. */
function* smaller({ settings, steps }: Scenario, from: number): Generator<[Scenario, size: number]> {
  for (let size = Math.min(from, Math.ceil(steps.length / 2)); size >= 1; size >>= 1) {
    for (let end = steps.length; end > 0; end -= size)
      yield [{ settings, steps: [...steps.slice(0, Math.max(0, end - size)), ...steps.slice(end)] }, size];
  }
  for (const [service, count] of Object.entries(settings.replicas))
    if (count > 1)
      yield [{ steps, settings: { ...settings, replicas: { ...settings.replicas, [service]: count - 1 } } }, 1];
}

/** Leaves out steps and replicas for as long as the same rule is still broken. */
export async function shrink(scenario: Scenario, { rule }: Violation): Promise<Scenario> {
  let best = scenario;
  let candidates = smaller(best, Infinity);
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    const next = candidates.next();
    if (next.done) break;
    const [candidate, size] = next.value;
    if ((await runScenario(candidate)).violation?.rule !== rule) continue;
    best = candidate;
    candidates = smaller(best, size);
  }
  return best;
}
