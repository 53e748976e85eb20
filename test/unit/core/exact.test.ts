import { defineKind, kinds, microTimestamp } from "kube-reckon";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { withDigest } from "../../../libs/core/writes/applied.js";
import { ReceiptStore } from "../../../libs/core/writes/receipts.js";
import { WRITE_RULES_1 } from "../../../libs/inspect/replay/write-rules-1.js";
import { deployment } from "../../support/parents.js";
import { configMap, kitWith, thing, Thing } from "./fixtures.js";

const writesOf = (runs) => runs.flatMap(({ writes }) => writes);
const podOf = (kit) => kit.get(kinds.Deployment, "web").spec.template.spec;
const applying = (kind, draft, objects?) =>
  kitWith({ owns: [kind], reconcile: (one, ctx) => ctx.apply(kind, draft(one, ctx), { owner: one }) }, objects);
const firstRun = (reconcile, more = {}, objects?) =>
  kitWith({ owns: [kinds.ConfigMap, kinds.Secret], reconcile, ...more }, objects).step();

describe("an apply in the test kit", () => {
  test("keeps another manager's items and fields, and drops only its own", async () => {
    const env = (...names) => names.map((name) => ({ name, value: "1" }));
    const kit = applying(kinds.Deployment, ({ spec }) =>
      deployment("web", {}, { env: spec.size > 1 ? [] : env("A", "B") }),
    );
    await kit.settle();
    const theirs = deployment("web", { containers: [{ name: "main", env: env("B", "C") }, { name: "side" }] });
    kit.apply(theirs, { fieldManager: "mesh" });
    expect(writesOf(await kit.settle())).toEqual([]);
    kit.update(thing(), { spec: { size: 2 } });
    await kit.settle();
    expect(podOf(kit).containers).toEqual([{ name: "main", image: "web:1", env: env("B", "C") }, { name: "side" }]);
  });

  test("undoes a key added to an atomic map, a removed false and a reordered list", async () => {
    const env = [{ name: "A" }, { name: "B" }];
    const draft = deployment("web", { nodeSelector: { a: "1" }, automountServiceAccountToken: false }, { env });
    const kit = applying(kinds.Deployment, () => draft);
    await kit.settle();
    const reordered = [{ name: "main", image: "web:1", env: env.toReversed() }];
    for (const spec of [
      { nodeSelector: { b: "2" } },
      { automountServiceAccountToken: null },
      { containers: reordered },
    ]) {
      kit.update(draft, { spec: { template: { spec } } });
      expect(writesOf(await kit.settle())).toHaveLength(1);
      expect(podOf(kit)).toEqual(draft.spec.template.spec);
    }
  });

  test("merges a custom kind's list by the keys that its schema gives, and refuses a repeated one", async () => {
    const keyed = { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] };
    const Group = defineKind({
      ...Thing,
      kind: "Group",
      plural: "groups",
      spec: z.object({ members: z.array(z.object({ name: z.string() })).meta(keyed) }),
    });
    const group = (...names) => ({ ...thing("g"), kind: "Group", spec: { members: names.map((name) => ({ name })) } });
    const kit = applying(Group, ({ spec }) => (spec.size > 1 ? group("x", "x") : group("ours")), [
      thing(),
      group("theirs"),
    ]);
    await kit.settle();
    expect(kit.get(Group, "g").spec).toEqual(group("theirs", "ours").spec);
    kit.update(thing(), { spec: { size: 2 } });
    expect((await kit.step()).error).toMatch(/spec.members has {"name":"x"} twice/);
  });

  test("comes to rest if the draft is a copy of the stored object, digest and all", async () => {
    const kit = applying(kinds.ConfigMap, (_, ctx) => ({
      ...configMap("c", { annotations: ctx.get(kinds.ConfigMap, "c")?.metadata.annotations }),
    }));
    expect(writesOf(await kit.settle())).toHaveLength(1);
  });

  test("writes a child with an earlier release's digest once, and changes nothing else", async () => {
    const draft = deployment("web");
    const kit = applying(kinds.Deployment, () => draft);
    kit.apply(WRITE_RULES_1.withDigest(kinds.Deployment, draft), { fieldManager: "reckon/things" });
    expect(writesOf(await kit.settle())).toHaveLength(1);
    expect(kit.get(kinds.Deployment, "web")).toMatchObject({ metadata: { generation: 1 }, spec: draft.spec });
  });
});

