// Limits, setup, outside events and resync, over several workers.
import { describe, expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import { defineController, kinds, RetryError } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { itemsIn, membersOf } from "./side-controllers.js";
import { add, beside, metricOf, names, remove, timerOf } from "./stagehands.js";

const THREE = { replicas: { watcher: 1, reconciler: 3, writer: 1 } };

const side = (definition, options = {}) =>
  planController(defineController({ name: "side", for: { kind: kinds.ConfigMap, namespace: "side" }, ...definition }), {
    revision: "r1",
    ...options,
  });

/** Calls a service for each item that has no `copy` yet, unless it is `free`. Times are the scheduler's. */
function limited(limit, callMs, extra = {}) {
  const service = { calls: [], underWay: new Set(), mostAtOnce: 0, nowMs: () => 0 };
  const settings = beside((process) =>
    side({
      limits: { cloud: limit },
      ...extra,
      async reconcile(item, ctx) {
        if (item.data.copy) return;
        const call = async () => {
          const one = { name: ctx.key.name, host: process.host, atMs: service.nowMs() };
          service.calls.push(one);
          service.mostAtOnce = Math.max(service.mostAtOnce, service.underWay.add(one).size);
          process.onDeath.push(() => service.underWay.delete(one));
          await process.pause(callMs);
          service.underWay.delete(one);
        };
        if (!item.data.free) await ctx.effect("call", call, { limit: "cloud" });
        ctx.patch(item, { data: { copy: "done" } });
      },
    }),
  );
  const begin = (stage, count) => {
    service.nowMs = () => stage.world.scheduler.nowMs;
    const items = itemsIn(stage, "side");
    for (const name of names(count)) items.put(name, {});
    return { items, done: () => names(count).every((name) => items.get(name).data.copy) };
  };
  const gaps = () => service.calls.slice(1).map(({ atMs }, index) => atMs - service.calls[index].atMs);
  return { service, settings, begin, gaps };
}

const workers = (stage) => stage.world.replicas.filter(({ service }) => service === "reconciler");

describe("limits", () => {
  test.each([1, 2, 3])(
    "a rate holds over all workers, through a kill, a freeze, a stop and a start (seed %i)",
    (seed) => {
      const { service, settings, begin, gaps } = limited({ perSecond: 10, concurrency: 2 }, 170);
      return play({ ...settings, ...THREE, seed }, async (stage) => {
        const { done } = begin(stage, 200);
        await stage.until(() => service.calls.length >= 30);
        const caller = () => workers(stage).find(({ instance }) => instance.process.host === service.calls.at(-1).host);
        const killed = caller();
        killed.instance.process.kill();
        killed.instance = stage.world.launch("reconciler");
        await stage.until(() => service.calls.length >= 80);
        await remove(stage, caller().instance);
        add(stage, "reconciler");
        await stage.until(() => service.calls.length >= 130);
        caller().instance.networks.bus.silence(5000);
        await stage.until(done);
        expect(Math.min(...gaps())).toBeGreaterThanOrEqual(100);
        expect(service.mostAtOnce).toBe(2);
        expect(new Set(service.calls.map(({ host }) => host)).size).toBeGreaterThanOrEqual(4);
      });
    },
  );

  test.each([
    [{ perSecond: 0.5 }, 1, 12, 2000],
    [{ perSecond: 5 }, 1, 60, 200],
    [{ perSecond: 50 }, 1, 300, 20],
    [{ concurrency: 2 }, 100, 100, 50],
  ])("three workers use most of %j", (limit, callMs, count, idealGapMs) => {
    const { service, settings, begin } = limited(limit, callMs);
    return play({ ...settings, ...THREE }, async (stage) => {
      await stage.until(begin(stage, count).done);
      const meanGapMs = (service.calls.at(-1).atMs - service.calls[0].atMs) / (count - 1);
      expect(service.calls).toHaveLength(count);
      expect(meanGapMs / idealGapMs).toBeGreaterThan(0.97);
      expect(meanGapMs / idealGapMs).toBeLessThan(1.25);
    });
  });

  test("runs that wait hold up no key that needs no turn, and do not time out", () => {
    const { service, settings, begin } = limited({ perSecond: 1 }, 1, { concurrency: 2, timeout: "2s" });
    return play(settings, async (stage) => {
      const { items, done } = begin(stage, 20);
      await stage.sleep(1500);
      items.put("free", { free: "yes" });
      await stage.sleep(200);
      expect(items.get("free").data.copy).toBe("done");
      expect(await metricOf(stage.first("reconciler"), "reckon_limited_runs")).toBe(18);
      await stage.until(done);
      expect(service.calls).toHaveLength(20);
      expect(names(20).flatMap((name) => stage.runsOf(name).filter(({ attempt }) => attempt > 0))).toEqual([]);
    });
  });

  test("a backlog waits as keys and not as runs, and each key calls once", () => {
    const { service, settings, begin } = limited({ perSecond: 100 }, 1);
    return play({ ...settings, maxBytes: 64 * 2 ** 20 }, async (stage) => {
      const { done } = begin(stage, 700);
      await stage.sleep(1000);
      expect(await metricOf(stage.first("reconciler"), "reckon_limited_runs")).toBeLessThanOrEqual(256);
      expect(await metricOf(stage.first("reconciler"), "workqueue_depth", "side")).toBeGreaterThan(500);
      await stage.until(done);
      expect(service.calls).toHaveLength(700);
    });
  });
});

describe("setup", () => {
  function listening({ failures = 0, runMs = 0 } = {}) {
    const [setups, runs] = [[], []];
    const settings = beside((process) =>
      side({
        setup({ enqueue, signal, metrics }) {
          metrics.counter({ name: "side_setups_total", help: "Calls of setup." }).inc();
          if (setups.push({ process, enqueue, signal }) <= failures) throw new Error("The queue is down.");
          return { host: process.host };
        },
        async reconcile(_, ctx) {
          const run = { name: ctx.key.name };
          runs.push(run);
          run.host = await ctx.effect("host", async (_, deps) => (await process.pause(runMs), deps.host));
        },
      }),
    );
    const enqueue = ({ process, enqueue }, name) => {
      const call = { stored: false };
      process.run(() => void enqueue({ name, namespace: "side" }).then(() => (call.stored = true)));
      return call;
    };
    return { setups, runs, settings, enqueue, runsOf: (name) => runs.filter((run) => run.name === name) };
  }

  test("one that throws is tried again, and only its controller waits", () => {
    let broken = false;
    const signals = [];
    const settings = beside(() =>
      side({
        setup({ signal }) {
          signals.push(signal);
          if (broken) throw new Error("The queue is down.");
        },
        reconcile: (item, ctx) => ctx.patch(item, { data: { copy: "done" } }),
      }),
    );
    return play(settings, async (stage) => {
      broken = true;
      stage.restart("reconciler");
      const items = itemsIn(stage, "side");
      items.put("a", {});
      stage.edit("w");
      await stage.sleep(12_000);
      expect(stage.runsOf("w").length).toBeGreaterThan(0);
      expect(items.get("a").data.copy).toBeUndefined();
      expect(membersOf(stage, "reconciler").map(({ stuck }) => stuck)).toEqual([
        { side: "The `setup` of side threw, and is tried again: The queue is down." },
      ]);
      broken = false;
      await stage.until(() => items.get("a").data.copy);
      expect(signals.slice(1).map(({ aborted }) => aborted)).toEqual([...signals.slice(2).map(() => true), false]);
    });
  });

  test("it runs once in a process, whatever the bus does, and its signal aborts when the worker stops", () => {
    const { setups, settings, enqueue, runsOf } = listening();
    return play(settings, async (stage) => {
      itemsIn(stage, "side").put("a", {});
      await stage.until(() => runsOf("a").length === 1);
      const worker = stage.first("reconciler");
      worker.networks.bus.silence(30_000);
      await stage.sleep(5000);
      const call = enqueue(setups[0], "a");
      await stage.sleep(5000);
      expect(call.stored).toBe(false);
      await stage.until(() => call.stored && runsOf("a").length === 2);
      expect([setups.length, await metricOf(worker, "side_setups_total", "side")]).toEqual([1, 1]);
      expect(setups[0].signal.aborted).toBe(false);
      add(stage, "reconciler");
      await remove(stage, worker);
      expect(setups[0].signal.aborted).toBe(true);
    });
  });

  test("enqueue runs any key from any worker, and once stored it survives the death of all", () => {
    const { setups, runs, settings, enqueue, runsOf } = listening();
    return play({ ...settings, ...THREE }, async (stage) => {
      for (const name of names(12)) itemsIn(stage, "side").put(name, {});
      await stage.sleep(2000);
      runs.length = 0;
      for (const name of names(12)) for (let burst = 0; burst < 20; burst++) enqueue(setups[0], name);
      await stage.sleep(2000);
      expect(runs.map(({ name }) => name).sort()).toEqual(names(12).sort());
      expect(new Set(runs.map(({ host }) => host)).size).toBe(3);
      expect(stage.runsOf("k0").at(-1).causes).toEqual([{ type: "manual", outside: true }]);

      const owner = runsOf("k0")[0].host;
      workers(stage)
        .find(({ instance }) => instance.process.host === owner)
        .instance.process.kill();
      const call = enqueue(
        setups.find(({ process }) => !process.dead),
        "k0",
      );
      await stage.until(() => call.stored);
      stage.restart("reconciler");
      expect(runsOf("k0")).toHaveLength(1);
      await stage.until(() => runsOf("k0").length === 2);
    });
  });

  test.each(["stays", "moves"])("an enqueue during a run makes one more, while the partition %s", (partition) => {
    const { setups, settings, enqueue, runsOf } = listening({ runMs: 10_000 });
    return play(settings, async (stage) => {
      for (const name of names(12)) itemsIn(stage, "side").put(name, {});
      await stage.sleep(12_000);
      for (const round of [2, 3]) {
        for (const name of names(12)) enqueue(setups[0], name);
        await stage.sleep(1000);
        expect(runsOf("k0")).toHaveLength(2);
        if (round === 3 && partition === "moves") add(stage, "reconciler");
      }
      await stage.sleep(40_000);
      expect(names(12).map((name) => runsOf(name).length)).toEqual(names(12).map(() => 3));
    });
  });
});

test("resync runs each key once a period, spread over it, and a restart moves nothing", () => {
  const times = new Map(names(40).map((name) => [name, []]));
  const settings = beside((process) =>
    side({ resync: "60s", reconcile: (_, ctx) => void times.get(ctx.key.name).push(process.nowMs()) }),
  );
  return play(settings, async (stage) => {
    const items = itemsIn(stage, "side");
    for (const name of names(40)) items.put(name, {});
    await stage.sleep(90_000);
    await stage.first("reconciler").stop();
    stage.restart("reconciler");
    await stage.sleep(91_000);
    for (const [, first, ...later] of times.values()) {
      expect(later.length).toBeGreaterThanOrEqual(2);
      for (const [index, atMs] of later.entries())
        expect(Math.abs(atMs - first - 60_000 * (index + 1))).toBeLessThan(4000);
    }
    const tenths = [...times.values()].map(([, first]) => Math.floor(first / 6000) % 10);
    expect(new Set(tenths).size).toBeGreaterThanOrEqual(9);
    items.delete("k0");
    await stage.sleep(1000);
    expect([timerOf(stage, "side", "k0"), timerOf(stage, "side", "k1").cause.resync]).toEqual([undefined, true]);
  });
});

test("a RetryError's delay and the attempt survive a restart", () => {
  const attempts = [];
  const settings = beside((process) =>
    side({
      reconcile(_, ctx) {
        if (attempts.push([ctx.attempt, process.nowMs()]) < 3) throw new RetryError("Busy.", { after: "30s" });
      },
    }),
  );
  return play(settings, async (stage) => {
    itemsIn(stage, "side").put("a", {});
    await stage.sleep(5000);
    stage.restart("reconciler");
    await stage.until(() => attempts.length === 3);
    expect(attempts.map(([attempt, atMs]) => [attempt, Math.round((atMs - attempts[0][1]) / 2000) * 2])).toEqual([
      [0, 0],
      [1, 30],
      [2, 60],
    ]);
  });
});
