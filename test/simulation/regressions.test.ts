// What seeded runs have found, each as a script of its own, since a seed's run changes with the code.
import { describe, expect, test } from "vitest";
import { History } from "../../libs/inspect/history/history.js";
import { replay } from "../../libs/inspect/replay/replay.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { checkQuiet } from "./checks/rest.js";
import { play } from "./scripted.js";

test.each([...Array(12).keys()])("a pause of 2 s at point %i of starting three runs leaves no key stuck", (passes) =>
  play({}, async ({ edit, first, sleep }) => {
    const { process } = first("reconciler");
    for (const name of "abc") edit(name);
    await sleep(1000);
    let struck = false;
    const { attribute } = process;
    process.attribute = (task, code) => {
      if (task.key === undefined) return attribute.call(process, task, code);
      process.attribute = attribute;
      process.setTrap("any", passes, () => ((struck = true), process.freeze(2010)));
      return process.attribute(task, code);
    };
    for (const name of "abc") edit(name);
    await sleep(4000);
    expect(struck).toBe(true);
  }),
);

test("a successor does not see a child that its key made and deleted while the watch was down", () =>
  play({}, async ({ world, edit, first, sleep, restart }) => {
    edit("a");
    await sleep(1000);
    const children = () => world.apiServer.store.all().filter(({ metadata }) => metadata.name.startsWith("a-"));
    const { networks } = first("watcher");
    // The next thing that the watcher is sent is the new child, on the watch of ConfigMaps alone.
    edit("a", "delete-child");
    networks.api.arrange({ direction: "toClient", passes: 0, fate: "late", delayMs: 20_000, onStrike() {} });
    await sleep(1000);
    expect(children()).toHaveLength(1);
    edit("a", "retire");
    await sleep(2000);
    expect(children()).toHaveLength(0);
    restart("reconciler");
    await sleep(5000);
    edit("a", "retire");
    await sleep(15_000);
  }));

const plantOn = ({ world, checks }, filter) =>
  checks.foreign(() =>
    world.bus.publish(world.stream("events").last(`reckon.sim.events.${filter}`).subject, Buffer.from("junk")),
  );

test("garbage on an object's subject does not hide the object from a worker that takes it over", () =>
  play({ replicas: { watcher: 1, reconciler: 2, writer: 1 } }, async (script) => {
    const { world, checks, edit, first, sleep, restart, runsOf } = script;
    edit("a");
    // By then the other worker has freed the objects of any partition that it held at first.
    await sleep(20_000);
    await first("watcher").stop();
    plantOn(script, "*.*.chaos.a");
    const { pid } = checks.bus.leaseOf("widget", "chaos/a");
    await world.instances.find(({ process }) => process.pid === pid).stop();
    plantTimer(script, { dueAtMs: 0 });
    await sleep(2000);
    expect(runsOf("a").at(-1)).toMatchObject({ phase: "reconcile", causes: [{ type: "manual" }] });
    restart("watcher", "reconciler");
  }));

test("garbage on an object's subject does not bring the object back after it is deleted and compacted", () =>
  play({ historyWindowMs: 4000 }, async (script) => {
    const { world, checks, edit, sleep } = script;
    edit("a");
    await sleep(1000);
    plantOn(script, "*.*.chaos.a");
    await checkQuiet(world, checks);
    edit("a", "delete");
    await sleep(15_000);
    expect(checks.bus.all("events", "widgets").filter(({ value }) => value.type !== "marker")).toEqual([]);
  }));

test("compaction keeps a tombstone that a resumed watch could undo", () =>
  play({}, async ({ world, checks, faults, edit, sleep, restart }) => {
    // Both happen within a second, and then the log is full, so no marker says that the watch has passed them.
    edit("a");
    await sleep(200);
    edit("a", "delete");
    await sleep(200);
    const full = faults.fill("events", sleep(8000));
    await sleep(7000);
    restart("watcher");
    await full;
    await sleep(2000);
    const creates = checks.bus.all("events", "widgets").filter(({ value }) => value.type === "create");
    expect(creates.filter(({ value }) => value.epoch > 1)).toEqual([]);
    expect(world.apiServer.store.all().filter(({ metadata }) => !metadata.name.startsWith("anchor"))).toEqual([]);
  }));

