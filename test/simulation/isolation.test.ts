// G11: a key's fault costs that key, and a controller's costs that controller.
import { expect, test } from "vitest";
import { encodeFrame } from "../../libs/bus/frame.js";
import { generateKey, Keyring } from "../../libs/bus/keyring.js";
import { planController } from "../../libs/core/controller/plan.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { defineController, kinds, requeueAfter } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { copyValue, itemsIn, membersOf, sidePlan } from "./side-controllers.js";
import { beside, metricOf, names, remove, timerOf } from "./stagehands.js";

const KEYS = names(32);
const THREE = { watcher: 1, reconciler: 3, writer: 1 };
const workersOf = ({ world }) => world.replicas.filter(({ service }) => service === "reconciler");

function plant({ world, checks }, stream, subject, value) {
  const sealed = encodeFrame(value, subject, new Keyring(generateKey()));
  checks.foreign(() => world.bus.publish(`reckon.sim.${stream}.${subject}`, sealed));
}

/** Two controllers that copy values, after `waitMs`. In `bad`, an item whose value is 0 kills its process. */
const killers = (waitMs = 0) =>
  beside((process) =>
    ["bad", "good"].map((name) =>
      sidePlan(name, {
        async reconcile(item, ctx) {
          if (waitMs > 0) await process.pause(waitMs);
          if (item.data.value === "0") process.kill();
          copyValue(item, ctx);
        },
      }),
    ),
  );

function editAll(stage, value) {
  const both = [itemsIn(stage, "bad"), itemsIn(stage, "good")];
  for (const items of both) for (const name of KEYS) items.put(name, { value });
  return () => both.every((items) => KEYS.every((name) => items.get(name).data.copy === value));
}

function restartDead({ world }) {
  const dead = workersOf({ world }).filter(({ instance }) => instance.process.dead);
  for (const replica of dead) replica.instance = world.launch("reconciler");
  return dead.length;
}

test("a key that kills whole processes is found before the third, with nothing restarting them", () =>
  play({ replicas: THREE, ...killers() }, async (stage) => {
    const items = itemsIn(stage, "bad");
    items.put("poison", { value: "0" });
    const served = editAll(stage, "1");
    await stage.sleep(10_000);
    expect(served()).toBe(true);
    expect(timerOf(stage, "bad", "poison")).toMatchObject({
      attempt: 1,
      quarantined: "r1",
      error: expect.stringContaining("died"),
    });
    expect(stage.checks.bus.all("timers", "")).toHaveLength(1);
    expect(restartDead(stage)).toBe(2);

    // Edits do not get it run before its time, and then the last one counts.
    items.put("poison", { other: "edit" });
    await stage.sleep(10_000);
    items.put("poison", { value: "9" });
    await stage.sleep(10_000);
    expect([restartDead(stage), items.get("poison").data.copy]).toEqual([0, undefined]);
    await stage.sleep(10_000);
    expect([items.get("poison").data.copy, timerOf(stage, "bad", "poison")]).toEqual(["9", undefined]);
  }));

test("it is found among runs that overlap, backs off further each time, and no other key is blamed", () =>
  play({ ...killers(300) }, async (stage) => {
    const items = itemsIn(stage, "bad");
    const served = editAll(stage, "1");
    items.put("poison", { value: "0" });
    const waits = new Map();
    await stage.until(() => {
      restartDead(stage);
      const timer = timerOf(stage, "bad", "poison");
      const nowMs = stage.world.busProcess.nowMs();
      if (timer && !waits.has(timer.attempt)) waits.set(timer.attempt, Math.round((timer.dueAtMs - nowMs) / 10_000));
      expect(stage.checks.bus.all("timers", "").length).toBeLessThanOrEqual(1);
      return waits.size === 3;
    });
    expect([served(), ...waits]).toEqual([true, [1, 3], [2, 6], [3, 12]]);
    items.put("poison", { value: "9" });
    await stage.sleep(31_000);
    expect(items.get("poison").data.copy).toBe("9");
  }));

test("one death of a busy worker blames no key", () =>
  play({ replicas: THREE, ...killers(2000) }, async (stage) => {
    const served = editAll(stage, "1");
    await stage.sleep(1000);
    stage.first("reconciler").process.kill();
    await stage.sleep(6000);
    expect([served(), stage.checks.bus.all("timers", ""), restartDead(stage)]).toEqual([true, [], 1]);
  }));

test("a timer that no key opens runs its key at once, and costs nothing else", () =>
  play(
    beside(() => sidePlan("sealed", { reconcile: () => requeueAfter("1h") })),
    async (stage) => {
      itemsIn(stage, "sealed").put("a.b", {});
      await stage.sleep(1000);
      await stage.first("reconciler").stop();
      plant(stage, "timers", subjects.timer("sealed", "sealed/a.b"), timerOf(stage, "sealed", "a.b"));
      stage.restart("reconciler");
      await stage.sleep(2000);
      const worker = stage.first("reconciler");
      expect([stage.runsOf("a.b").length, timerOf(stage, "sealed", "a.b").cause.type]).toEqual([2, "requeue"]);
      expect([await metricOf(worker, "reckon_bus_joins_total"), worker.readiness.problems]).toEqual([1, []]);
    },
  ));

