import { defineController, kinds, requeueAfter, RetryError, TerminalError } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";

const own = { apiVersion: "v1", kind: "Service", metadata: { name: "own" } };
const ready = (status, reason) => ({ type: "Ready", status, reason, message: "" });
const child = (name, data = {}) => ({ metadata: { name }, data });
const kitFor = (definition, options) =>
  testController(defineController({ name: "c", for: kinds.Service, writes: [kinds.ConfigMap], ...definition }), {
    objects: [own],
    ...options,
  });
const readyOf = (kit) =>
  kit.get(kinds.Service, "own").status?.conditions.map(({ status, reason }) => `${status} ${reason}`);
const markFailed = (error, object, ctx) => ctx.setCondition(object, ready("False", error.reason ?? "Failed"));
const fail = (error) => () => {
  throw error;
};

describe("onError", () => {
  function reconcile(object, ctx) {
    ctx.apply(kinds.ConfigMap, child("a"));
    ctx.setCondition(object, ready("True", "Fine"));
    return requeueAfter("1h");
  }

  test.each([
    [undefined, "True Fine"],
    [markFailed, "False Forbidden"],
  ])("after a failed write, with %s, Ready is %s", async (onError, condition) => {
    const kit = kitFor({ reconcile, onError });
    expect((await kit.settle()).at(-1)).toMatchObject({ outcome: "requeue", delayMs: 3_600_000 });
    kit.failWrite({ reason: "Forbidden", code: 403, message: "Over quota." });
    kit.enqueue({ name: "own" });
    expect(await kit.step()).toMatchObject({ outcome: "retry", delayMs: 5, error: "Over quota." });
    expect(readyOf(kit)).toEqual([condition]);
  });

  test("gets what was thrown as an Error, after the writes before it were sent", async () => {
    const errors = [];
    const kit = kitFor({
      reconcile(_, ctx) {
        ctx.create(kinds.ConfigMap, child("a"));
        throw "text";
      },
      onError: (error) => void errors.push([error instanceof Error, error.message, !!kit.get(kinds.ConfigMap, "a")]),
    });
    expect(await kit.step()).toMatchObject({ outcome: "retry", error: "text" });
    expect(errors).toEqual([[true, "text", true]]);
  });

  test("does not run for a conflict", async () => {
    const kit = kitFor({ reconcile, onError: markFailed });
    kit.failWrite({ conflict: true });
    expect(await kit.step()).toMatchObject({ outcome: "conflict" });
    expect(readyOf(kit)).toBeUndefined();
  });

  test.each([
    [new TerminalError("Never."), { outcome: "terminal", error: "Never." }],
    [new RetryError("Later.", { after: "1m" }), { outcome: "retry", delayMs: 60_000, error: "Later." }],
    [new Error("A bug."), { outcome: "retry", error: "Refused.", logs: [{ message: "onError threw: A bug." }] }],
  ])("that throws %s still has its writes sent", async (thrown, run) => {
    const kit = kitFor({ reconcile, onError: (...all) => (markFailed(...all), fail(thrown)()) });
    kit.failWrite({ message: "Refused." });
    expect(await kit.step()).toMatchObject(run);
    expect(readyOf(kit)).toEqual(["False Failed"]);
  });

  test.each([
    ["a label", { metadata: { labels: { a: "b" } } }, "terminal", ["False Failed"]],
    ["the spec", { spec: { type: "NodePort" } }, "conflict", undefined],
  ])("whose write conflicts with a change of %s", async (_, edit, outcome, conditions) => {
    const kit = kitFor({
      reconcile: () => (kit.update(own, edit), fail(new TerminalError("No."))()),
      onError: markFailed,
    });
    expect(await kit.step()).toMatchObject({ outcome });
    expect(readyOf(kit)).toEqual(conditions);
  });

  test("whose own write fails is tried again, even after a TerminalError", async () => {
    const kit = kitFor({ reconcile: fail(new TerminalError("No.")), onError: markFailed });
    kit.failWrite();
    expect((await kit.advance("1s")).map(({ outcome }) => outcome)).toEqual(["retry", "terminal", "terminal"]);
    expect(readyOf(kit)).toEqual(["False Failed"]);
  });

  test("runs for cleanup, and the finalizer stays", async () => {
    const finalizer = { name: "example.com/f", cleanup: fail(new Error("Down.")) };
    const kit = kitFor({ reconcile() {}, finalizer, onError: markFailed });
    await kit.settle();
    kit.delete(own);
    expect(await kit.step()).toMatchObject({ phase: "cleanup", outcome: "retry" });
    expect(readyOf(kit)).toEqual(["False Failed"]);
  });
});

