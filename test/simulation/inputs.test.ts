// Lists of namespaces, field selectors, optional kinds and fetches, through all three services and a replay.
import { expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import { History } from "../../libs/inspect/history/history.js";
import { requeue } from "../../libs/inspect/history/requeue.js";
import { replay } from "../../libs/inspect/replay/replay.js";
import { defineController, kinds } from "../../libs/sdk/index.js";
import { play } from "./scripted.js";
import { eventsOf, itemsIn, refuse } from "./side-controllers.js";
import { beside, names } from "./stagehands.js";

const side = (definition) =>
  planController(defineController({ name: "side", for: { kind: kinds.ConfigMap, namespace: "side" }, ...definition }), {
    revision: "r1",
  });

async function replayed(stage, definition) {
  await stage.sleep(1000);
  const bus = await stage.world.connect();
  const { runs, same, objects } = await replay(History.ofBus(bus), [side(definition)]);
  bus.close();
  expect(runs).toBeGreaterThan(0);
  return { allSame: same === runs, first: objects[0]?.firstDifference ?? objects[0]?.firstUnanswerable };
}

test("a list of namespaces gives the keys of each, with their last states, and no other", () => {
  const gone = [];
  const definition = {
    for: { kind: kinds.ConfigMap, namespace: ["one", "two"] },
    reconcile: (item, ctx) => ctx.patch(item, { data: { copy: item.data.value } }),
    gone: ({ last }, ctx) => ctx.log.debug(String(gone.push(last?.data.value))),
  };
  return play(
    beside(() => side(definition)),
    async (stage) => {
      const all = ["one", "two", "three"].map((namespace) => itemsIn(stage, namespace));
      for (const [index, items] of all.entries()) items.put("a", { value: String(index) });
      await stage.sleep(1000);
      expect(all.map((items) => items.get("a").data.copy)).toEqual(["0", "1", undefined]);

      const bus = await stage.world.connect();
      const object = { cluster: "default", ...kinds.ConfigMap, namespace: "two", name: "a" };
      expect(await requeue(bus, object)).toEqual(["side"]);
      bus.close();
      stage.first("reconciler").process.kill();
      all[1].delete("a");
      stage.restart("reconciler");
      await stage.until(() => gone.length > 0);
      expect(gone[0]).toBe("1");
      expect((await replayed(stage, definition)).allSame).toBe(true);
    },
  );
});

test("an object that leaves a field selector is unselected, and metadata alone is stored", () => {
  const seen = [];
  const definition = {
    for: { kind: kinds.ConfigMap, namespace: "side", fields: "data.tier=web", metadataOnly: true },
    reconcile: (item) => void seen.push([item.metadata.name, item.data]),
    gone: ({ reason }) => void seen.push(reason),
  };
  return play(
    beside(() => side(definition)),
    async (stage) => {
      const items = itemsIn(stage, "side");
      items.put("a", { tier: "web" });
      items.put("b", { tier: "db" });
      await stage.sleep(1000);
      items.put("a", { tier: "db" });
      await stage.sleep(1000);
      expect(seen).toEqual([["a", undefined], "unselected"]);
      const stored = eventsOf(stage, side(definition).primary.source).map(({ object }) => Object.keys(object));
      expect(new Set(stored.flat())).toEqual(new Set(["apiVersion", "kind", "metadata"]));
      expect((await replayed(stage, definition)).allSame).toBe(true);
    },
  );
});

test("a controller runs without an optional kind, and every key runs when it comes or goes, even unseen", () => {
  const definition = {
    reads: [{ kind: kinds.Service, optional: true }],
    reconcile: (item, ctx) =>
      ctx.patch(item, { data: { copy: `${ctx.has(kinds.Service)} ${ctx.list(kinds.Service).length}` } }),
  };
  return play({ ...beside(() => side(definition)), missing: [kinds.Service] }, async (stage) => {
    const { apiServer, replicas } = stage.world;
    const items = itemsIn(stage, "side");
    const all = (copy) => stage.until(() => names(8).every((name) => items.get(name).data.copy === copy));
    for (const name of names(8)) items.put(name, {});
    await all("false 0");
    expect(replicas.flatMap(({ instance }) => instance.readiness.problems)).toEqual([]);

    apiServer.setInstalled(kinds.Service, true);
    apiServer.store.put({ apiVersion: "v1", kind: "Service", metadata: { name: "web", namespace: "side" } });
    await all("true 1");

    // Neither service sees it go, so the log still has the Service.
    for (const service of ["watcher", "reconciler"]) stage.first(service).process.kill();
    apiServer.setInstalled(kinds.Service, false);
    stage.restart("watcher");
    await stage.sleep(8000);
    stage.restart("reconciler");
    await all("false 0");
    expect(stage.runsOf("k0").flatMap(({ causes }) => causes.flatMap(({ served }) => served ?? []))).toEqual([
      true,
      false,
    ]);

    const runs = stage.runsOf("k0").length;
    await stage.sleep(10_000);
    stage.restart("watcher", "reconciler");
    await stage.sleep(10_000);
    expect(stage.runsOf("k0").length).toBeLessThanOrEqual(runs + 1);
    expect((await replayed(stage, definition)).allSame).toBe(true);
  });
});

const fetching = (sources, input = 1) => ({
  fetches: [{ kind: kinds.ConfigMap, namespace: "far" }],
  async reconcile(item, ctx) {
    const found = await Promise.all(sources.map((name) => ctx.fetch(kinds.ConfigMap, name)));
    await ctx.effect("tell", () => ctx.fetch(kinds.ConfigMap, "x").then(() => "told"), { input: { input } });
    ctx.patch(item, { data: { copy: found.map((one) => one?.data.value ?? "none").join() } });
    if (!item.data.drawn) ctx.patch(item, { data: { drawn: String(ctx.random()) } });
  },
  onError: (error, item, ctx) => ctx.patch(item, { data: { error: `${error.name} ${error.code}` } }),
});

test("a fetch reads live, is answered after a writer's death, and replays from its record", () =>
  play(
    beside(() => side(fetching(["x", "y"]))),
    async (stage) => {
      const [items, far] = [itemsIn(stage, "side"), itemsIn(stage, "far")];
      far.put("x", { value: "1" });
      const heal = refuse(stage, ({ verb, resource }) => verb === "get" && resource?.namespace === "far");
      items.put("a", {});
      await stage.sleep(500);
      stage.restart("writer");
      heal();
      await stage.until(() => items.get("a").data.copy === "1,none");
      await stage.sleep(1000);

      const allow = refuse(stage, ({ verb, resource }) => verb === "get" && resource?.namespace === "far", 403);
      items.put("a", { value: "1" });
      await stage.until(() => items.get("a").data.error === "KubeApiError 403");
      far.put("x", { value: "2" });
      allow();
      await stage.until(() => items.get("a").data.copy === "2,none");
      expect(stage.runsOf("a")[0].wideSeed).toMatch(/^[0-9a-f]{64}$/);

      expect((await replayed(stage, fetching(["x", "y"]))).allSame).toBe(true);
      expect((await replayed(stage, fetching(["x", "z"]))).first.reason).toContain("it fetches ConfigMap far/z");
      expect((await replayed(stage, fetching(["x", "y"], 2))).first).toMatchObject({
        writes: [],
        changedEffects: [{ name: "tell", fields: [{ field: "input.input", before: 1, after: 2 }] }],
      });
    },
  ));

test("adding onError changes no replayed run but those whose writes failed", () => {
  const reconcile = (item, ctx) => ctx.patch(item, { data: { copy: item.data.value } });
  const onError = (error, item, ctx) => ctx.event(item, { type: "Warning", reason: "Failed", message: error.message });
  return play(
    beside(() => side({ reconcile })),
    async (stage) => {
      const items = itemsIn(stage, "side");
      for (let value = 0; value < 20; value++) {
        items.put("a", { value: String(value) });
        await stage.sleep(3);
      }
      await stage.sleep(500);
      expect(stage.runsOf("a").some(({ causes }) => causes.some(({ type }) => type === "conflict"))).toBe(true);
      expect((await replayed(stage, { reconcile, onError })).allSame).toBe(true);
      const silent = await replayed(stage, { reconcile: () => undefined, onError });
      expect(silent.first.writes).toMatchObject([{ type: "removed" }]);

      const allow = refuse(stage, ({ verb, resource }) => verb === "patch" && resource.namespace === "side", 403);
      items.put("a", { value: "20" });
      await stage.sleep(100);
      allow();
      const { first } = await replayed(stage, { reconcile, onError });
      expect(first.writes).toMatchObject([{ type: "added", description: "event configmap/a Failed -n side" }]);
    },
  );
});

test("a settled flush tries every write on the writer, and replays", () => {
  const definition = {
    writes: [kinds.ConfigMap, { kind: kinds.ConfigMap, namespace: ["n1", "n2", "n3"] }],
    async reconcile(item, ctx) {
      for (const namespace of ["n1", "n2", "n3"])
        ctx.apply(kinds.ConfigMap, { metadata: { name: "copy", namespace, labels: item.metadata.labels } });
      const results = await ctx.flush({ settle: true });
      ctx.patch(item, { data: { copy: results.map(({ status, error }) => error?.code ?? status).join() } });
    },
  };
  return play(
    beside(() => side(definition)),
    async (stage) => {
      const items = itemsIn(stage, "side");
      refuse(stage, ({ resource }) => resource?.namespace === "n2", 403);
      items.put("a", {});
      await stage.until(() => items.get("a").data.copy);
      expect(items.get("a").data.copy).toBe("applied,403,applied");
      expect(itemsIn(stage, "n3").get("copy")).toBeDefined();
      expect((await replayed(stage, definition)).allSame).toBe(true);
    },
  );
});
