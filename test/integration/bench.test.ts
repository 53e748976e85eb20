import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { readResults } from "../../bench/results.js";
import { scratchFolder, startProcess } from "../../libs/tooling/stack/index.js";

/** One round of one measure. Gives the series that it recorded. */
async function bench(measure: string, ...flags: string[]) {
  const folder = scratchFolder("reckon-test");
  const results = join(folder.path, "results.json");
  const main = fileURLToPath(new URL("../../dist/bench/main.js", import.meta.url));
  const child = startProcess(process.execPath, [main, measure, "--rounds=1", ...flags, `--results=${results}`]);
  onTestFinished(() => child.kill().then(folder.remove));
  expect((await child.exited).code, child.output).toBe(0);
  return readResults(results)[measure].series;
}

it("drains a small backlog, and records a figure for every process", async () => {
  const series = await bench("drain", "--backlog=200", "--contestants=reckon");
  expect(series["reckon.perSecond"][0]).toBeGreaterThan(0);
  for (const name of ["watcher", "reconciler", "writer", "nats-server", "kube-apiserver", "etcd"])
    expect(series[`reckon.cpuMs.${name}`]).toHaveLength(1);
});

it("starts controllers on small inputs, and finds the inputs in the worker's memory", async () => {
  const series = await bench("inputs", "--sharers=2", "--shared-mb=1", "--large-mb=2");
  expect(series["sharing.dropped"]).toEqual([0]);
  // The inputs differ by 5 MB. A probe that missed the thread that holds them would find no difference.
  expect(series["threeLarge.workerRetainedMb"][0] - series["alone.workerRetainedMb"][0]).toBeGreaterThan(3);
});

it("starts a few controllers, and counts their consumers and their time at rest", async () => {
  const series = await bench("controllers", "--controllers=2", "--seconds=1");
  expect(series["reckon.consumers"][0]).toBeGreaterThan(2);
  expect(series["reckon.allIdlePercent"][0]).toBeGreaterThan(0);
});

it("takes a fifth of a small fleet down, and counts the connections to each cluster", async () => {
  const series = await bench("fleet", "--clusters=12", "--changes=10");
  expect([series["allUp.unevenPercent"], series["someDown.medianMs"].length]).toEqual([[0], 1]);
  expect(series["allUp.connections"][0]).toBeGreaterThan(3);
});
