// What a plan does where the log has no answer.
import { describe, expect, test } from "vitest";
import { subjects } from "../../../libs/protocol/subjects.js";
import { kinds } from "../../../libs/sdk/index.js";
import { changesOf, clusterWith, namesIn, NOW_MS } from "../../support/planned.js";
import { app, deploying, idle, ref, shop, withReconcile } from "./fixtures.js";

describe("effects", () => {
  const call = (size, atMs = 1, more = {}) => ({
    name: "resize",
    input: { size },
    atMs,
    ended: { type: "returned", value: `${size} GB` },
    ...more,
  });
  const resizing = (size) =>
    withReconcile(async (one, ctx) => {
      if (size !== 10) ctx.patch(one, { status: { asked: size } }, { subresource: "status" });
      const answer = await ctx.effect("resize", () => expect.unreachable(), { input: { size } }).catch(() => "caught");
      if (answer !== "10 GB") ctx.patch(one, { status: { answer } }, { subresource: "status" });
    });
  const withMemo = (...effects) => {
    const cluster = shop(["a"]);
    cluster.memo(app("a"), { effects });
    return cluster;
  };

  test("the same name and input get the kept result, with no run left in history", async () => {
    expect(await withMemo(call(10)).plan(resizing(10))).toMatchObject({
      ok: true,
      controllers: [{ effects: { resize: 1 } }],
    });
  });

  test("another input would be called: the writes before it are shown, and none after it", async () => {
    const report = await withMemo(call(10)).plan(resizing(20));
    expect(report.unanswered).toMatchObject([
      {
        reason: expect.stringContaining('would call the effect "resize"'),
        fields: [{ field: "input.size", before: 10, after: 20 }],
      },
    ]);
    expect(report.changes[0].objects[0].fields).toEqual([{ field: "status.asked", after: 20 }]);
    expect(report.failing).toEqual([]);
  });

  test("an input that a later call replaced is answered, and is no pass", async () => {
    const report = await withMemo(call(20, 2), call(10, 1)).plan(resizing(10));
    expect(report).toMatchObject({ ok: false, changes: [], unanswered: [{ fields: [{ before: 20, after: 10 }] }] });
  });

  test("one that wrote from inside its function is not answered", async () => {
    expect(namesIn((await withMemo(call(10, 1, { wrote: true })).plan(resizing(10))).unanswered)).toEqual(["a"]);
  });

  test("what an earlier object of the same name was told is no answer", async () => {
    const cluster = withMemo(call(10));
    cluster.store.put(app("a", {}, { uid: "another" }));
    expect(namesIn((await cluster.plan(resizing(10))).unanswered)).toEqual(["a"]);
  });

  test("a run that polls until the answer changes is ended", async () => {
    const polling = withReconcile(async (_, ctx) => {
      while (await ctx.effect("resize", () => "", { input: { size: 10 } }));
    });
    expect((await withMemo(call(10)).plan(polling)).unanswered[0].reason).toContain("again and again");
  });
});

