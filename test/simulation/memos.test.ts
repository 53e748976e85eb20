// What a key keeps past the history window, for plans.
import { expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import { History } from "../../libs/inspect/history/history.js";
import { replay } from "../../libs/inspect/replay/replay.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { defineController, kinds, requeueAfter } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { itemsIn } from "./side-controllers.js";
import { beside } from "./stagehands.js";

const side = (reconcile) =>
  planController(defineController({ name: "side", for: { kind: kinds.ConfigMap, namespace: "side" }, reconcile }), {
    revision: "r1",
  });

const memoOf = ({ checks }, name) => checks.bus.last("state", subjects.memo("side", `side/${name}`));
const callsOf = (stage, name) =>
  memoOf(stage, name)?.effects.map(({ name, input, ended }) => [name, input, ended.value]);

test("the latest result of each call outlasts the history window and its worker, and goes with its object", () => {
  let calls = 0;
  const plan = side(
    async ({ data }, ctx) => void (await ctx.effect(data.effect, () => ++calls, { input: data.input })),
  );
  return play({ ...beside(() => plan), historyWindowMs: 10_000 }, async (stage) => {
    const items = itemsIn(stage, "side");
    for (const [effect, input] of [
      ["put", "1"],
      ["put", "2"],
      ["get", "1"],
      ["put", "1"],
    ]) {
      const before = calls;
      items.put("a", { effect, input });
      await stage.until(() => callsOf(stage, "a")?.[0][2] > before);
      if (effect === "get") stage.restart("reconciler");
    }
    await stage.until(() => stage.checks.bus.all("decisions", "side.").length === 0);
    expect(callsOf(stage, "a").map(([name, input]) => [name, input])).toEqual([
      ["put", "1"],
      ["get", "1"],
      ["put", "2"],
    ]);
    expect(callsOf(stage, "a")[0][2]).toBe(calls);

    items.put("b", { effect: "put", input: "1" });
    await stage.until(() => memoOf(stage, "b") !== undefined);
    items.delete("a");
    stage.restart("reconciler");
    await stage.until(() => memoOf(stage, "a") === undefined);
    expect(memoOf(stage, "b")).toBeDefined();
  });
});

test("a key that polls stores its changing answers once a minute, and its last one at once", () => {
  let calls = 0;
  const plan = side(async (_, ctx) =>
    (await ctx.effect("poll", () => ++calls)) < 90 ? requeueAfter("1s") : undefined,
  );
  return play(
    beside(() => plan),
    async (stage) => {
      const stored = new Set();
      itemsIn(stage, "side").put("a", {});
      await stage.until(() => stored.add(callsOf(stage, "a")?.[0][2]).has(90));
      expect([...stored].filter(Boolean)).toEqual([1, expect.closeTo(60, -1), 90]);
    },
  );
});

test("a replay answers an added flush from the recorded writes, through conflicts too", () => {
  const writing = (flushes) =>
    side(async (item, ctx) => {
      if (item.data.first === item.data.value) return;
      ctx.patch(item, { data: { first: item.data.value } });
      if (flushes) await ctx.flush();
      ctx.patch(item, { data: { second: item.data.value } });
    });
  return play(
    beside(() => writing(false)),
    async (stage) => {
      const items = itemsIn(stage, "side");
      for (let value = 0; value < 40; value++) {
        items.put("a", { value: String(value) });
        await stage.sleep(value / 2);
      }
      await stage.until(() => items.get("a").data.second === "39");
      await stage.sleep(1000);
      const statuses = stage.checks.bus
        .all("results", "side.")
        .flatMap(({ value }) => value.results.map(({ status }) => status));
      expect(new Set(statuses)).toEqual(new Set(["applied", "conflict"]));
      const bus = await stage.world.connect();
      expect(await replay(History.ofBus(bus), [writing(true)])).toMatchObject({ ok: true, objects: [], uncovered: 0 });
      bus.close();
    },
  );
});