test("an event that no key opens stops only the controllers that read it, which is said, and they catch up", () =>
  play(killers(), async (stage) => {
    const [worker, watcher] = [stage.first("reconciler"), stage.first("watcher")];
    const [bad, good] = [itemsIn(stage, "bad"), itemsIn(stage, "good")];
    bad.put("a", { value: "1" });
    await stage.sleep(1000);
    // The watcher would repair the log at once.
    watcher.process.freeze(2000);
    const { subject } = stage.world.stream("events").last("reckon.sim.events.*.*.bad.a");
    const sealed = subject.slice("reckon.sim.events.".length);
    const replant = () => plant(stage, "events", sealed, {});
    for (let second = 0; second < 8; second++) {
      watcher.networks.api.silence(1100);
      replant();
      await stage.sleep(1000);
    }
    expect(membersOf(stage, "reconciler").map(({ stuck }) => Object.keys(stuck))).toEqual([["bad"]]);
    expect(await metricOf(worker, "reckon_stuck_controllers")).toBe(1);
    expect(await metricOf(worker, "reckon_owned_partitions", "good")).toBe(32);

    for (const items of [bad, good]) items.put("a", { value: "2" });
    await stage.sleep(10_000);
    expect([bad.get("a").data.copy, good.get("a").data.copy]).toEqual(["2", "2"]);
    expect([
      await metricOf(worker, "reckon_bus_joins_total"),
      await metricOf(worker, "reckon_stuck_controllers"),
    ]).toEqual([1, 0]);
  }));

test("a key that keeps asking to run again at once, and writes nothing, is slowed down", () => {
  let runs = 0;
  return play(
    beside(() => sidePlan("eager", { reconcile: () => (runs++, requeueAfter(0)) })),
    async (stage) => {
      itemsIn(stage, "eager").put("a", {});
      await stage.sleep(8000);
      expect(runs).toSatisfy((count) => count > 200 && count < 300);
      itemsIn(stage, "eager").delete("a");
    },
  );
});

/** Controllers that all read the namespace `shared`, each through an index of the same name and another meaning. */
function sharing(count, seen) {
  return beside(() =>
    names(count).map((name) => {
      const indexes = { by: ({ data }) => data[name] };
      const controller = defineController({
        name,
        for: { kind: kinds.ConfigMap, namespace: "asks" },
        reads: [{ kind: kinds.ConfigMap, namespace: "shared", indexes }],
        reconcile: (_, ctx) =>
          void seen.set(name, ctx.list(kinds.ConfigMap, { namespace: "shared", index: { by: "yes" } })),
      });
      return planController(controller, { revision: "r1" });
    }),
  );
}

test("controllers share one copy of an input and a few consumers, and keep their own indexes", () => {
  const seen = new Map();
  return play(sharing(5, seen), async (stage) => {
    const shared = itemsIn(stage, "shared");
    shared.put("all", Object.fromEntries(names(5).map((name) => [name, "yes"])));
    shared.put("only", { k3: "yes" });
    await stage.sleep(100);
    itemsIn(stage, "asks").put("a", {});
    await stage.sleep(1000);
    expect(names(5).map((name) => seen.get(name).length)).toEqual([1, 1, 1, 2, 1]);
    expect(new Set([...seen.values()].map(([first]) => first)).size).toBe(1);
    const bus = await stage.world.connect();
    const consumers = async (stream) => (await bus.connection.api(`CONSUMER.NAMES.sim_${stream}`)).consumers.length;
    expect(await Promise.all(["EVENTS", "TIMERS", "RESULTS"].map(consumers))).toEqual([1, 1, 1]);
  });
});

test.each([
  ["keeps its caches across a reconnect", 86_400_000, true],
  ["loads them anew if compaction has passed it meanwhile", 4000, false],
])("a worker %s", (_, historyWindowMs, kept) => {
  const seen = new Map();
  return play({ historyWindowMs, replicas: { ...THREE, reconciler: 2 }, ...sharing(1, seen) }, async (stage) => {
    const [shared, asks] = [itemsIn(stage, "shared"), itemsIn(stage, "asks")];
    const [stays, leaves] = workersOf(stage).map(({ instance }) => instance);
    const { process } = leaves;
    for (const name of "ab") shared.put(name, { k0: "yes" });
    await stays.stop();
    asks.put("a", { value: "1" });
    await stage.sleep(1000);
    const [before] = seen.get("k0");
    workersOf(stage)[0].instance = stage.world.launch("reconciler");
    leaves.networks.bus.cut(20_000);
    await stage.sleep(1000);
    shared.delete("b");
    await stage.sleep(22_000);
    await remove(stage, stage.first("reconciler"));
    asks.put("a", { value: "2" });
    await stage.sleep(2000);
    expect([process.dead, seen.get("k0").map(({ metadata }) => metadata.name)]).toEqual([false, ["a"]]);
    expect(seen.get("k0")[0] === before).toBe(kept);
  });
});
