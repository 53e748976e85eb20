import { basename } from "node:path";
import { BaseSequencer } from "vitest/node";

/** The files that take longest, which would otherwise leave one worker busy alone at the end. */
const FIRST = [
  "bus-faults",
  "replicas",
  "process-faults",
  "chaos",
  "cluster-faults",
  "webhook",
  "pipeline",
  "views",
  "exact-writes",
  "deletion",
  "differential",
  "package",
  "history",
  "dev",
  "tour",
  "security",
  "extremes",
  "supervisor",
  "bench",
  "console-browser",
];

function rankOf({ project, moduleId }) {
  if (project.name === "simulation") return FIRST.length + (basename(moduleId) === "seeded.test.ts" ? 1 : 2);
  if (project.name !== "integration") return FIRST.length + 3;
  const rank = FIRST.indexOf(basename(moduleId, ".test.ts"));
  return rank < 0 ? FIRST.length : rank;
}

/**
 * Vitest orders by the times of the last run, and a fresh clone has none. The unit tests are short, so they go last.
 * Each project's files stay together, since a worker is reused only within one.
 */
export class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}