describe("a settled flush", () => {
  async function settled(write, prepare = () => undefined, objects = [own]) {
    let results;
    const reconcile = async (object, ctx) => {
      write(ctx, object);
      results = await ctx.flush({ settle: true });
    };
    const kit = kitFor({ reads: [kinds.ConfigMap], reconcile }, { objects });
    prepare(kit);
    expect(await kit.step()).toMatchObject({ outcome: "done" });
    return results;
  }
  const brief = (results) => results.map(({ verb, name, status }) => `${verb} ${name} ${status}`);

  test("tries every write, and gives one result for each call", async () => {
    const results = await settled(
      (ctx, object) => {
        ctx.create(kinds.ConfigMap, child("bad"));
        ctx.event(object, { type: "Normal", reason: "Seen", message: "" });
        ctx.create(kinds.ConfigMap, child("good"));
        ctx.create(kinds.ConfigMap, child("good"));
        ctx.patch(object, { metadata: { name: "own" } });
        ctx.setCondition(object, ready("True", "Fine"));
        ctx.setCondition(object, { ...ready("True", "Fine"), type: "Other" });
      },
      (kit) => kit.failWrite({ reason: "Forbidden", code: 403 }),
    );
    expect(brief(results)).toEqual([
      "create bad failed",
      "create good applied",
      "create good conflict",
      "patch own unchanged",
      "patch own applied",
      "patch own applied",
    ]);
    expect(results[0].error).toMatchObject({ name: "KubeApiError", reason: "Forbidden", code: 403 });
    expect(results[1]).toMatchObject({
      kind: "ConfigMap",
      namespace: "default",
      object: { metadata: { name: "good" } },
    });
  });

  test("a repeat of a write that failed is not called unchanged", async () => {
    const label = (ctx, object) => {
      for (const name of ["a", "b", "a"]) ctx.patch(object, { metadata: { labels: { [name]: "x" } } });
    };
    const results = await settled(label, (kit) => kit.failWrite());
    expect(results.map(({ status }) => status)).toEqual(["failed", "applied", "failed"]);
  });

  test("a conflict gives a later write to the object no fresh guard", async () => {
    let kit;
    const results = await settled(
      (ctx, object) => {
        kit.update(own, { spec: { type: "LoadBalancer" } });
        for (const name of ["a", "b"]) ctx.patch(object, { metadata: { labels: { [name]: "x" } } });
      },
      (made) => (kit = made),
    );
    expect(brief(results)).toEqual(["patch own conflict", "patch own conflict"]);
  });

  test("a child that is held back is skipped", async () => {
    const metadata = { name: "own", deletionTimestamp: "2025-01-01T00:00:00Z", finalizers: ["orphan"] };
    const give = (ctx, owner) => ctx.create(kinds.ConfigMap, child("a"), { owner });
    expect(brief(await settled(give, undefined, [{ ...own, metadata }]))).toEqual(["create a skipped"]);
  });
});

test("backoff starts at `initial` and stops at `max`", async () => {
  const kit = kitFor({ backoff: { initial: "1s", max: "5s" }, reconcile: fail(new Error("No.")) });
  expect((await kit.advance("13s")).map(({ delayMs }) => delayMs)).toEqual([1000, 2000, 4000, 5000, 5000]);
});