test("a digest depends on a draft's values and not on its keys' order, and says nothing of a Secret's values", () => {
  const digest = (kind, data) => withDigest(kind, { metadata: {}, data }, { controller: "c" }).metadata.annotations;
  expect(digest(kinds.ConfigMap, { a: "1", b: "2" })).toEqual(digest(kinds.ConfigMap, { b: "2", a: "1" }));
  expect(digest(kinds.ConfigMap, { a: "1" })).not.toEqual(digest(kinds.ConfigMap, { a: "2" }));
  expect(digest(kinds.Secret, { a: "1" })).toEqual(digest(kinds.Secret, { a: "2" }));
  expect(digest(kinds.ConfigMap, { a: "1" })).toMatchInlineSnapshot(`
    {
      "kube-reckon/applied-fields": "75557c184fa053c2ec7f579d",
    }
  `);
});

test("a patch that the server ignores does not hide the one that it takes, and is sent only once in vain", async () => {
  const kit = kitWith({
    for: Thing,
    reconcile(one, ctx) {
      ctx.patch(one, { status: { done: true } });
      ctx.patch(one, { status: { done: true } }, { subresource: "status" });
      ctx.patch(one, { status: { lost: true } });
    },
  });
  await kit.settle();
  expect(kit.get(Thing, "a").status).toEqual({ done: true });
  kit.enqueue({ name: "a" });
  expect(writesOf(await kit.settle())).toEqual([]);
});

test("receipts that are in use outlast any number of others", () => {
  const store = new ReceiptStore();
  for (const receipt of ["used", "unused"]) store.add(receipt);
  for (let index = 0; index < 250_000; index++) void (index % 20_000 === 0 ? store.has("used") : store.add(`${index}`));
  expect([store.has("used"), store.has("unused")]).toEqual([true, false]);
});

describe("an owner that is being deleted", () => {
  const deleting = (...finalizers) => [thing("a", { uid: "u", finalizers, deletionTimestamp: "2025-01-01T00:00:00Z" })];
  const reference = { apiVersion: Thing.apiVersion, kind: "Thing", name: "a", uid: "u", controller: true };
  const giveChildren = (options) => (one, ctx) => {
    ctx.apply(kinds.ConfigMap, configMap("applied"), { owner: one, ...options });
    ctx.create(kinds.ConfigMap, configMap("created", { ownerReferences: [reference] }), options);
    const orphan = ctx.get(kinds.ConfigMap, "orphan");
    ctx.patch(orphan, [{ op: "add", path: "/metadata/ownerReferences", value: [reference] }], {
      type: "json",
      ...options,
    });
    ctx.create(kinds.ConfigMap, configMap("unowned"));
  };

  test.each([
    ["orphan", {}, ["unowned"]],
    ["foregroundDeletion", {}, ["unowned"]],
    ["example.com/other", {}, ["applied", "created", "unowned"]],
    ["orphan", { force: true }, ["applied", "created", "orphan", "unowned"]],
  ])("with the finalizer %s and %o gets %o", async (finalizer, options, names) => {
    const run = await firstRun(giveChildren(options), {}, [...deleting(finalizer), configMap("orphan")]);
    expect(run.writes.map(({ name }) => name)).toEqual(names);
  });

  test("gets a child from cleanup, which does not block a foreground deletion", async () => {
    const cleanup = (one, ctx) => ctx.create(kinds.ConfigMap, configMap("c"), { owner: one });
    const finalizer = { name: "example.com/clean", cleanup };
    const { writes } = await firstRun(() => {}, { finalizer }, deleting("foregroundDeletion", finalizer.name));
    expect(writes[0].body.metadata.ownerReferences).toEqual([{ ...reference, blockOwnerDeletion: false }]);
  });
});

