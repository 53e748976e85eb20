import { kinds, requeueAfter, TerminalError } from "kube-reckon";
import { describe, expect, test } from "vitest";
import { backoffMs } from "../../../libs/core/keys/next-step.js";
import { configMap, kitWith, thing, Thing } from "./fixtures.js";

const keysOf = ({ enqueued }) => enqueued.map(({ key }) => key);

describe("timers and backoff", () => {
  test("backoff doubles from 5 ms to at most 1000 s", () =>
    expect([0, 1, 17, 18, 5000].map((attempt) => backoffMs(attempt))).toEqual([5, 10, 655_360, 1e6, 1e6]));

  test("a success forgets the failures before it", async () => {
    const kit = kitWith({
      reconcile(_, { attempt }) {
        if (attempt < 3) throw new Error("not yet");
        return requeueAfter("1m");
      },
    });
    const runs = await kit.advance(35 + 60_000);
    expect(runs.map(({ delayMs }) => delayMs)).toEqual([5, 10, 20, 60_000, 5]);
  });

  test("a terminal error is not retried", async () => {
    const kit = kitWith({ reconcile: () => Promise.reject(new TerminalError("never")) });
    expect(await kit.advance("1h")).toMatchObject([{ outcome: "terminal", error: "never" }]);
  });

  test("delayed triggers merge to the earliest, and a finished run replaces the timer", async () => {
    const handler = ({ object }, ctx) => ctx.enqueueAfter(object.metadata, object.spec.size);
    const kit = kitWith({ for: { kind: Thing, handler } }, [thing("a", {}, { size: 500 })], { now: new Date(0) });
    for (const size of [200, 900]) kit.update(thing(), { spec: { size } });
    expect(kit.timers).toMatchObject([{ dueAt: new Date(200) }]);
    expect(await kit.advance(199)).toEqual([]);
    expect(await kit.advance("1h")).toMatchObject([{ startedAt: new Date(200) }]);
  });

  test("a conflict runs again at once, but a fight backs off", async () => {
    const kit = kitWith({ reconcile: (one, ctx) => ctx.patch(one, { metadata: { labels: { a: "b" } } }) });
    kit.failWrite({ conflict: true, times: 6 });
    expect((await kit.advance("1s")).map(({ outcome }) => outcome)).toEqual([
      ...Array(5).fill("conflict"),
      "retry",
      "done",
    ]);
  });
});

describe("triggers", () => {
  test("a dropped event names its filter", () => {
    const { enqueued, dropped } = kitWith({}).update(thing(), { status: { ok: true } });
    expect([enqueued, dropped]).toEqual([[], ["for.when (generationChanged)"]]);
  });

  test("a child that changes hands runs both owners, and other owners none", () => {
    const ownedBy = (name, more) => ({
      ownerReferences: [{ apiVersion: "example.com/v2", kind: "Thing", name, uid: name, controller: true, ...more }],
    });
    const kit = kitWith({ owns: [kinds.ConfigMap] }, [configMap("c", ownedBy("a"))]);
    expect(keysOf(kit.update(configMap("c"), { metadata: ownedBy("b") }))).toEqual(["default/a", "default/b"]);
    expect(keysOf(kit.create(configMap("d", ownedBy("a", { controller: false }))))).toEqual([]);
    expect(keysOf(kit.create(configMap("e", ownedBy("a", { apiVersion: "other.com/v1" }))))).toEqual([]);
  });

  test("a map gets the old object and the new, and an input that is only read triggers nothing", () => {
    const map = ({ data }) => ({ name: data.for, namespace: "default" });
    const watching = kitWith({ watches: [{ kind: kinds.ConfigMap, map }] }, [configMap("c", {}, { for: "a" })]);
    expect(keysOf(watching.update(configMap("c"), { data: { for: "b" } }))).toEqual(["default/a", "default/b"]);
    expect(keysOf(kitWith({ reads: [kinds.ConfigMap] }).create(configMap("c")))).toEqual([]);
  });

  test("a predicate that throws is logged, and the object still runs", async () => {
    const kit = kitWith({ for: { kind: Thing, when: (event) => event.missing.field } });
    expect(await kit.settle()).toMatchObject([{ outcome: "done" }]);
    expect(kit.logs).toMatchObject([{ level: "error" }]);
  });
});

describe("the life cycle", () => {
  test("a finalizer is stored before reconcile runs, and goes only when clean-up returns nothing", async () => {
    const outcomes = [requeueAfter("1m"), undefined];
    const finalizer = { name: "example.com/clean", cleanup: () => outcomes.shift() };
    const kit = kitWith({ finalizer }, [thing("a", { finalizers: ["other"] })]);
    expect((await kit.settle()).map(({ phase }) => phase)).toEqual(["add-finalizer", "reconcile"]);
    kit.delete(thing());
    await kit.settle();
    expect(kit.get(Thing, "a").metadata.finalizers).toEqual(["other", "example.com/clean"]);
    await kit.advance("1m");
    expect(kit.get(Thing, "a").metadata.finalizers).toEqual(["other"]);
  });

  test("the gone hook tells deletion from leaving the selector, and from no record", async () => {
    const seen = [];
    const labels = { mine: "yes" };
    const gone = ({ reason, last }) => void seen.push([reason, last?.metadata.name]);
    const kit = kitWith({ for: { kind: Thing, labels }, gone }, [thing("a", { labels }), thing("b", { labels })]);
    kit.delete(thing("a"));
    kit.update(thing("b"), { metadata: { labels: null } });
    kit.enqueue({ name: "c" });
    await kit.settle();
    expect(seen).toEqual([
      ["deleted", "a"],
      ["unselected", "b"],
      ["unknown", undefined],
    ]);
  });

  test("an object that fails its schema is reported by name and field, harms no other, and runs once repaired", async () => {
    const kit = kitWith({ reads: [Thing], reconcile: (_, ctx) => ctx.log.info(`${ctx.list(Thing).length} valid`) }, [
      thing("bad", {}, { size: "big" }),
      thing("good"),
    ]);
    expect(await kit.settle()).toMatchObject([
      { outcome: "terminal", error: expect.stringMatching(/Thing default\/bad fails its schema: spec.size/) },
      { outcome: "done", logs: [{ level: "warn" }, { message: "1 valid" }] },
    ]);
    kit.update(thing("bad"), { spec: { size: 2 } });
    expect(await kit.settle()).toMatchObject([{ key: "default/bad", outcome: "done" }]);
  });

  test.each([true, 0, "10m", {}, { requeueAfterMs: -1 }, { requeueAfterMs: NaN }])(
    "returning %j fails the run",
    async (value) => expect((await kitWith({ reconcile: async () => value }).step()).outcome).toBe("retry"),
  );

  test.each([undefined, null, "text", Object.create(null)])("throwing %j fails the run", async (value) =>
    expect((await kitWith({ reconcile: () => Promise.reject(value) }).step()).outcome).toBe("retry"),
  );
});
