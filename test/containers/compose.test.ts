// docker-compose.yml on a container engine. The tests share one stack, and each goes on from the one before.
import { appendFileSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { RECKON_MAIN } from "../../libs/tooling/stack/index.js";
import { createKubeApi } from "../../libs/tooling/stack/kube-api.js";
import { connectToKube } from "../../libs/tooling/stack/kube-request.js";
import { expectBuiltInsToConverge } from "../support/built-ins.js";
import { recordedBy } from "../support/recorded.js";
import * as make from "../unit/controllers/objects.js";
import { run } from "./support/command.js";
import { CHECKOUT_OWNER, COMPOSE_FILE, type ComposeStack, startCompose } from "./support/compose.js";

// Every run asks for a whole new hour, so a timer that was lost and set again would have another due time.
const SLEEPER = `import { defineController, kinds, requeueAfter } from "kube-reckon";
export default defineController({
  name: "sleeper",
  for: { kind: kinds.ConfigMap, labels: { sleeps: "true" } },
  reconcile: () => requeueAfter("1h"),
});`;
const sleeper = (name) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name, labels: { sleeps: "true" } } });

let stack: ComposeStack;
const hostFile = (name) => join(stack.checkout, "deploy/compose", name);
const natsUrl = () => `nats://127.0.0.1:${stack.ports.nats}`;
const recorded = () => recordedBy({ NATS_URL: natsUrl() }, "reckon");
const status = async () =>
  JSON.parse(await run(process.execPath, [RECKON_MAIN, "status", "--json", "--nats", natsUrl()]));
const sleeperStatus = async () => (await status()).controllers.find(({ name }) => name === "sleeper");

/** The cluster, through the kubeconfig that the stack writes for the host. */
function cluster() {
  const { clusters, users } = parse(readFileSync(hostFile("kubeconfig"), "utf8"));
  const { server, "certificate-authority-data": authority } = clusters[0].cluster;
  const { request, close } = connectToKube(server, atob(authority), users[0].user.token);
  onTestFinished(close);
  return createKubeApi(request).api;
}

beforeAll(async () => void (stack = await startCompose()));
beforeEach(({ onTestFailed }) => onTestFailed(async () => console.log(await stack.diagnostics())));
afterAll(() => stack?.stop());

test("it comes up from a checkout that only its owner can read, and every health check passes", async () => {
  await stack.up();
  const containers = await stack.containers();
  for (const [name, { healthcheck, restart }] of Object.entries(COMPOSE_FILE.services)) {
    const wanted = restart
      ? { State: "running", ...(healthcheck && { Health: "healthy" }) }
      : { State: "exited", ExitCode: 0 };
    const own = containers.filter(({ Service }) => Service === name);
    expect(own, name).toMatchObject(name === "reconciler" ? [wanted, wanted] : [wanted]);
  }
  expect(await stack.compose("exec", "-T", "reconciler", "id", "-u")).toBe("1000\n");
  for (const { uid, mode } of ["kubeconfig", "console-token"].map((name) => statSync(hostFile(name))))
    expect([uid, mode & 0o777]).toEqual([CHECKOUT_OWNER, 0o600]);
});

test("a service's health check fails when its address does not answer that all is well", async () => {
  const [, ...check] = COMPOSE_FILE.services.writer.healthcheck.test;
  const ask = (path) => stack.compose("exec", "-T", "writer", ...check.map((word) => word.replace("/readyz", path)));
  await ask("/readyz");
  await expect(ask("/missing")).rejects.toThrow("ended with 1");
});

test("NATS runs with the settings of nats.conf", async () => {
  const settings = JSON.parse(await stack.compose("exec", "-T", "nats", "wget", "-qO-", "http://127.0.0.1:8222/varz"));
  expect(settings).toMatchObject({
    write_deadline: 60e9,
    jetstream: { config: { sync_always: true, store_dir: "/data/jetstream" } },
  });
});