describe("values", () => {
  test.each([
    [NaN, /is NaN/],
    [new Map([["a", 1]]), /is of type Map/],
    [new Date(NaN), /is an invalid Date/],
    [Buffer.from("a"), /is of type Uint8Array/],
    [[undefined], /\[0\] is undefined/],
    [() => 1, /is a function/],
    ["😀".slice(0, 1), /holds half of a surrogate pair/],
    [-(2 ** 53), /holds the integer -9007199254740992/],
    ["id-9007199254740992", /holds the integer 9007199254740992/],
  ])("%o is refused, with its place", async (value, problem) => {
    const objects = [thing("a", {}, { id: JSON.parse("9007199254740993") })];
    const run = await firstRun((one, ctx) => ctx.patch(one, { spec: { value } }), {}, objects);
    expect(run).toMatchObject({ outcome: "terminal", writes: [], error: expect.stringMatching(/spec\.value/) });
    expect(run.error).toMatch(problem);
  });

  test("a Date, an absent field, a large float and digits that were always text are written", async () => {
    const spec = {
      at: new Date(0),
      absent: undefined,
      large: 1e30,
      id: "9007199254740993",
      fine: microTimestamp(new Date(1)),
    };
    const { writes } = await firstRun((one, ctx) => ctx.patch(one, { spec }));
    expect(writes[0].body.spec).toEqual({
      ...spec,
      at: "1970-01-01T00:00:00.000Z",
      fine: "1970-01-01T00:00:00.001000Z",
    });
  });

  test("an object in stringData is refused", async () => {
    const run = await firstRun((_, ctx) => ctx.apply(kinds.Secret, { metadata: { name: "s" }, stringData: { a: {} } }));
    expect(run.error).toMatch(/stringData\.a is not text/);
  });

  test("an effect's result is JSON, with a warning where that loses data", async () => {
    const got = [];
    const { logs } = await firstRun(async (_, ctx) => {
      got.push(await ctx.effect("time", () => new Date(0)), await ctx.effect("tags", () => ({ tags: new Set([1]) })));
    });
    expect(got).toEqual(["1970-01-01T00:00:00.000Z", { tags: {} }]);
    expect(logs).toMatchObject([{ level: "warn", message: expect.stringMatching(/"tags".*tags is of type Set/) }]);
  });
});

describe("failures", () => {
  const set = (fields) =>
    firstRun((one, ctx) =>
      ctx.setCondition(one, { type: "Ready", status: "True", reason: "Fine", message: "", ...fields }),
    );

  test.each([
    { reason: "" },
    { reason: "two words" },
    { reason: undefined },
    { reason: "a".repeat(1025) },
    { type: "Ready?" },
  ])("a condition with %o ends the run", async (fields) => {
    const error = expect.stringContaining(`is not a valid ${Object.keys(fields)}`);
    expect(await set(fields)).toMatchObject({ outcome: "terminal", error, writes: [] });
  });

  test("a condition's message is cut between characters, and only when it is too long", async () => {
    const stored = async (message) =>
      (await set({ type: "example.com/Ready", message })).writes[0].body.status.conditions[0].message;
    expect(await stored("😀".repeat(32_768))).toBe("😀".repeat(32_768));
    expect(await stored("😀".repeat(32_769))).toBe(`${"😀".repeat(32_765)}...`);
  });

  const cyclic = new Error("Again");
  cyclic.cause = cyclic;
  const refused = new AggregateError([new Error("ECONNREFUSED ::1"), new Error("ECONNREFUSED 127.0.0.1")]);
  test.each([
    [
      new Error("Sync failed.", { cause: new Error("fetch failed", { cause: refused }) }),
      "Sync failed: fetch failed: ECONNREFUSED ::1; ECONNREFUSED 127.0.0.1",
    ],
    [new Error("Sync failed: no route", { cause: "no route" }), "Sync failed: no route"],
    [{ code: 403, body: { reason: "Quota" } }, "{ code: 403, body: { reason: 'Quota' } }"],
    [cyclic, "Again"],
  ])("what is thrown is told in full, from the run or from an effect: %#", async (thrown, error) => {
    const raise = () => Promise.reject(thrown);
    expect(await firstRun(raise)).toMatchObject({ outcome: "retry", error });
    expect(await firstRun((_, ctx) => ctx.effect("call", raise))).toMatchObject({ outcome: "retry", error });
  });
});
