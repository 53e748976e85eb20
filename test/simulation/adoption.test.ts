import { describe, expect, test } from "vitest";
import { defineSource } from "../../libs/protocol/source.js";
import type { Lease, Member } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { play, type Stage } from "./scripted.js";
import { copyValue, itemsIn, markerOf, membersOf, refuse, sidePlan, statesOf } from "./side-controllers.js";

const LABELS = { old: "yes", new: "yes" };

/** Each release has another selector, and so another source. The usual controllers stay as they are. */
function releases() {
  const seen: string[] = [];
  const [older, newer] = ["old", "new"].map((labels) =>
    sidePlan("side", {
      labels,
      revision: labels,
      reconcile(item, ctx) {
        seen.push(`${item.metadata.name}=${item.data.value}`);
        copyValue(item, ctx);
      },
    }),
  );
  const deployed = { plan: older };
  const plans = (usual) => [...usual, deployed.plan];
  async function roll(stage: Stage, plan, ...services): Promise<void> {
    deployed.plan = plan;
    for (const replica of stage.world.replicas.filter(({ service }) => services.includes(service))) {
      await replica.instance.stop();
      replica.instance = stage.world.launch(replica.service);
    }
  }
  return { older, newer, seen, plans, roll };
}

async function expectServed(stage: Stage, value: number): Promise<void> {
  const items = itemsIn(stage, "side");
  items.put("a", { value: String(value) }, LABELS);
  await stage.sleep(5000);
  expect(items.get("a").data.copy).toBe(String(value));
}

describe("a source that only workers know is watched, and dropped afterwards,", () => {
  test("when the watchers have rolled first", () => {
    const { older, newer, plans, roll } = releases();
    return play({ plans, replicas: { watcher: 2, reconciler: 1, writer: 1 } }, async (stage) => {
      const { source } = older.primary;
      await roll(stage, newer, "watcher");
      await expectServed(stage, 1);
      await roll(stage, newer, "reconciler", "writer");
      await expectServed(stage, 2);
      await stage.sleep(3000);
      expect(statesOf(stage, source)).toEqual([]);
      expect(stage.checks.bus.last<Lease>("state", subjects.lease(source.id)).holder).toBeUndefined();
    });
  });

  test("when the workers have rolled first", () => {
    const { older, newer, plans, roll } = releases();
    return play({ plans }, async (stage) => {
      await roll(stage, newer, "reconciler", "writer");
      await expectServed(stage, 1);
      await roll(stage, older, "reconciler", "writer");
      await stage.sleep(8000);
      expect(statesOf(stage, newer.primary.source)).toEqual([]);
    });
  });
});

test("after a rollback with the watcher last, no run sees the abandoned source's old values", () => {
  const { older, newer, seen, plans, roll } = releases();
  return play({ plans }, async (stage) => {
    const items = itemsIn(stage, "side");
    for (const name of ["edited", "deleted"]) items.put(name, { value: "1" }, LABELS);
    await stage.sleep(2000);
    await roll(stage, newer, "watcher", "reconciler", "writer");
    await stage.sleep(10_000);
    expect(statesOf(stage, older.primary.source)).toEqual([]);
    for (const value of "23") items.put("edited", { value });
    items.delete("deleted");
    await stage.sleep(2000);

    seen.length = 0;
    await roll(stage, older, "reconciler", "writer");
    await stage.sleep(5000);
    expect(new Set(seen)).toEqual(new Set(["edited=3"]));
    await roll(stage, older, "watcher");
  });
});

test("an adopted source without rights is named, and leaves the watcher ready", () => {
  const { older, newer, plans, roll } = releases();
  return play({ plans }, async (stage) => {
    const mend = refuse(stage, ({ query }) => query?.labelSelector === "old", 403);
    await roll(stage, newer, "watcher");
    await stage.sleep(3000);
    expect(statesOf(stage, older.primary.source)).toMatchObject([{ problem: expect.stringContaining("(403)") }]);
    expect(membersOf(stage, "watcher")).toMatchObject([{ problems: [] }]);
    mend();
    await expectServed(stage, 1);
    await roll(stage, older, "watcher");
  });
});

test("a watcher without rights to an adopted source lets another one have it", () => {
  const { older, newer, plans, roll } = releases();
  return play({ plans }, async (stage) => {
    const { source } = older.primary;
    const mend = refuse(stage, ({ query }) => query?.labelSelector === "old", 403);
    await roll(stage, newer, "watcher");
    await stage.sleep(3000);
    expect(statesOf(stage, source)).toMatchObject([{ state: "waiting" }]);
    await roll(stage, older);
    const other = stage.world.launch("watcher");
    await stage.sleep(1500);
    const { holder } = stage.checks.bus.last<Lease>("state", subjects.lease(source.id));
    expect(membersOf(stage, "watcher").find(({ id }) => id === holder).pid).toBe(other.process.pid);
    mend();
    await other.stop();
    await roll(stage, older, "watcher");
  });
});

test("a worker cannot have a kind watched that no watcher was configured for", () =>
  play({}, async (stage) => {
    const configMaps = {
      cluster: "default",
      apiVersion: "v1",
      kind: "ConfigMap",
      plural: "configmaps",
      namespaced: true,
    };
    const asks = [defineSource(configMaps), defineSource({ ...configMaps, kind: "Pod", plural: "pods" })];
    const [worker] = membersOf(stage, "reconciler");
    const asker: Member = { ...worker, id: "asker", controllers: {}, asks, reads: asks.map(({ id }) => id) };
    stage.world.bus.publish(`reckon.sim.state.${subjects.member("asker")}`, Buffer.from(JSON.stringify(asker)));
    await stage.sleep(2000);
    expect(asks.map((source) => markerOf(stage, source)?.listed)).toEqual([true, undefined]);
  }));

test("what a worker of the first release reads is taken from its checkpoints", () => {
  const { older, newer, plans, roll } = releases();
  return play({ plans }, async (stage) => {
    const [{ id }] = membersOf(stage, "reconciler");
    const { append } = stage.world.stream("state");
    // Its heartbeats are stored without the fields that the first release lacks.
    stage.world.stream("state").append = function (message) {
      if (!message.subject.endsWith(subjects.member(id))) return append.call(this, message);
      const { protocol, reads, asks, ...member } = JSON.parse(message.data.toString());
      return append.call(this, { ...message, data: Buffer.from(JSON.stringify(member)) });
    };
    await stage.sleep(1000);
    expect(membersOf(stage, "reconciler")[0]).not.toHaveProperty("reads");
    await roll(stage, newer, "watcher");
    await expectServed(stage, 1);
    await roll(stage, older, "watcher");
  });
});