test("the built-ins converge", () => expectBuiltInsToConverge(cluster()));

test("the webhook answers the API server, and the console takes its token", async () => {
  const api = cluster();
  const dev = await api.apply(make.node("second-dev", { labels: make.DEV_NODE }));
  const answer = await api.patch(dev, { status: { capacity: { cpu: "1" } } }, { subresource: "status" });
  expect(answer.status.capacity.cpu).toBe("100");

  const ask = async (headers) =>
    (await fetch(`http://127.0.0.1:${stack.ports.console}/api/overview`, { headers })).status;
  const authorization = `Bearer ${readFileSync(hostFile("console-token"), "utf8")}`;
  expect([await ask({}), await ask({ authorization })]).toEqual([401, 200]);
});

test("`restart project` runs the project as it is now", async () => {
  const project = join(stack.checkout, "deploy/built-ins");
  writeFileSync(join(project, "sleeper.ts"), SLEEPER, { mode: 0o600 });
  appendFileSync(join(project, "reckon.yaml"), "  - use: ./sleeper.ts\n");
  await stack.compose("restart", "project");
  await cluster().apply(sleeper("first"));
  await expect.poll(sleeperStatus).toMatchObject({ sleeping: 1 });
});

test("`--scale reconciler=4` spreads the partitions and the runs", async () => {
  await stack.up("--scale", "reconciler=4");
  await expect
    .poll(async () => (await sleeperStatus()).workers.map(({ partitions }) => partitions))
    .toEqual([8, 8, 8, 8]);
  await cluster().apply(Array.from({ length: 40 }, (_, index) => sleeper(`spread-${index}`)));
  await expect.poll(sleeperStatus).toMatchObject({ sleeping: 41 });

  const { runs } = recorded();
  const workers = async () =>
    new Set((await runs()).filter(({ key }) => key.includes("spread-")).map(({ worker }) => worker));
  await expect.poll(workers).toEqual(new Set((await sleeperStatus()).workers.map(({ id }) => id)));
});

test("`down` and then `up` keep the timers, and run no sleeping key early", async () => {
  const { runs, timer } = recorded();
  const before = (await runs()).filter(({ key }) => key.includes("spread-"));
  const timers = () => Promise.all(before.map(({ key }) => timer("sleeper", key)));
  const dueTimes = (await timers()).map(({ dueAtMs }) => dueAtMs);
  expect(Math.min(...dueTimes)).toBeGreaterThan(Date.now());
  expect(new Set(before.map(({ key }) => key)).size).toBe(40);

  await stack.compose("down");
  expect(await stack.containers()).toEqual([]);
  await stack.up();
  await cluster().apply(sleeper("last"));
  await expect.poll(sleeperStatus).toMatchObject({ sleeping: 42, queued: 0, running: 0, unattended: 0 });
  expect((await timers()).map(({ dueAtMs }) => dueAtMs)).toEqual(dueTimes);
});

test("the override for an existing cluster needs a project, and hands the services a private kubeconfig", async () => {
  await stack.compose("down", "--volumes");
  const files = ["docker-compose.yml", "docker-compose.override.yml", "docker-compose.cluster.yml"];
  const withCluster = (...args) => stack.compose(...files.map((file) => `--file=${file}`), ...args);
  const variables = join(stack.checkout, ".env");
  writeFileSync(variables, "RECKON_KUBECONFIG=./deploy/compose/kubeconfig\n");
  await expect(withCluster("config")).rejects.toThrow("set it to the folder with your reckon.yaml");

  appendFileSync(variables, "RECKON_PROJECT=./deploy/built-ins\n");
  const read = (path) => withCluster("run", "--rm", "-T", "--entrypoint=cat", "watcher", path);
  expect(await read("/run/access/kubeconfig")).toBe(readFileSync(hostFile("kubeconfig"), "utf8"));
  expect(await read("/app/deploy/project/sleeper.ts")).toBe(SLEEPER);
});
