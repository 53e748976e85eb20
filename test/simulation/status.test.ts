// What `reckon status`, `requeue` and `forget` say about keys that nobody runs, or that are running now.
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { render } from "../../cli/history/text/lines.js";
import { statusLines } from "../../cli/status-text.js";
import { planController } from "../../libs/core/controller/plan.js";
import { requeue } from "../../libs/inspect/history/requeue.js";
import { forget } from "../../libs/inspect/status/forget.js";
import { gatherStatus } from "../../libs/inspect/status/status.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { defineController, kinds, requeueAfter, RetryError, TerminalError } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { itemsIn } from "./side-controllers.js";
import { add, beside, names, remove, timerOf } from "./stagehands.js";

function reconcile({ data }) {
  if (data.fail) throw new RetryError("It fails.", { after: "1h" });
  if (data.terminal) throw new TerminalError("Never.");
  return requeueAfter("2m");
}

const side = (definition = {}) =>
  planController(
    defineController({ name: "side", for: { kind: kinds.ConfigMap, namespace: "side" }, reconcile, ...definition }),
    { revision: "r1" },
  );

const objectNamed = (name) => ({ cluster: "default", ...kinds.ConfigMap, namespace: "side", name });

async function withBus(stage, use) {
  const bus = await stage.world.connect();
  return use(bus).finally(() => bus.close());
}

/** The status, with what it says of one controller, and its text. */
async function look(stage, name = "side") {
  const status = await withBus(stage, (bus) => gatherStatus(bus, 100));
  return {
    ...status,
    controller: status.controllers.find((one) => one.name === name),
    keys: [...status.failing.keys, ...status.sleeping.keys].filter(({ controller }) => controller === name),
    text: render(statusLines(status), false),
  };
}

async function plant(stage, failing, sleeping) {
  for (const [index, name] of names(failing + sleeping).entries())
    itemsIn(stage, "side").put(name, index < failing ? { fail: "yes" } : {});
  await stage.sleep(2000);
}

test.each(["stopped", "killed"])("keys stay counted, as unattended, when every worker is %s", (how) =>
  play(
    beside(() => side()),
    async (stage) => {
      await plant(stage, 7, 14);
      expect((await look(stage)).controller).toMatchObject({ failing: 7, sleeping: 14 });
      const worker = stage.first("reconciler");
      if (how === "killed") worker.process.kill();
      await remove(stage, worker);
      await stage.sleep(5000);

      const { controller, keys, text } = await look(stage);
      expect(controller).toMatchObject({ failing: 7, sleeping: 14, unattended: 21, retired: undefined });
      expect(keys.map(({ unattended }) => unattended)).toEqual(Array(21).fill(true));
      expect(text).toMatch(/^side +unknown +unknown +0 +14 +7 +21 unattended/m);
      const waiting = [];
      await withBus(stage, (bus) => requeue(bus, objectNamed("k0"), undefined, (name) => waiting.push(name)));
      expect(waiting).toEqual(["side"]);

      add(stage, "reconciler");
      await stage.sleep(3000);
      expect((await look(stage)).controller).toMatchObject({ failing: 7, sleeping: 14, unattended: 0 });
    },
  ),
);

test("services that all died are shown as silent, and later not at all, while their keys stay", () =>
  play(
    beside(() => side()),
    async (stage) => {
      await plant(stage, 1, 2);
      for (const { instance } of stage.world.replicas) instance.process.kill();
      expect((await look(stage)).text).toMatch(/^reconciler-\w+ +silent for 3(\.\d)?s/m);
      await stage.sleep(60_000);
      expect(await look(stage)).toMatchObject({
        services: [],
        problems: [expect.stringContaining("No service is running")],
        controller: { failing: 1, sleeping: 2, unattended: 3, retired: undefined },
      });
      stage.restart("watcher", "reconciler", "writer");
    },
  ));

