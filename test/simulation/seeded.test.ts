import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { startProcess } from "../../libs/tooling/stack/index.js";
import { CLUSTER_FAULTS } from "./fleet/steps.js";
import { GUARDS } from "./guards.js";
import { runScenario } from "./run.js";
import { FAULT_KINDS, scenarioFor } from "./scenario.js";

const ROOT = resolve(import.meta.dirname, "../..");
const RUNS = 30;

async function node(script, ...args) {
  const output = { stdout: "", stderr: "" };
  const onLine = (line, stream) => void (output[stream] += `${line}\n`);
  return {
    code: (await startProcess(process.execPath, [resolve(ROOT, script), ...args], { onLine }).exited).code,
    ...output,
  };
}
const sim = (...args) => node("dist/test/simulation/main.js", "--json", ...args);

test("seeded runs with every kind of fault break no guarantee", async () => {
  const steps = Array.from({ length: RUNS }, (_, index) => scenarioFor(index + 1).steps).flat();
  expect(new Set(steps.flatMap(({ kind }) => kind ?? []))).toEqual(new Set(FAULT_KINDS));
  const { code, stdout, stderr } = await sim("--seed=1", `--runs=${RUNS}`);
  const result = JSON.parse(stdout);
  expect({ code, ...result }, stderr).toMatchObject({ code: 0, runs: RUNS, violations: 0 });
  expect(Math.min(result.faults, result.edits, result.replayed)).toBeGreaterThan(RUNS);
});

test("nor do seeded runs of a fleet whose clusters fail, leave and are replaced", async () => {
  const steps = Array.from({ length: RUNS / 3 }, (_, index) => scenarioFor(index + 101, undefined, true).steps).flat();
  expect(CLUSTER_FAULTS.filter((one) => steps.every(({ action }) => action !== one))).toEqual([]);
  const { stdout, stderr } = await sim("--seed=101", `--runs=${RUNS / 3}`, "--fleet");
  expect(JSON.parse(stdout), stderr).toMatchObject({ runs: RUNS / 3, violations: 0 });
});

test("a seed gives the same digest in another process, with or without logs, and after other runs", async () => {
  const digestOf = async (...args) => JSON.parse((await sim("--runs=1", ...args)).stdout).digest;
  const [plain, verbose, other] = [
    await digestOf("--seed=7"),
    await digestOf("--seed=7", "--verbose"),
    await digestOf("--seed=8"),
  ];
  expect([verbose, other === plain]).toEqual([plain, false]);
  const here = [];
  for (const seed of [7, 8, 7]) here.push((await runScenario(scenarioFor(seed))).digest);
  expect(here[2]).toBe(here[0]);
});

test("a broken guard is found, and its run is printed with its seed and shortened", async () => {
  const found = await node("dist/test/simulation/break-guards.js", "overlay", "--runs=10");
  expect(found).toMatchObject({ code: 0, stdout: expect.stringMatching(/^overlay: found in run \d+, G[34]/) });
  const { code, stdout } = await node(".cache/guards/overlay.mjs", "--seed=1", "--runs=10", "--bail");
  const [, left, all] = /^(\d+) of its (\d+) steps/m.exec(stdout);
  expect([code, Number(left) < Number(all) / 4]).toEqual([1, true]);
  expect(stdout).toMatch(/^Seed \d+ breaks G[34][^]* s {2}edit w\d[^]* is broken/);
});

test.each(GUARDS.flatMap(({ name, cuts }) => cuts.map((cut) => ({ name, ...cut }))))(
  "the guard $name is where the list says",
  ({ file, text }) => {
    expect(readFileSync(resolve(ROOT, file), "utf8").split(text)).toHaveLength(2);
  },
);
