// G12: a new revision starts on a share of the keys, and gives it back if it fails where the old one did not.
import { expect, test } from "vitest";
import { TerminalError } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { itemsIn, sidePlan } from "./side-controllers.js";
import { add, leasesOf, metricOf, names, remove, sharesOf, timerOf } from "./stagehands.js";

const KEYS = names(64);

/** `code` runs first in revision `new`, and `common` in both. The next service that starts has `site.revision`. */
function deployment(code, { common = () => undefined, rollout = "gradual", oldRunMs = 0 } = {}) {
  const site = { revision: "old", ranNew: new Set() };
  const plans = (usual, _, process) => {
    const { revision } = site;
    const reconcile = (item, ctx) => {
      if (revision !== "old") site.ranNew.add(ctx.key.name);
      common(ctx.key.name);
      if (revision === "new") code(ctx.key.name, process, ctx, item);
      ctx.patch(item, { data: { copy: item.data.value, by: revision } });
    };
    const slowly = (item, ctx) => process.pause(oldRunMs).then(() => reconcile(item, ctx));
    const isSlow = revision === "old" && oldRunMs > 0;
    const plan = sidePlan("site", { revision, reconcile: isSlow ? slowly : reconcile });
    return [...usual, { ...plan, rollout, ...(isSlow && { concurrency: 1 }) }];
  };
  async function roll(stage, keys = KEYS) {
    const items = itemsIn(stage, "site");
    for (const name of keys) items.put(name, { value: "1" });
    await stage.sleep(2000);
    site.revision = "new";
    const all = (field) => new Set(keys.map((name) => items.get(name).data[field]));
    return { items, all, worker: add(stage, "reconciler"), rollout: () => leasesOf(stage, "site").rollout };
  }
  return { site, roll, settings: { plans } };
}

function fail() {
  throw new Error("A bug.");
}

test("a revision that throws on every key gets only a share, gives it back, and its worker is not ready", () => {
  const { site, roll, settings } = deployment(fail);
  return play(settings, async (stage) => {
    const old = stage.first("reconciler");
    const { items, all, worker, rollout } = await roll(stage);
    await stage.sleep(5000);
    expect(worker.probed).not.toContainEqual([]);
    expect(rollout().halted.reason).toMatch(/did not fail before\. site\/k\d+: A bug\./);
    expect(worker.readiness.problems).toEqual([expect.stringContaining("The rollout of site is halted")]);
    expect([old.readiness.problems, await metricOf(old, "reckon_rollout_halted", "site")]).toEqual([[], 1]);
    expect(site.ranNew.size).toSatisfy((count) => count > 0 && count < KEYS.length / 4);
    expect(KEYS.flatMap((name) => timerOf(stage, "site", name) ?? [])).toEqual([]);

    for (const name of KEYS) items.put(name, { value: "2" });
    await stage.sleep(60_000);
    expect([all("copy"), sharesOf(stage, "site", "revision")]).toEqual([new Set(["2"]), { old: 32 }]);
    await remove(stage, worker);
    await stage.sleep(31_000);
    expect(rollout()).toBeUndefined();
  });
});

test.each([
  [
    "throws for good",
    () => {
      throw new TerminalError("A bug.");
    },
  ],
  ["kills its process", (process) => process.kill()],
])("a revision is halted if it %s on any one key", async (_, bug) => {
  for (const victim of ["k0", "k1", "k2"]) {
    const { roll, settings } = deployment((name, process) => name === victim && bug(process));
    await play(settings, async (stage) => {
      const { all, worker, rollout } = await roll(stage);
      await stage.sleep(10_000);
      expect([rollout().halted !== undefined, all("by")]).toEqual([true, new Set(["old"])]);
      await remove(stage, worker);
    });
  }
});

test("a revision that fails only where the old one does, or only for a moment, takes over", () => {
  const hiccup = (name, _, ctx) => name === "k1" && ctx.attempt < 5 && fail();
  const { roll, settings } = deployment(hiccup, { common: (name) => name === "k0" && fail() });
  return play(settings, async (stage) => {
    const { all, worker } = await roll(stage);
    await stage.until(() => worker.readiness.problems.length === 0);
    expect(leasesOf(stage, "site")).toMatchObject({ serving: "new" });
    expect([all("by"), sharesOf(stage, "site", "revision")]).toEqual([new Set([undefined, "new"]), { new: 32 }]);
  });
});

test("a key that keeps losing races with someone's edits halts nothing", () => {
  const rival = { edit: () => undefined, edits: 0 };
  const { roll, settings } = deployment((name) => name === "k0" && rival.edit());
  return play(settings, async (stage) => {
    const { items } = await roll(stage);
    rival.edit = () => items.put("k0", { value: String(1 + ++rival.edits) });
    await stage.until(() => leasesOf(stage, "site").serving === "new" || leasesOf(stage, "site").rollout?.halted);
    rival.edit = () => undefined;
    expect(leasesOf(stage, "site").serving).toBe("new");
    expect(rival.edits).toBeGreaterThan(5);
  });
});

test("a revision that keeps meeting a conflict with an object that does not change is halted", () => {
  const stale = (name, _, ctx, item) =>
    name === "k0" && ctx.patch({ ...item, metadata: { ...item.metadata, resourceVersion: "1" } }, { data: { a: "b" } });
  const { roll, settings } = deployment(stale);
  return play(settings, async (stage) => {
    const { worker, rollout } = await roll(stage);
    await stage.sleep(10_000);
    expect(rollout().halted.reason).toMatch(/site\/k0: Conflict/);
    await remove(stage, worker);
  });
});