test("a RetryError keeps the count of failures, also from inside an effect", async () => {
  const thrown = [
    new Error("No."),
    new RetryError("Busy.", { after: "30s" }),
    new RetryError("Busy."),
    new Error("No."),
  ];
  const kit = kitFor({
    reconcile: (_, ctx) => ctx.effect("call", () => thrown[ctx.attempt] && fail(thrown[ctx.attempt])()),
  });
  expect((await kit.advance("1m")).map(({ attempt, delayMs }) => [attempt, delayMs])).toEqual([
    [0, 5],
    [1, 30_000],
    [2, 20],
    [3, 40],
    [4, undefined],
  ]);
  expect(() => new RetryError("Busy.", { after: "soon" })).toThrow("is not a delay");
});

test.each([
  ["rests", () => undefined, 10],
  ["sleeps for longer", () => requeueAfter("5h"), 10],
  ["has failed for good", fail(new TerminalError("No.")), 10],
  ["was told to wait", fail(new RetryError("Busy.", { after: "4h" })), 2],
])("resync, for a key that %s", async (_, reconcile, runs) => {
  const kit = kitFor({ resync: "1h", reconcile });
  await kit.settle();
  expect(await kit.advance("10h")).toHaveLength(runs);
});

describe("the kit's outside world", () => {
  test("setup gives deps, metrics and enqueue, and stop aborts its signal", async () => {
    let given;
    const kit = kitFor({
      setup: (ctx) => (
        (given = ctx),
        { calls: ctx.metrics.counter({ name: "calls_total", help: "Calls.", labelNames: ["code"] }) }
      ),
      reconcile: (_, ctx) => ctx.effect("call", (_, { calls }) => calls.inc({ code: 200 }), { input: { size: 1 } }),
    });
    expect((await kit.step()).effects).toEqual([{ name: "call", input: { size: 1 } }]);
    await given.enqueue({ name: "own", namespace: "default" });
    await expect(given.enqueue({ name: "own" })).rejects.toThrow("is not the key of a Service");
    await kit.settle();
    expect(await kit.metrics()).toContain('calls_total{code="200",controller="c"} 2');
    expect(() => given.metrics.gauge({ name: "calls_total", help: "Calls." })).toThrow("another type");
    expect(() => given.metrics.gauge({ name: "reckon_calls", help: "Calls." })).toThrow("prefix");
    kit.stop();
    expect(given.signal.aborted).toBe(true);
  });

  test("deps stand in for setup", async () => {
    const seen = [];
    const definition = {
      setup: fail(new Error("No cloud.")),
      reconcile: (_, ctx) => ctx.effect("e", (_, deps) => void seen.push(deps)),
    };
    await expect(kitFor(definition).step()).rejects.toThrow("No cloud.");
    await kitFor(definition, { deps: "fake" }).step();
    expect(seen).toEqual(["fake"]);
  });

  test("a limit takes virtual time, and holds its concurrency", async () => {
    const calls = [];
    let atOnce = 0;
    const call = async () => {
      calls.push([kit.now.getTime() % 10_000, ++atOnce]);
      await new Promise(setImmediate);
      atOnce--;
    };
    const kit = kitFor({
      limits: { cloud: { perSecond: 4, concurrency: 2 } },
      reconcile: async (_, ctx) =>
        void (await Promise.all([1, 2, 3, 4].map(() => ctx.effect("call", call, { limit: "cloud" })))),
    });
    await kit.settle();
    expect(calls.map(([atMs]) => atMs)).toEqual([0, 250, 500, 750]);
    expect(Math.max(...calls.map(([, count]) => count))).toBe(2);
  });

  test.each([
    [(ctx) => ctx.effect("a", () => 1, { limit: "clod" }), 'no limit "clod"'],
    [(ctx) => ctx.effect("a", () => ctx.effect("b", () => 1, { limit: "cloud" })), "inside another"],
  ])("a limit that cannot work fails the run", async (call, cause) => {
    const kit = kitFor({ limits: { cloud: { concurrency: 1 } }, reconcile: async (_, ctx) => void (await call(ctx)) });
    expect(await kit.step()).toMatchObject({ outcome: "terminal", error: expect.stringContaining(cause) });
  });
});
