// Rules about time, on the real services and a virtual clock.
import { expect, test } from "vitest";
import { LEASE_MS } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { play } from "./scripted.js";
import { membersOf } from "./side-controllers.js";

const ALL = ["watcher", "reconciler", "writer"];
const named = (world, kind) =>
  world.apiServer.store.all().filter((one) => one.kind === kind && !one.metadata.name.startsWith("anchor"));

test("a long requeue survives kill -9 of every service and of the bus, and is neither early nor late", () =>
  play({}, async ({ world, editor, sleep, until, restart }) => {
    editor.make({ type: "alarm", name: "a", firstInMs: 100, thenInMs: 120_000 });
    await sleep(30_000);
    world.bus.kill();
    restart(...ALL);
    await sleep(20_000);
    world.bus.start();
    await until(() => named(world, "Alarm")[0].status.secondAtMs !== undefined);
    const [{ spec, status }] = named(world, "Alarm");
    expect(status.secondAtMs - spec.secondAtMs).toSatisfy((lateMs) => lateMs >= 0 && lateMs < 100);
  }));

test("a timer that came due while nothing ran fires once a worker is back", () =>
  play({}, async ({ world, editor, sleep, first, restart }) => {
    editor.make({ type: "alarm", name: "a", firstInMs: 5000, thenInMs: 0 });
    await sleep(2000);
    first("reconciler").process.kill();
    await sleep(20_000);
    expect(named(world, "Alarm")[0].status).toBeUndefined();
    restart("reconciler");
    await sleep(1000);
    expect(named(world, "Alarm")[0].status).toHaveProperty("secondAtMs");
  }));

test("backoff doubles from 5 ms, keeps its count and its due time across a kill, and starts anew after a success", () =>
  play({}, async ({ editor, sleep, until, restart, runsOf }) => {
    editor.make({ type: "script", name: "a", script: { failures: 13, againChance: 1 } });
    await until(() => runsOf("a").length === 12);
    await sleep(1000);
    restart(...ALL);
    await until(() => runsOf("a").length >= 16);
    const runs = runsOf("a").slice(0, 16);
    expect(runs.map(({ attempt }) => attempt)).toEqual([...Array(14).keys(), 0, 1]);
    for (let index = 0; index < 13; index++) {
      const lateMs = runs[index + 1].startedAtMs - runs[index].startedAtMs - 5 * 2 ** index;
      expect(lateMs).toSatisfy((ms) => ms >= 0 && ms < 100);
    }
  }));

test("a run and a write that outlast every lease and acknowledgement deadline happen once", () =>
  play(
    { runMs: 20_000, latencyMs: 5, replicas: { watcher: 1, reconciler: 2, writer: 2 } },
    async ({ world, checks, edit, until, sleep }) => {
      edit("a");
      await until(() => checks.counts.widgetRuns === 1);
      const { writes } = checks.counts;
      while (checks.counts.writes === writes) await sleep(1);
      // The first write is on its way.
      for (const { instance } of world.replicas) instance.networks.api.silence(4500);
      await sleep(4000);
      expect(checks.counts).toEqual({ widgetRuns: 1, writes: writes + 1 });
      await until(() => named(world, "Widget")[0].status?.conditions !== undefined);
      expect([named(world, "ConfigMap").length, checks.counts.writes]).toEqual([1, writes + 3]);
    },
  ));

test.each(ALL)("work moves again within a lease and two heartbeats of a %s's death", (service) =>
  play({ replicas: { watcher: 2, reconciler: 2, writer: 2 } }, async ({ world, edit, until, first, restart }) => {
    const names = [..."abcdefgh"];
    first(service).process.kill();
    const killedAtMs = world.scheduler.nowMs;
    for (const name of names) edit(name);
    await until(() => named(world, "ConfigMap").length === names.length);
    expect(world.scheduler.nowMs - killedAtMs).toBeLessThan(LEASE_MS + 1000);
    restart(service);
  }),
);

test("history is kept for its window, and is then compacted to each object's latest event", () =>
  play({ historyWindowMs: 20_000 }, async ({ checks, edit, sleep, runsOf }) => {
    const events = () => checks.bus.all("events", "widgets").filter(({ value }) => value.type !== "marker");
    edit("a");
    await sleep(19_000);
    expect([events().length > 1, runsOf("a").length > 1]).toEqual([true, true]);
    await sleep(15_000);
    expect([events().length, runsOf("a").length]).toEqual([1, 0]);
  }));

test("services outlast a bus that is silent for far longer than a request may take", () =>
  play({}, async ({ world, edit, sleep }) => {
    for (const { instance } of world.replicas) instance.networks.bus.silence(180_000);
    edit("a");
    await sleep(179_000);
    expect(world.replicas.map(({ instance }) => instance.readiness.problems.join())).toEqual(
      ALL.map(() => expect.stringContaining("Waiting for the bus")),
    );
    await sleep(3000);
    expect(named(world, "ConfigMap")).toHaveLength(1);
  }));

test("a watcher that cannot reach the cluster lets another try after 10 s", () =>
  play({}, async (stage) => {
    const { world, checks, edit, sleep } = stage;
    world.replicas.push({ service: "watcher", instance: world.launch("watcher") });
    await sleep(500);
    const { holder } = checks.bus.last("state", subjects.lease(world.plans(1)[0].primary.source.id));
    const { pid } = membersOf(stage, "watcher").find(({ id }) => id === holder);
    world.replicas.find(({ instance }) => instance.process.pid === pid).instance.networks.api.cut(30_000);
    edit("a");
    await sleep(7000);
    expect(named(world, "ConfigMap")).toHaveLength(0);
    await sleep(5000);
    expect(named(world, "ConfigMap")).toHaveLength(1);
  }));
