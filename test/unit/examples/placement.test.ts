import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import controller, { Placement } from "../../../examples/placement/placement.js";

const settings = {
  apiVersion: "example.com/v1",
  kind: "Placement",
  metadata: { name: "settings", namespace: "default" },
  spec: { data: { level: "info" } },
};

async function placed() {
  const kit = testController(controller, { objects: [settings], fleets: { spokes: ["east", "west"] } });
  await kit.settle();
  const levels = (...names) => names.map((name) => kit.in(name).get(kinds.ConfigMap, "settings")?.data.level);
  const states = () => kit.get(Placement, "settings").status.clusters.map(({ name, state }) => `${name} ${state}`);
  return { kit, levels, states };
}

test("it places a child in each cluster, after the finalizer that will remove them", async () => {
  const { kit, levels, states } = await placed();
  expect([levels("east", "west"), states(), kit.list(kinds.ConfigMap)]).toEqual([
    ["info", "info"],
    ["east Placed", "west Placed"],
    [],
  ]);
  expect(kit.runs[0].writes.slice(0, 3)).toMatchObject([
    { kind: "Placement", body: { metadata: { finalizers: ["children.kube-reckon/placement"] } } },
    { verb: "apply", cluster: "east" },
    { verb: "apply", cluster: "west" },
  ]);
  expect(kit.runs.at(-1).writes).toEqual([]);
});

test("it follows clusters that join, fail, return, change their labels and leave", async () => {
  const { kit, levels, states } = await placed();
  kit.setCluster("north", { labels: { tier: "edge" } });
  kit.setCluster("west", { ready: false });
  kit.update(settings, { spec: { data: { level: "debug" } } });
  await kit.settle();
  expect([levels("east", "north", "west"), states()]).toEqual([
    ["debug", "debug", "info"],
    ["east Placed", "north Placed", "west NotReady"],
  ]);

  kit.setCluster("west", { ready: true });
  kit.update(settings, { spec: { clusterLabels: { tier: "edge" } } });
  await kit.settle();
  expect([levels("east", "north", "west"), states()]).toEqual([[undefined, "debug", undefined], ["north Placed"]]);
  kit.removeCluster("north");
  await kit.settle();
  expect([levels("north"), states()]).toEqual([["debug"], []]);
});

test("a refused write is reported for its cluster alone, and tried again", async () => {
  const { kit, levels, states } = await placed();
  kit.failWrite({ when: ({ cluster }) => cluster === "east", message: "Quota exceeded" });
  kit.update(settings, { spec: { data: { level: "debug" } } });
  await kit.step();
  expect([levels("east", "west"), states()]).toEqual([
    ["info", "debug"],
    ["east Failed", "west Placed"],
  ]);
  await kit.advance("1s");
  expect([levels("east"), states()]).toEqual([["debug"], ["east Placed", "west Placed"]]);
});

test("its deletion waits for a cluster that is down", async () => {
  const { kit, levels } = await placed();
  kit.setCluster("west", { ready: false });
  kit.delete(settings);
  await kit.settle();
  expect([levels("east", "west"), kit.runs.at(-1).putOff]).toEqual([
    [undefined, "info"],
    expect.stringContaining('"west"'),
  ]);
  kit.setCluster("west", { ready: true });
  await kit.settle();
  expect([levels("west"), kit.list(Placement), kit.timers]).toEqual([[undefined], [], []]);
});