/** Stores a timer as `reckon requeue` or another worker would. */
function plantTimer({ world, checks }, fields) {
  const timer = { v: 1, key: "chaos/a", attempt: 0, dueAtMs: 2 ** 42, cause: { type: "manual" }, ...fields };
  const subject = subjects.timer("widget", timer.key);
  world.bus.publish(`reckon.sim.timers.${subject}`, Buffer.from(JSON.stringify(timer)));
  return { timer, stored: () => checks.bus.last("timers", subject) };
}

test.each([0, 1, 2, 3])("a timer that is stored %i ms before its partition is given up is kept", (leadMs) =>
  play({}, async (stage) => {
    const { timer, stored } = plantTimer(stage, {});
    await stage.sleep(leadMs);
    await stage.first("reconciler").stop();
    await stage.sleep(100);
    expect(stored()).toEqual(timer);
    stage.restart("reconciler");
  }),
);

test("a worker that wakes from a freeze leaves alone a timer that was stored meanwhile", () =>
  play({}, async (stage) => {
    const { process } = stage.first("reconciler");
    process.freeze(5000);
    await stage.sleep(4000);
    const { timer, stored } = plantTimer(stage, { attempt: 7, error: "no" });
    const versions = new Set();

    for (let looks = 0; looks < 1200; looks++) versions.add(JSON.stringify(await stage.sleep(1).then(stored)));
    expect([...versions]).toEqual([JSON.stringify(timer)]);
  }));

describe("a run whose inputs were compacted before its record is skipped, and not blamed on the code", () => {
  async function replayed({ world }) {
    const { runs, same, skipped } = await replay(History.ofBus(await world.connect()), world.plans(1));
    return { others: runs - same, expired: skipped.expired };
  }

  test("its record waited for room", () =>
    play({ runMs: 2 }, async (script) => {
      const { checks, faults, edit, sleep } = script;
      edit("a");
      await sleep(1000);
      const { widgetRuns } = checks.counts;
      edit("a", "delete-child");
      // The second of these runs writes nothing, so its record is sent a moment later.
      while (checks.counts.widgetRuns < widgetRuns + 2) await sleep(1);
      edit("a", "replace");
      await faults.fill("decisions", sleep(8000));
      await sleep(2000);
      expect(await replayed(script)).toEqual({ others: 0, expired: expect.toSatisfy((count) => count > 0) });
    }));

  test("it read the last state of an object that was deleted long before", () =>
    play({ historyWindowMs: 20_000 }, async (script) => {
      const { world, edit, sleep } = script;
      const { store } = world.apiServer;
      edit("a");
      await sleep(1000);
      const child = store.all().find(({ metadata }) => metadata.name.startsWith("a-"));
      edit("a", "delete");
      await sleep(15_000);
      store.put({ ...child, metadata: { ...child.metadata, uid: undefined, resourceVersion: undefined } });
      await sleep(15_000);
      expect(await replayed(script)).toEqual({ others: 0, expired: 2 });
    }));
});

test("an object that a run saw leave its selector runs again when it is back, although no watch saw either", () =>
  play({ runMs: 400 }, async ({ world, edit, until, sleep, first, runsOf }) => {
    edit("w0");
    await until(() => runsOf("w0").length > 0);
    await sleep(20);
    first("watcher").networks.api.cut(5000);
    edit("w0", "retire");
    await until(() => runsOf("w0").some(({ phase }) => phase === "gone"));
    edit("w0", "retire");
    world.apiServer.compact();
  }));
