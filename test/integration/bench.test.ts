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

it("gives each contestant the same backlog from a copy of etcd's data", async () => {
  const series = await bench("long-drain", "--long-backlog=100", "--contestants=run,go");
  expect(series["run.runsPerItem"][0]).toBeGreaterThanOrEqual(1);
  expect([series["run.cpuMs.run"].length, series["go.perSecond"].length]).toEqual([1, 1]);
});

it("has Reckon and Go make the same Pods for ReplicaSets, and counts their writes", async () => {
  const series = await bench("replicas", "--replica-sets=20", "--contestants=reckon,go");
  for (const name of ["reckon", "go"]) {
    expect(series[`${name}.podWrites`]).toEqual([200]);
    expect(series[`${name}.statusWrites`][0]).toBeGreaterThanOrEqual(40);
  }
});

it("counts no run in a restart, and waits for an eviction after a kill", async () => {
  const series = await bench("rival", "--objects=50", "--contestants=reckon");
  expect([series["reckon.restartRuns"], series["reckon.restartWrites"]]).toEqual([[0], [0]]);
  // An earlier answer would have come from a process that was not the one to take over.
  expect(series["reckon.killMs"][0]).toBeGreaterThan(2000);
});

it("compacts a small case of the largest, and traces an object's last write in it", async () => {
  const series = await bench("largest", "--largest=200", "--seconds=1");
  for (const figure of ["removedEvents", "removedDecisions", "checkpointKb", "whyMs", "pageMs"])
    expect(series[`large.${figure}`][0], figure).toBeGreaterThan(0);
});

it("times lists that find the right objects", async () => {
  const series = await bench("lists", "--objects=300");
  expect(Object.keys(series)).toEqual(["narrow.listMicros", "wideFirst.listMicros", "wideLast.listMicros"]);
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
