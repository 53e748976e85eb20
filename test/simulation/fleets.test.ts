// A fleet on virtual time. Each script ends with the checks of `fleet/check.ts`.
import { expect, test } from "vitest";
import { subjects } from "../../libs/protocol/subjects.js";
import { Census, Spread, SPREAD_LABEL } from "./fleet/controllers.js";
import { refOf } from "./fleet/fleet.js";
import { takeStep } from "./fleet/steps.js";
import { play } from "./scripted.js";

function helpers({ world, checks, until }) {
  const { fleet, scheduler, apiServer } = world;
  const children = (name) =>
    fleet
      .spoke(name)
      .server.store.all()
      .filter(({ metadata }) => metadata.labels?.[SPREAD_LABEL]);
  return {
    fleet,
    children,
    has: (name, value) => children(name)[0]?.data.value === String(value),
    spread(value) {
      const [ref, { store }] = [refOf(Spread, "a"), apiServer];
      const stored = store.get(ref);
      if (stored) store.edit(stored, { ...stored, spec: { value } });
      else store.put({ ...ref, spec: { value } });
    },
    ready: () =>
      apiServer.store.get(refOf(Spread, "a")).status?.clusters.flatMap(({ name, ready }) => (ready ? name : [])),
    fault: (action, cluster, lastsMs) => takeStep(world, { action, cluster, lastsMs, choices: 1 }),
    async tookMs(condition) {
      const startedAtMs = scheduler.nowMs;
      await until(condition);
      return scheduler.nowMs - startedAtMs;
    },
    holders: () =>
      checks.bus
        .last("state", subjects.lease(world.plans(1).at(-1).rosters[0].id))
        .clusters.map(({ holder }) => holder),
  };
}

test("a new cluster is served within a second, and new credentials or a new watcher list nothing", () =>
  play({ spokes: 1, replicas: { watcher: 2, reconciler: 2, writer: 1 } }, async (stage) => {
    const { fleet, spread, has, tookMs } = helpers(stage);
    spread(1);
    await stage.until(() => has("spoke0", 1));
    fleet.update("late", { isMember: true });
    expect(await tookMs(() => has("late", 1))).toBeLessThan(1000);

    const listed = () =>
      stage.checks.bus
        .all("events", "")
        .filter(({ value }) => value.type === "marker" && value.source.shard === "late");
    const lists = () => new Set(listed().map(({ value }) => `${value.source.id} ${value.listedAfter}`)).size;
    const before = lists();
    fleet.update("late", { token: "second" });
    await stage.sleep(60_000);
    stage.restart("watcher");
    spread(2);
    await stage.until(() => has("late", 2));
    await stage.sleep(10_000);
    expect([before, lists()]).toEqual([2, 2]);
  }));

test.each(["cluster-down", "cluster-silent"])(
  "%s: the write fails within seconds, and the other cluster's is not held up",
  (action) =>
    play({ spokes: 2 }, async (stage) => {
      const { spread, has, fault, tookMs, ready } = helpers(stage);
      spread(1);
      await stage.until(() => has("spoke0", 1) && has("spoke1", 1));
      await stage.sleep(1000);
      const over = fault(action, "spoke0", 60_000);
      spread(2);
      expect(await tookMs(() => has("spoke1", 2))).toBeLessThan(200);
      spread(3);
      expect(await tookMs(() => has("spoke1", 3))).toBeLessThan(4000);
      expect(await tookMs(() => ready().length === 1)).toBeLessThan(15_000);
      spread(4);
      expect(await tookMs(() => has("spoke1", 4))).toBeLessThan(200);
      await over;
      expect(await tookMs(() => has("spoke0", 4))).toBeLessThan(5000);
    }),
);

