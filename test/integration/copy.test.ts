// `reckon copy`, by which a small install grows. test/containers does the same with Pods.
import { expect, onTestFinished, test } from "vitest";
import { STREAMS } from "../../libs/protocol/subjects.js";
import { startNats, startNatsCluster } from "../../libs/tooling/stack/index.js";
import { runReckon, useStack } from "../support/installation.js";
import { recordedBy } from "../support/recorded.js";
import { WIDGET_CRD, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

test("services wait for the copy, and then go on from its timers and history on three nodes", async () => {
  const [widgets, cluster] = [await widgetsOn(stack), await startNatsCluster()];
  onTestFinished(() => cluster.stop());
  const copy = (to) =>
    runReckon(["copy", "--name", widgets.name, "--from", stack.nats.url, "--replicas", "3", "--nats", to]);
  const [small] = await widgets.start("run");
  // Text that does not compress fills several chunks of a snapshot.
  const ballast = Buffer.from(crypto.getRandomValues(new Uint8Array(60_000))).toString("base64");
  await Promise.all(["a", "b", "c"].map((name) => widgets.put(name, { value: 1, requeue: "1h", ballast })));
  await expect.poll(() => widgets.timer("a")).toBeDefined();
  await widgets.converged(["a", "b", "c"], 1);

  const config = widgets.configure(
    { controllers: [widgets.controller()], bus: { maxBytes: "64Mi", replicas: 3 } },
    "3.yaml",
  );
  const grown = widgets.launch("run", { config, env: { NATS_URL: cluster.url, RECKON_AWAIT_COPY: "true" } });
  await expect.poll(() => grown.problems().then(String)).toContain("--size growing");
  expect(await copy(cluster.url)).toMatchObject({ code: 1, stderr: expect.stringContaining("Services still run") });
  await small.stop();
  expect(await copy(stack.nats.url)).toMatchObject({ code: 1, stderr: expect.stringContaining("the same NATS") });

  const [timer, runs] = [await widgets.timer("a"), await widgets.recorded.runs("a")];
  expect(await copy(cluster.url)).toMatchObject({ code: 0, stdout: expect.stringContaining("is copied") });
  await grown.ready();
  await widgets.settle(["b"], 2);
  const recorded = recordedBy({ NATS_URL: cluster.url }, widgets.name);
  expect(await recorded.timer("widget", `${widgets.namespace}/a`)).toEqual(timer);
  expect(await recorded.runs("a")).toEqual(runs);
  expect(await copy(cluster.url)).toMatchObject({ code: 0, stdout: expect.stringContaining("was copied before") });
});

test("streams that are in the way are left alone", async () => {
  const [widgets, other] = [await widgetsOn(stack), await startNats()];
  onTestFinished(() => other.stop());
  const services = [widgets.launch("watcher"), widgets.launch("watcher", { env: { NATS_URL: other.url } })];
  await Promise.all(services.map((service) => service.ready().then(() => service.stop())));
  const stored = async () => (await (await fetch(`${other.monitorUrl}/jsz`)).json()).messages;
  const before = await stored();
  const { code, stderr } = await widgets.run("copy", "--from", stack.nats.url, "--nats", other.url);
  expect([code, await stored()]).toEqual([1, before]);
  expect(stderr).toContain(`already has a ${widgets.name}_${STREAMS[0].toUpperCase()}`);
});
