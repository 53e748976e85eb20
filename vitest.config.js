import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import { pool } from "./test/support/pool.js";
import { LongestFirst } from "./test/support/sequencer.js";

const source = (path) => fileURLToPath(new URL(path, import.meta.url));
const alias = [
  { find: /^kube-reckon$/, replacement: source("libs/sdk/index.ts") },
  { find: /^kube-reckon\/testing$/, replacement: source("libs/testing/index.ts") },
];

/** Files share their worker and its modules, which take longer to load than most tests to run. */
const project = (test) => ({ resolve: { alias }, test: { pool, isolate: false, ...test } });

export default defineConfig({
  test: {
    // An integration test spends about a third of its time waiting, so three of them keep two cores busy.
    maxWorkers: 3,
    sequence: { sequencer: LongestFirst },
    projects: [
      project({ name: "unit", include: ["test/{unit,cases}/**/*.test.ts"], testTimeout: 60_000 }),
      project({ name: "simulation", include: ["test/simulation/*.test.ts"], testTimeout: 180_000 }),
      project({
        name: "integration",
        include: ["test/integration/**/*.test.ts"],
        globalSetup: ["test/support/global-setup.ts"],
        // These trade the Go servers' memory, and cores that are busy anyway, for CPU time.
        env: { GOGC: "400", GOMAXPROCS: "1", NODE_OPTIONS: "--v8-pool-size=1" },
        testTimeout: 180_000,
        hookTimeout: 180_000,
        expect: { poll: { timeout: 45_000, interval: 50 } },
      }),
    ],
  },
});