/** The writer's next create and its probe are held up, and so are the watch's events. The watcher's probes pass. */
function holdUpCreate({ fleet }, direction, delayMs) {
  const [ofWatcher, ofWriter] = fleet.networksTo("spoke0");
  const late = { fate: "late", passes: 0, delayMs, onStrike() {} };
  for (const mishap of [late, late]) ofWriter.arrange({ ...mishap, direction });
  if (direction === "toClient") ofWatcher.arrange({ ...late, direction });
}

test.each([
  ["arrives after the writer has given up", "toServer"],
  ["is applied, and its answer lost", "toClient"],
])("a create under a generated name that %s makes no second child", (_, direction) =>
  play({ spokes: 1 }, async (stage) => {
    const { spread, children } = helpers(stage);
    holdUpCreate(stage.world, direction, 8000);
    spread(1);
    await stage.sleep(20_000);
    const results = stage.checks.bus.all("results", "spread.").flatMap(({ value }) => value.results);
    expect([results.some(({ writes }) => writes.some(({ doubt }) => doubt)), children("spoke0").length]).toEqual([
      true,
      1,
    ]);
  }),
);

test("an owner that is deleted is not let go before a child whose create got no answer", () =>
  play({ spokes: 1 }, async (stage) => {
    const { spread, children } = helpers(stage);
    const { store } = stage.world.apiServer;
    holdUpCreate(stage.world, "toClient", 8000);
    spread(1);
    await stage.until(() => children("spoke0").length === 1);
    store.delete(store.get(refOf(Spread, "a")));
    await stage.until(() => !store.get(refOf(Spread, "a")));
    expect(children("spoke0")).toEqual([]);
  }));

test("clusters spread evenly over the watchers, and a dead one's are taken over within seconds", () =>
  play({ spokes: 7, replicas: { watcher: 3, reconciler: 1, writer: 1 } }, async (stage) => {
    const { fleet, holders, tookMs } = helpers(stage);
    const shares = () => [...new Set(holders())].map((one) => holders().filter((other) => other === one).length).sort();
    await stage.until(() => shares().join() === "2,2,3");
    const victim = stage.world.replicas.findLast(({ service }) => service === "watcher");
    victim.instance.process.kill();
    const stores = [...fleet.spokes.values()].map(({ server }) => server.store);
    for (const store of stores) store.put({ ...refOf(Census, "c"), spec: { kind: "Apple" } });
    expect(await tookMs(() => stores.every((store) => store.get(refOf(Census, "c")).status))).toBeLessThan(5000);
    expect(shares()).toEqual([3, 4]);
    victim.instance = stage.world.launch("watcher");
    await stage.until(() => shares().join() === "2,2,3");
  }));

test("a cluster that leaves while every service is down is forgotten, and keeps its objects", () =>
  play({ spokes: 2 }, async (stage) => {
    const { fleet, spread, has, ready } = helpers(stage);
    spread(1);
    await stage.until(() => has("spoke1", 1));
    stage.restart("watcher", "reconciler", "writer");
    fleet.update("spoke1", { isMember: false });
    await stage.until(() => ready()?.join() === "spoke0");
    await stage.sleep(5000);
    const requests = { ...fleet.spoke("spoke1").requests };
    await stage.sleep(120_000);
    expect([has("spoke1", 1), fleet.spoke("spoke1").requests]).toEqual([true, requests]);
  }));

test("garbage on a marker or in the roster keeps no new worker waiting", () =>
  play({ spokes: 1 }, async ({ world }) => {
    const { sources, rosters } = world.plans(1).at(-1);
    const spoilt = [...sources.map(({ id }) => subjects.marker(id)), subjects.event(rosters[0].id, "spoke0")];
    const worker = world.replicas.find(({ service }) => service === "reconciler");
    worker.instance.process.kill();
    for (const subject of spoilt) world.bus.publish(`reckon.sim.events.${subject}`, Buffer.from("garbage"));
    await world.scheduler.sleep(100);
    worker.instance = world.launch("reconciler");
    helpers({ world }).spread(1);
  }));