test("a renamed controller's keys are marked, cannot be requeued, and go with `forget`", () => {
  let name = "side";
  return play(
    beside(() => side({ name })),
    async (stage) => {
      await plant(stage, 1, 2);
      const forgetSide = () => withBus(stage, (bus) => forget(bus, "side"));
      const requeueOnly = (only) => withBus(stage, (bus) => requeue(bus, objectNamed("k0"), only));
      await expect(forgetSide()).rejects.toThrow(/side is in use by .*reconciler-/);
      await withBus(stage, async ({ state }) => {
        for (const owner of ["side", "side-2"]) {
          await state.publish(subjects.limit(owner, "api"), {});
          await state.publish(`effects.${owner}.3.side.k0`, { large: randomBytes(1_500_000).toString("base64") });
        }
      });

      name = "side-2";
      stage.restart("reconciler", "writer");
      await stage.sleep(8000);
      expect((await look(stage)).problems).toEqual(["side: 32 of 32 partitions have no owner."]);
      stage.restart("watcher");
      await stage.sleep(8000);
      const renamed = await look(stage);
      expect(renamed).toMatchObject({ problems: [], controller: { retired: true, unattended: 3 } });
      expect(renamed.keys.map(({ retired }) => retired)).toEqual([true, true, true]);
      expect(renamed.text).toContain("reckon forget side");
      expect(await requeueOnly(undefined)).toEqual(["side-2"]);
      await expect(requeueOnly("side")).rejects.toThrow("reckon forget side");

      expect(await forgetSide()).toEqual({ timers: 3, checkpoints: 32, leases: 1, limits: 1, effects: 1 });
      expect(await look(stage)).toMatchObject({ controller: undefined, keys: [], notices: [] });
      await expect(forgetSide()).rejects.toThrow('Nothing is stored for a controller named "side"');
      await expect(requeueOnly("side")).rejects.toThrow("Those that do: side-2");
      await withBus(stage, async ({ state }) => {
        const kept = await state.last("effects.side-2.>");
        expect((await state.frameOf(kept)).length).toBeGreaterThan(1_400_000);
        const owners = [];
        for await (const batch of state.scan({ filter: subjects.allChunks, headersOnly: true }))
          owners.push(...batch.map(({ summary }) => summary.split(".")[1]));
        expect(new Set(owners)).toEqual(new Set(["side-2"]));
      });

      // The other controller's timers still fire.
      const before = stage.runsOf("k1").length;
      await stage.sleep(120_000);
      expect(stage.runsOf("k1").length).toBe(before + 1);
    },
  );
});

test("a controller that a worker has not loaded yet is neither retired nor forgotten", () => {
  let slow = false;
  const plan = (process) => side({ setup: () => process.pause(slow ? 20_000 : 0) });
  return play(beside(plan), async (stage) => {
    await plant(stage, 0, 1);
    await remove(stage, stage.first("writer"));
    await remove(stage, stage.first("reconciler"));
    slow = true;
    add(stage, "reconciler");
    await stage.sleep(500);
    await expect(withBus(stage, (bus) => forget(bus, "side"))).rejects.toThrow(/in use by .*reconciler-/);
    expect((await look(stage)).controller).toMatchObject({ retired: undefined, unattended: 1 });
    add(stage, "writer");
  });
});

test("a key whose timer has started a long run is running, and has the time of its last failure", () => {
  const plan = (process) =>
    side({
      async reconcile(item, ctx) {
        if (ctx.attempt === 0) reconcile(item);
        await ctx.effect("wait", () => process.pause(30_000));
      },
    });
  return play(beside(plan), async (stage) => {
    await plant(stage, 1, 0);
    await stage.sleep(60_000);
    await withBus(stage, (bus) => requeue(bus, objectNamed("k0")));
    await stage.sleep(10_000);
    const { keys, text, atMs } = await look(stage);
    expect(text).toMatch(/^side\/k0 +side +1m1\ds ago +1 +running +It fails/m);
    expect(keys).toMatchObject([{ activity: "running", failedAtMs: expect.toSatisfy((ms) => atMs - ms > 70_000) }]);
    await stage.until(() => !timerOf(stage, "side", "k0"));
  });
});

test("an absent optional kind is no problem, and a resync does not hide that an error is terminal", () => {
  const plan = () => side({ resync: "1h", reads: [{ kind: kinds.Service, optional: true }] });
  return play({ ...beside(plan), missing: [kinds.Service] }, async (stage) => {
    itemsIn(stage, "side").put("k0", { terminal: "yes" });
    await stage.sleep(2000);
    const { problems, controller, keys, text } = await look(stage);
    expect(text).toMatch(/^services +absent +0/m);
    expect(text).toMatch(/^side\/k0 +side +\S+ ago +terminal, resync in \S+ +Never/m);
    expect([problems, controller.failing, controller.sleeping]).toEqual([[], 1, 0]);
    expect(keys).toMatchObject([{ terminal: true }]);
  });
});
