import { kinds, refuse, requeueAfter } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import website from "../../../examples/website/website.js";
import { configMap, kitWith, thing, Thing } from "../core/fixtures.js";

test("the website example publishes, repairs a deleted child, and then only wakes", async () => {
  const site = { apiVersion: "example.com/v1", kind: "Website", metadata: { name: "shop" }, spec: { html: "Hi" } };
  const kit = testController(website, { objects: [site] });
  await kit.settle();
  kit.delete(configMap("shop"));
  await kit.settle();
  expect(kit.get(kinds.ConfigMap, "shop").data).toEqual({ "index.html": "Hi" });
  expect(await kit.advance("1h")).toMatchObject(Array(6).fill({ outcome: "requeue", writes: [] }));
});

test("the generation rises with the spec and with deletion, and an edit that changes nothing is no event", () => {
  const kit = kitWith({ for: Thing }, [thing("a", { finalizers: ["keep"] })]);
  const generation = () => kit.get(Thing, "a")?.metadata.generation;
  kit.update(thing(), { status: { ok: true }, metadata: { labels: { a: "b" } } });
  expect(generation()).toBe(1);
  kit.update(thing(), { spec: { size: 2 } });
  expect(kit.update(thing(), { spec: { size: 2 } }).enqueued).toEqual([]);
  kit.delete(thing());
  expect(generation()).toBe(3);
  kit.update(thing(), { metadata: { finalizers: [] } });
  expect(generation()).toBeUndefined();
});

test("status is written only through its subresource, and nothing else is", async () => {
  const kit = kitWith({
    reconcile(one, ctx) {
      ctx.patch(one, { status: { lost: true } });
      ctx.patch(one, { spec: { size: 9 }, status: { kept: true } }, { subresource: "status" });
    },
  });
  await kit.step();
  const { spec, status } = kit.get(Thing, "a");
  expect({ spec, status }).toEqual({ spec: {}, status: { kept: true } });
});

test("a write never lands on another object of the same name, even unguarded", async () => {
  const kit = kitWith({
    reconcile(one, ctx) {
      kit.put(thing("a", { uid: "another" }));
      ctx.patch(one, { spec: { size: 9 } }, { guard: false });
    },
  });
  expect((await kit.step()).outcome).toBe("conflict");
  expect(kit.get(Thing, "a").spec).toEqual({});
});

test("a failed Event blocks nothing", async () => {
  const kit = kitWith({
    reconcile(one, ctx) {
      ctx.event(one, { type: "Normal", reason: "A", message: "" });
      ctx.delete(one);
    },
  });
  kit.failWrite({ when: ({ verb }) => verb === "event" });
  expect(await kit.step()).toMatchObject({ outcome: "done", events: [], writes: [{ result: "applied" }] });
});

test("a seed fixes the random numbers", async () => {
  const reconcile = (_, ctx) => requeueAfter(ctx.random() * 1e6);
  const delay = async (seed) => (await kitWith({ reconcile }, [thing()], { seed }).step()).delayMs;
  expect(await delay(5)).toBe(await delay(5));
  expect(await delay(5)).not.toBe(await delay(6));
});

test("a busy loop is an error that shows the last run", async () => {
  const kit = kitWith({ reconcile: (one, ctx) => ctx.patch(one, { spec: { size: one.spec.size + 1 } }) });
  await expect(kit.settle()).rejects.toThrow(/never comes to rest: default\/a ran 1000 times.*"size":1001/);
});

test("validating webhooks see what the mutating ones made, and rules and selectors are obeyed", async () => {
  const hook = (name, more) => ({
    name: `${name}.example.com`,
    kind: Thing,
    rules: [{ operations: ["CREATE"] }],
    ...more,
  });
  const webhooks = [
    hook("check", { type: "validating", admit: ({ spec }) => (spec.size > 5 ? refuse("too big") : undefined) }),
    hook("double", { labels: "double", admit: (one) => ({ ...one, spec: { size: one.spec.size * 2 } }) }),
  ];
  const kit = kitWith({ webhooks });
  const doubled = thing("a", { labels: { double: "" } }, { size: 3 });
  expect(await kit.admit(doubled)).toMatchObject({ allowed: false, code: 403, object: { spec: { size: 6 } } });
  expect(await kit.admit(thing("a", {}, { size: 3 }))).toMatchObject({ allowed: true, called: ["check.example.com"] });
  expect((await kit.admit(doubled, { old: thing() })).called).toEqual([]);
});

test("a mistake in the test itself is named", () => {
  const kit = kitWith({});
  expect(() => kit.create(thing())).toThrow(/already exists/);
  expect(() => kit.update(thing("b"), {})).toThrow(/There is no .*default\/b/);
  expect(() => kit.create({ metadata: { name: "a" } })).toThrow(/needs apiVersion, kind and metadata.name/);
  expect(() => kitWith({}, [], { now: "soon" })).toThrow(/now is not a time/);
});

test("a webhook on the scale subresource is called with a Scale", async () => {
  const rules = [{ operations: ["UPDATE"], subresource: "scale" }];
  const kit = kitWith({
    webhooks: [{ name: "a.b.c", kind: Thing, rules, admit: ({ spec }) => refuse(`${spec.replicas}`) }],
  });
  const scale = { apiVersion: "autoscaling/v1", kind: "Scale", metadata: { name: "a" }, spec: { replicas: 7 } };
  expect(await kit.admit(scale, { subresource: "scale" })).toMatchObject({ allowed: false, message: "7" });
});