describe("objects that no watch holds whole", () => {
  const map = { ...ref(kinds.ConfigMap, "shared"), data: { value: "1" } };
  const keptAs = (cluster) => ({ id: "v1 ConfigMap shop/shared", atMs: 1, object: cluster.store.get(map) });
  const fetching = (rest = {}) =>
    withReconcile(async (_, ctx) => void expect((await ctx.fetch(kinds.ConfigMap, "shared")).data).toEqual(map.data), {
      owns: [],
      fetches: [kinds.ConfigMap],
      ...rest,
    });

  test("a fetch is answered as it last was, and else not at all", async () => {
    const cluster = clusterWith([app("a"), map], fetching());
    expect(await cluster.plan(fetching())).toMatchObject({ ok: false, unanswered: [{}], failing: [] });
    cluster.memo(app("a"), { objects: [keptAs(cluster)] });
    expect(await cluster.plan(fetching())).toMatchObject({ ok: true, controllers: [{ lastSeen: 1 }] });
  });

  test("a watch of its metadata shows whether that answer still holds", async () => {
    const definition = fetching({ reads: [{ kind: kinds.ConfigMap, metadataOnly: true }] });
    const cluster = clusterWith([app("a"), map], definition);
    cluster.memo(app("a"), { objects: [keptAs(cluster)] });
    expect(await cluster.plan(definition)).toMatchObject({ ok: true, controllers: [{ lastSeen: 0 }] });
    cluster.store.put({ ...map, data: { value: "2" } });
    expect(await cluster.plan(definition)).toMatchObject({ ok: false, unanswered: [{}] });
  });

  test.each([
    ["an apply", (ctx) => ctx.apply(kinds.ConfigMap, { metadata: { name: "shared" }, data: map.data })],
    ["a patch", (ctx) => ctx.patch(ref(kinds.ConfigMap, "shared"), { data: map.data }, { guard: false })],
  ])("%s to one that was never seen has an unknown result", async (_, write) => {
    const definition = withReconcile((_, ctx) => write(ctx), { owns: [], writes: [kinds.ConfigMap] });
    const report = await clusterWith([app("a"), map], definition).plan(definition);
    expect(report).toMatchObject({ ok: false, failing: [], changes: [{ action: "write", doubt: expect.any(String) }] });
  });

  test("an object without its applied fields, as the first release stored it, still shows a restart", async () => {
    const cluster = shop(["a"]);
    cluster.store.adopt(cluster.store.get(ref(kinds.Deployment, "a")), undefined);
    expect((await cluster.plan(deploying({ image: "web:2" }))).changes).toMatchObject([
      { action: "write", restartsPods: true },
    ]);
  });

  test("a write to a subresource that is not simulated has an unknown result", async () => {
    const scaling = withReconcile(
      (_, ctx) => ctx.patch(ctx.get(kinds.Deployment, "a"), { spec: { replicas: 0 } }, { subresource: "scale" }),
      { writes: [{ kind: kinds.Deployment, subresources: ["scale"] }] },
    );
    expect(await shop(["a"]).plan(scaling)).toMatchObject({ failing: [], changes: [{ action: "write" }] });
  });
});

describe("sources", () => {
  test("a read of a kind that no watcher has is not guessed, even if the code catches the error", async () => {
    const reading = withReconcile(
      (one, ctx) => {
        try {
          if (one.metadata.name === "a") ctx.list(kinds.Pod);
        } catch {
          ctx.delete(one);
        }
      },
      { reads: [kinds.Pod] },
    );
    const report = await shop().plan(reading);
    expect([report.changes, namesIn(report.unanswered)]).toEqual([[], ["a"]]);
    expect(report.gaps).toEqual([{ controller: "test", problem: "no watcher has recorded pods" }]);
  });

  test("a new kind of child is shown, with the doubt", async () => {
    const serving = withReconcile((one, ctx) => ctx.apply(kinds.Service, { metadata: { name: "a" } }, { owner: one }), {
      owns: [kinds.Service],
    });
    const report = await shop(["a"]).plan(serving);
    expect([changesOf(report), report.gaps.length, report.neverSettling]).toEqual([["write Service a"], 1, []]);
  });

  test("a controller whose `for` kind is not on record is no pass", async () => {
    expect(await shop().plan({ for: kinds.Pod, reconcile() {} })).toMatchObject({
      ok: false,
      controllers: [{ keys: 0 }],
    });
  });

  test.each([
    [{ state: "waiting" }, "its watch is not open"],
    [{ atMs: NOW_MS - 301_000 }, "no watcher has been running"],
  ])("a record that may be out of date is no pass: %o", async (watcher, problem) => {
    const cluster = shop();
    Object.assign(cluster.watcher, watcher);
    const { ok, gaps } = await cluster.plan(deploying());
    expect([ok, gaps[0].problem]).toEqual([false, expect.stringContaining(problem)]);
  });

  test("garbage on an object's subject hides nothing", async () => {
    const cluster = shop(["a"]);
    cluster.add("events", subjects.event(cluster.plans[0].primary.source.id, "shop/a"), Buffer.from("garbage"));
    expect(await cluster.plan(idle)).toMatchObject({ ok: true, controllers: [{ keys: 1 }] });
  });
});
