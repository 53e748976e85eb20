import { ConflictError, kinds } from "kube-reckon";
import { describe, expect, test } from "vitest";
import { ObjectStore } from "../../../libs/cluster/memory/object-store.js";
import { planController } from "../../../libs/core/controller/plan.js";
import { Run } from "../../../libs/core/run/run.js";
import { Store } from "../../../libs/core/view/store.js";
import { MemoryWriter } from "../../../libs/testing/memory-writer.js";
import { configMap, controllerWith, kitWith, thing, Thing } from "./fixtures.js";

const label = (name) => ({ metadata: { labels: { [name]: "yes" } } });
const condition = (type) => ({ type, status: "True", reason: "Fine", message: "" });
const results = ({ writes }) => writes.map(({ result }) => result);

describe("declarations", () => {
  const elsewhere = { kind: kinds.ConfigMap, namespace: "other" };
  test.each([
    ["a kind", {}, (_, ctx) => ctx.list(kinds.Pod), /did not declare that it reads pods/],
    ["another object of the for kind", {}, (_, ctx) => ctx.get(Thing, "b"), /reads other things/],
    ["a namespace", { reads: [elsewhere] }, (_, ctx) => ctx.get(kinds.ConfigMap, "c", "default"), /in default/],
    ["an index", { reads: [Thing] }, (_, ctx) => ctx.list(Thing, { index: { x: "" } }), /no index "x"/],
    ["a write", { reads: [kinds.ConfigMap] }, (_, ctx) => ctx.create(kinds.ConfigMap, configMap("c")), /`writes`/],
    [
      "a write's namespace",
      { writes: [elsewhere] },
      (_, ctx) => ctx.create(kinds.ConfigMap, configMap("c")),
      /`writes`/,
    ],
    ["a verb", { writes: [{ kind: Thing, verbs: ["patch"] }] }, (one, ctx) => ctx.delete(one), /"delete thing\/a/],
    [
      "an Event",
      { events: false },
      (one, ctx) => ctx.event(one, { type: "Normal", reason: "A", message: "" }),
      /Events/,
    ],
  ])("%s that is not declared ends the run for good", async (_, declared, reconcile, error) => {
    const run = await kitWith({ ...declared, reconcile }).step();
    expect(run).toMatchObject({ outcome: "terminal", error: expect.stringMatching(error), writes: [] });
  });

  test("a misspelled field or setting is refused by name", () => {
    expect(() => kitWith({ own: [] })).toThrow(/own: unknown key/);
    expect(() => kitWith({}, [], { settings: { size: 1 } })).toThrow(/settings.size: unknown key/);
  });

  test("what a run reads cannot be changed in place", async () => {
    const run = await kitWith({ reconcile: (one) => void (one.spec.size = 5) }).step();
    expect(run.error).toMatch(/read only/);
  });
});

describe("writes", () => {
  test("a write that changes nothing is sent only if it is forced", async () => {
    const reconcile = (one, ctx) => {
      ctx.patch(one, label("a"));
      ctx.patch(one, { metadata: { finalizers: [] } });
      ctx.patch(one, [{ op: "add", path: "/metadata/labels/a", value: "yes" }], { type: "json" });
      ctx.patch(one, {}, { force: true });
    };
    const run = await kitWith({ reconcile }, [thing("a", label("a").metadata)]).step();
    expect(run.writes.map(({ body }) => body)).toEqual([{}]);
  });

  test("a value that only the schema's default supplied is still written", async () => {
    const kit = kitWith({ reconcile: (one, ctx) => ctx.patch(one, { spec: { size: one.spec.size } }) });
    await kit.settle();
    expect(kit.get(Thing, "a").spec).toEqual({ size: 1 });
  });

  test("an apply rests once it is stored, repairs an edit, and drops a field that it no longer sets", async () => {
    const reconcile = (one, ctx) => {
      const data = one.spec.size > 1 ? { a: "1" } : { a: "1", b: "2" };
      ctx.apply(kinds.ConfigMap, { metadata: { name: "c" }, data }, { owner: one });
    };
    const kit = kitWith({ owns: [kinds.ConfigMap], reconcile });
    expect((await kit.settle()).map(results)).toEqual([["applied"], []]);
    kit.update(configMap("c"), { data: { a: "edited", theirs: "3" } });
    expect((await kit.settle()).map(results)).toEqual([["applied"], []]);
    kit.update(thing(), { spec: { size: 2 } });
    await kit.settle();
    expect(kit.get(kinds.ConfigMap, "c").data).toEqual({ a: "1", theirs: "3" });
  });

  test("several writes to one object build on each other, across flushes too", async () => {
    const kit = kitWith({
      async reconcile(one, ctx) {
        ctx.setCondition(one, condition("A"));
        ctx.setCondition(one, condition("B"));
        ctx.patch(one, label("a"));
        const flushed = ctx.flush();
        ctx.patch(one, label("b"));
        await flushed;
        ctx.setCondition(one, condition("C"));
      },
    });
    expect(results(await kit.step())).toEqual(["applied", "applied", "applied", "applied"]);
    const { metadata, status } = kit.get(Thing, "a");
    expect([metadata.labels, status.conditions.map(({ type }) => type)]).toEqual([
      { a: "yes", b: "yes" },
      ["A", "B", "C"],
    ]);
    kit.enqueue({ name: "a" });
    expect((await kit.advance("1h")).map(results)).toEqual([[]]);
  });

  test("a write that undoes an earlier one of the same run is sent", async () => {
    const reconcile = (one, ctx) => {
      ctx.patch(one, label("a"));
      ctx.patch(one, { metadata: { labels: { a: null } } });
    };
    const kit = kitWith({ reconcile });
    await kit.settle();
    expect(kit.get(Thing, "a").metadata.labels).toBeUndefined();
  });

  test("writes stop at the first failure, and those made before a throw are sent", async () => {
    const kit = kitWith({
      reconcile(one, ctx) {
        for (const name of ["a", "b", "c"]) ctx.patch(one, label(name));
        throw new Error("late");
      },
    });
    kit.failWrite({ when: ({ body }) => "b" in body.metadata.labels });
    expect(results(await kit.step())).toEqual(["applied", "failed", "skipped"]);
  });

  test("a flush throws a conflict that can be caught, and reads then give the fresher object", async () => {
    const kit = kitWith({
      async reconcile(one, ctx) {
        kit.update(one, label("theirs"));
        ctx.patch(one, label("ours"));
        await expect(ctx.flush()).rejects.toBeInstanceOf(ConflictError);
        ctx.patch(ctx.get(Thing, "a"), label("ours"));
        expect(await ctx.flush()).toMatchObject([{ metadata: { labels: { theirs: "yes", ours: "yes" } } }]);
      },
    });
    const run = await kit.step();
    expect([run.error, results(run)]).toEqual([undefined, ["conflict", "applied"]]);
  });

  test("a read from before someone else's edit stays stale, even after the run has written over that edit", async () => {
    const kit = kitWith({
      async reconcile(one, ctx) {
        ctx.patch(one, label("first"));
        await ctx.flush();
        kit.update(one, label("theirs"));
        ctx.patch(ctx.get(Thing, "a"), label("fresh"));
        await ctx.flush();
        ctx.patch(one, label("stale"));
      },
    });
    expect(results(await kit.step())).toEqual(["applied", "applied", "conflict"]);
  });

  test("a guarded write follows the run's own unguarded one", async () => {
    const kit = kitWith({
      async reconcile(one, ctx) {
        ctx.patch(one, label("a"), { guard: false });
        await ctx.flush();
        ctx.patch(one, label("b"));
      },
    });
    expect(results(await kit.step())).toEqual(["applied", "applied"]);
  });

  test("a ctx cannot write after its run has ended", async () => {
    let late;
    await kitWith({ reconcile: (one, ctx) => void (late = () => ctx.delete(one)) }).step();
    expect(late).toThrow(/This run has ended/);
  });
});

describe("effects", () => {
  /** One run on a fresh cluster: live, or again from the record of an earlier one. */
  async function runOnce(reconcile, record) {
    const plan = planController(controllerWith({ writes: [kinds.ConfigMap], reconcile }));
    const cluster = new ObjectStore({ kinds: [Thing], nowMs: () => 0, onChange() {} });
    const [store, writer, sent] = [new Store(), new MemoryWriter(cluster, plan), []];
    store.set("default/a", { object: cluster.put(thing()), seq: 1 });
    const [clock, effects] = [[...(record?.clock ?? [])], [...(record?.effects ?? [])]];
    let ticks = 0;
    const host = {
      key: "default/a",
      attempt: 0,
      seed: 7,
      startedAtMs: 0,
      overlay: [],
      view: () => store,
      signal: () => new AbortController().signal,
      nowMs: () => (record ? clock.shift() : (ticks += 1000)),
      flush: async (writes) => (sent.push(writes), writer.send(writes)),
      recordedEffect: record && (() => effects.shift()),
    };
    const { error, ...report } = await new Run(plan, host).start().report;
    return JSON.parse(JSON.stringify({ ...report, reads: undefined, sent }));
  }

  test("a replay makes the same writes without calling the effect", async () => {
    let calls = 0;
    const reconcile = async (one, ctx) => {
      const answer = await ctx.effect("ask", async () => {
        ctx.setCondition(one, condition(`Asked${ctx.random()}`));
        ctx.create(kinds.ConfigMap, { metadata: { generateName: "inside-" } });
        await ctx.flush();
        ctx.patch(one, label("unflushed"));
        return { call: ++calls };
      });
      ctx.setCondition(one, { ...condition("Answered"), message: `${answer.call} ${ctx.random()}` });
      ctx.create(kinds.ConfigMap, { metadata: { generateName: "after-" } });
    };
    const live = await runOnce(reconcile);
    expect([live.outcome, live.sent[0].length, live.writes.length]).toEqual([{ type: "done" }, 2, 3]);
    expect(await runOnce(reconcile, live)).toEqual(live);
    expect(calls).toBe(1);
  });

  test("a live run and a replay catch the same plain error, with its JSON fields", async () => {
    const caught = [];
    const reconcile = (_, ctx) =>
      ctx
        .effect("fail", () => Promise.reject(Object.assign(new RangeError("no"), { codes: ["X"], big: 1n })))
        .catch((error) => void caught.push([error.constructor, error.message, { ...error }]));
    await runOnce(reconcile, await runOnce(reconcile));
    expect(caught).toEqual(Array(2).fill([Error, "no", { name: "RangeError", codes: ["X"] }]));
  });
});
