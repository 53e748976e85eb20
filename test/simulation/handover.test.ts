// Runs that are under way while their partitions move.
import { expect, test } from "vitest";
import { requeueAfter } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { itemsIn, sidePlan } from "./side-controllers.js";
import { add, beside, leasesOf, names, remove, sharesOf, timerOf } from "./stagehands.js";

const SLOW = names(30);

/** An item's run takes `data.ms` unless it sees its own copy of the value, and then sleeps for an hour. */
function slowRuns() {
  const runs = [];
  const settings = beside((process) =>
    sidePlan("slow", {
      async reconcile(item, ctx) {
        const { value, copy, ms } = item.data;
        const run = { name: ctx.key.name, host: process.host, value, copy, signal: ctx.signal, over: false };
        runs.push(run);
        if (copy !== value) await process.pause(Number(ms));
        ctx.patch(item, { data: { copy: value } }, { guard: false });
        run.over = true;
        return requeueAfter("1h");
      },
    }),
  );
  const long = (name) => runs.filter((run) => run.name === name && run.copy !== run.value);
  const aborted = () => runs.filter(({ signal }) => signal.aborted);
  return { runs, long, aborted, settings };
}

async function startSlow(stage, ms = 20_000) {
  const items = itemsIn(stage, "slow");
  for (const name of SLOW) items.put(name, { value: "1", ms: String(ms) });
  await stage.sleep(1000);
  add(stage, "reconciler");
  await stage.sleep(1000);
  const moved = leasesOf(stage, "slow").finishing.map(({ key }) => key.split("/")[1]);
  expect(moved.length).toBeGreaterThan(0);
  return { items, moved, copies: () => SLOW.map((name) => items.get(name).data.copy) };
}

test("a rebalance lets runs finish once, while their partitions' other keys are served by the new holder", () => {
  const { runs, long, aborted, settings } = slowRuns();
  return play(settings, async (stage) => {
    const { items, copies } = await startSlow(stage);
    expect(Object.values(sharesOf(stage, "slow"))).toEqual([16, 16]);
    const others = names(60).map((name) => `other-${name}`);
    for (const name of others) items.put(name, { value: "1", ms: "1" });
    await stage.sleep(1000);
    expect(others.map((name) => items.get(name).data.copy)).toEqual(others.map(() => "1"));
    expect(new Set(runs.filter(({ name }) => others.includes(name)).map(({ host }) => host)).size).toBe(2);

    await stage.sleep(20_000);
    expect([aborted(), leasesOf(stage, "slow").finishing]).toEqual([[], undefined]);
    expect(copies()).toEqual(SLOW.map(() => "1"));
    expect(SLOW.map((name) => long(name).length)).toEqual(SLOW.map(() => 1));
  });
});

test("the new holder gets such a run's requeue and its write, although the watch is down", () => {
  const { long, settings } = slowRuns();
  return play(settings, async (stage) => {
    const { items, moved } = await startSlow(stage, 5000);
    const [again, quiet] = moved;
    items.put(again, { note: "an edit during the run" });
    await stage.sleep(500);
    stage.first("watcher").networks.api.silence(8000);
    await stage.sleep(5000);
    expect(stage.runsOf(again).length).toBe(2);
    expect(long(again)).toHaveLength(1);
    expect(stage.runsOf(quiet)).toHaveLength(1);
    expect(timerOf(stage, "slow", quiet).cause.type).toBe("requeue");
  });
});

test("an edit during such a run is not lost when the partition moves again", () => {
  const { long, aborted, settings } = slowRuns();
  return play(settings, async (stage) => {
    const { items, moved } = await startSlow(stage, 10_000);
    for (const name of moved) items.put(name, { value: "2", ms: "1" });
    await stage.sleep(500);
    await remove(stage, stage.world.replicas.at(-1).instance);
    await stage.sleep(2000);
    expect(moved.map((name) => long(name).length)).toEqual(moved.map(() => 1));
    // No later event can make up for a lost one.
    stage.first("watcher").networks.api.silence(12_000);
    await stage.sleep(10_000);
    expect(moved.map((name) => items.get(name).data.copy)).toEqual(moved.map(() => "2"));
    expect(aborted()).toEqual([]);
  });
});

test("the keys run again if the worker that was finishing them dies", () => {
  const { settings } = slowRuns();
  return play(settings, async (stage) => {
    const { copies } = await startSlow(stage, 5000);
    const { process } = stage.first("reconciler");
    process.kill();
    await remove(stage, stage.first("reconciler"));
    await stage.sleep(10_000);
    expect([copies(), leasesOf(stage, "slow").finishing]).toEqual([SLOW.map(() => "1"), undefined]);
  });
});

test("a stopping worker aborts its runs after the drain timeout, those that it was finishing too", () => {
  const { aborted, settings } = slowRuns();
  return play(settings, async (stage) => {
    const { copies } = await startSlow(stage);
    const stoppedAtMs = stage.world.scheduler.nowMs;
    await remove(stage, stage.first("reconciler"));
    expect(stage.world.scheduler.nowMs - stoppedAtMs).toSatisfy((ms) => ms >= 500 && ms < 1000);
    expect(aborted()).toHaveLength(SLOW.length);
    await stage.sleep(21_000);
    expect(copies()).toEqual(SLOW.map(() => "1"));
  });
});