/** The old revision is a few keys into the backlog of a first start, one slow run at a time, when the new one comes. */
async function rollDuringBacklog(stage, site) {
  stage.first("watcher").process.kill();
  const items = itemsIn(stage, "site");
  for (const name of KEYS) items.put(name, { value: "1" });
  stage.world.apiServer.compact();
  stage.restart("watcher");
  await stage.until(() => KEYS.some((name) => items.get(name).data.by));
  site.revision = "new";
  return add(stage, "reconciler");
}

test("a revision that throws is halted although the old one has not got to the keys of its share yet", () => {
  const { site, settings } = deployment(fail, { oldRunMs: 500 });
  return play(settings, async (stage) => {
    const worker = await rollDuringBacklog(stage, site);
    await stage.sleep(60_000);
    expect(leasesOf(stage, "site")).toMatchObject({ serving: "old", rollout: { share: 0 } });
    expect(site.ranNew.size).toSatisfy((count) => count > 0 && count < KEYS.length / 4);
    await remove(stage, worker);
  });
});

test("a halt over a key that the old revision had not got to is lifted once that fails there too", () => {
  const common = (name) => Number(name.slice(1)) % 3 === 2 && fail();
  const { site, settings } = deployment(() => undefined, { common, oldRunMs: 500 });
  return play(settings, async (stage) => {
    const worker = await rollDuringBacklog(stage, site);
    await stage.until(() => leasesOf(stage, "site").rollout?.halted);
    await stage.until(() => leasesOf(stage, "site").serving === "new");
    await stage.sleep(1000);
    expect(worker.readiness.problems).toEqual([]);
  });
});

test("a halted revision takes over when no old worker is left, but not when the bus merely restarts", () => {
  const { roll, settings } = deployment((name) => name === "k0" && fail());
  return play(settings, async (stage) => {
    const old = stage.first("reconciler");
    const { worker, rollout } = await roll(stage);
    await stage.until(() => rollout()?.halted);
    old.networks.bus.cut(8000);
    worker.networks.bus.cut(1000);
    await stage.sleep(15_000);
    expect([leasesOf(stage, "site").serving, sharesOf(stage, "site", "revision")]).toEqual(["old", { old: 32 }]);

    await remove(stage, old);
    await stage.sleep(1000);
    expect(sharesOf(stage, "site", "revision")).toEqual({ new: 32 });
    expect(worker.probed).not.toContainEqual([]);
    await stage.sleep(31_000);
    expect([leasesOf(stage, "site").serving, rollout(), worker.readiness.problems]).toEqual(["new", undefined, []]);
  });
});

test.each(["reconciler", "writer"])("a halted revision is tried again once a new %s has it", (service) => {
  let broken = true;
  const { roll, settings } = deployment(() => broken && fail());
  return play(settings, async (stage) => {
    const { all, rollout } = await roll(stage);
    await stage.until(() => rollout()?.halted);
    broken = false;
    await stage.sleep(10_000);
    expect(rollout().halted).toBeDefined();
    add(stage, service);
    await stage.sleep(5000);
    expect([leasesOf(stage, "site").serving, all("by")]).toEqual(["new", new Set(["new"])]);
  });
});

test("a revision with a fix takes over from beside a halted one", () => {
  const { site, roll, settings } = deployment(fail);
  return play(settings, async (stage) => {
    const { all, rollout } = await roll(stage);
    await stage.until(() => rollout()?.halted);
    site.revision = "fixed";
    add(stage, "reconciler");
    await stage.sleep(5000);
    expect([leasesOf(stage, "site").serving, all("by")]).toEqual(["fixed", new Set(["fixed"])]);
  });
});

test("with `rollout: together`, a revision takes every partition once it has a writer, whatever it does", () => {
  const { site, roll, settings } = deployment(fail, { rollout: "together" });
  return play(settings, async (stage) => {
    const { worker } = await roll(stage);
    await stage.sleep(5000);
    expect([site.ranNew.size, worker.readiness.problems]).toEqual([0, []]);
    add(stage, "writer");
    await stage.sleep(5000);
    expect([site.ranNew.size, sharesOf(stage, "site", "revision")]).toEqual([KEYS.length, { new: 32 }]);
  });
});

test.each(["old", "new"])("a halt that the bus has lost is made again, if the %s worker is back last", (last) =>
  play({}, async (stage) => {
    const { world, checks, edit, sleep, until } = stage;
    const rollout = () => leasesOf(stage, "widget").rollout;
    edit("w4");
    await sleep(10_000);
    const worker = world.launch("reconciler", -1);
    await sleep(2000);
    expect(rollout()).toEqual({ revision: "r-1", share: 32 });
    const older = world.bus.jetStream.copy();
    await until(() => rollout().halted);
    await sleep(1000);

    world.bus.kill();
    world.bus.start(older);
    checks.busLostData(true);
    expect(rollout().halted).toBeUndefined();
    (last === "old" ? stage.first("reconciler") : worker).process.freeze(1000);
    await sleep(20_000);
    expect(rollout().halted.reason).toContain("chaos/w4: A bug.");
    expect(sharesOf(stage, "widget", "revision")).toEqual({ r1: 32 });
    await worker.stop();
  }),
);
