import { expect, onTestFinished, test } from "vitest";
import { startNatsCluster, startProxy } from "../../libs/tooling/stack/index.js";
import { useStack } from "../support/installation.js";
import { WIDGET_CRD, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

test("the watcher and the writer leave a node in lame-duck mode by themselves, and nothing is lost", async () => {
  // The node itself closes no connection while the test lasts.
  const cluster = await startNatsCluster(3, { config: 'lame_duck_grace_period: "10m"\nlame_duck_duration: "11m"' });
  onTestFinished(() => cluster.stop());
  const [lame, other] = cluster.nodes;
  // Kept from the other nodes at first, every service connects to this one.
  const way = await startProxy(other.port);
  onTestFinished(() => way.stop());
  way.refuse();
  const widgets = await widgetsOn(stack, { env: { NATS_URL: other.url }, bus: { replicas: 3, maxBytes: "64Mi" } });
  const reckon = widgets.launch("run", { env: { NATS_URL: `${lame.url},127.0.0.1:${way.port}` } });
  await widgets.put("long", { child: "nothing", requeue: "1h" });
  await widgets.settle(["a"], 1);
  await expect.poll(() => widgets.timer("long")).toBeDefined();
  const stored = async () => ({
    timer: await widgets.timer("long"),
    installation: await widgets.recorded.installation(),
  });
  const before = await stored();
  const servicesOn = async ({ monitorUrl }) =>
    (await (await fetch(`${monitorUrl}/connz`)).json()).connections.map(({ name }) => name.split(" ")[2]).sort();
  expect(await servicesOn(lame)).toEqual(["reconciler", "reconciler", "watcher", "writer"]);

  way.resume();
  lame.process.signal("SIGUSR2");
  await widgets.settle(widgets.spread, 2);
  await expect.poll(() => servicesOn(other)).toEqual(expect.arrayContaining(["watcher", "writer"]));
  await widgets.settle(["a"], 3);
  expect(lame.process.running).toBe(true);

  await lame.kill();
  await widgets.settle(["a"], 4);
  await reckon.ready();
  await expect.poll(stored).toEqual(before);
});
