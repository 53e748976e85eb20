import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFailed, onTestFinished, test } from "vitest";
import { BUILT_INS } from "../../libs/runtime/config/built-ins.js";
import { startProcess } from "../../libs/tooling/stack/index.js";
import { runReckon } from "../support/installation.js";
import { ROOT } from "../support/package.js";
import { descendantsOf, exported, survivorsOf } from "../support/processes.js";

function startTour(...args) {
  // The user's own cluster, bus and log level must play no part.
  const env = { KUBECONFIG: "/no/such/file", NATS_URL: "no url", NATS_CA: "/no/such/file", RECKON_LOG_LEVEL: "error" };
  const tour = startProcess(process.execPath, [join(ROOT, "dist/tour/main.js"), ...args], { env });
  onTestFailed(() => console.log(tour.output));
  onTestFinished(() => tour.kill());
  return tour;
}

test("with --exit it shows every controller, a why, a replay and a plan that catches a bad change, and ends with 0", async () => {
  const tour = startTour("--exit");
  expect((await tour.exited).code).toBe(0);
  expect(tour.output).toMatch(
    /event +configmap\/hello updated\n.*→ "oops"\n +decision +website .*\n +write +apply configmap\/hello\n.*"oops" →/,
  );
  for (const name of BUILT_INS) expect(tour.output).toContain(`decision  ${name} ran on`);
  expect(tour.output).toMatch(/\$ reckon why [^]*oops[^]*\$ reckon replay [^]*No difference/);
  expect(tour.output).toMatch(
    /\$ reckon plan [^]*Deletes 1 ConfigMap[^]*Restarts the Pods of 1 Deployment[^]*1 key would never settle/,
  );
});

test("it stays up with a console and a bus to play with, and Ctrl-C leaves nothing behind", async () => {
  const tour = startTour();
  await tour.waitForLine(/Ctrl-C stops everything/, { timeoutMs: 150_000 });
  const env = exported(tour.output);
  expect(existsSync(env.KUBECONFIG)).toBe(true);
  expect((await fetch(/console is at (\S+)/.exec(tour.output)[1])).status).toBe(200);
  expect((await runReckon(["history", "website/hello"], { env })).stdout).toContain("<h1>Hello</h1>");

  const started = descendantsOf(tour.pid);
  for (const name of ["watcher", "reconciler", "writer", "kube-apiserver"]) {
    expect(started.filter(({ command }) => command.includes(`${name} --`))).toHaveLength(1);
  }
  tour.signal("SIGINT");
  expect((await tour.exited).code).toBe(0);
  await expect.poll(() => survivorsOf(started)).toEqual([]);
  expect(existsSync(env.KUBECONFIG)).toBe(false);
});

test("with --exit it ends with 1 if a step cannot converge", async () => {
  const tour = startTour("--exit");
  await tour.waitForLine(/console is at/, { timeoutMs: 150_000 });
  process.kill(descendantsOf(tour.pid).find(({ command }) => command.includes("writer --")).pid, "SIGKILL");
  expect((await tour.exited).code).toBe(1);
  expect(tour.output).toContain("The tour failed: The writer was ended by SIGKILL.");
});
