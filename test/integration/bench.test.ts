import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { readResults } from "../../bench/results.js";
import { scratchFolder, startProcess } from "../../libs/tooling/stack/index.js";

it("drains a small backlog, and records a figure for every process", async () => {
  const folder = scratchFolder("reckon-test");
  const results = join(folder.path, "results.json");
  const main = fileURLToPath(new URL("../../dist/bench/main.js", import.meta.url));
  const child = startProcess(process.execPath, [
    main,
    "drain",
    "--rounds=1",
    "--backlog=200",
    "--contestants=reckon",
    `--results=${results}`,
  ]);
  onTestFinished(() => child.kill().then(folder.remove));
  expect((await child.exited).code, child.output).toBe(0);
  const { series } = readResults(results).drain;
  expect(series["reckon.perSecond"][0]).toBeGreaterThan(0);
  for (const name of ["watcher", "reconciler", "writer", "nats-server", "kube-apiserver", "etcd"])
    expect(series[`reckon.cpuMs.${name}`]).toHaveLength(1);
});
