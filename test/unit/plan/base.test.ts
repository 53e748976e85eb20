import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { planDeploy } from "../../../libs/inspect/plan/plan.js";
import { loadConfig } from "../../../libs/runtime/config/config.js";
import { kinds, requeueAfter } from "../../../libs/sdk/index.js";
import { manifestDifferences } from "../../../libs/tooling/manifests/differences.js";
import { scratchFolder } from "../../../libs/tooling/stack/index.js";
import { app, deploying, deploymentFor, idle, shop, withReconcile } from "./fixtures.js";

const folder = scratchFolder("reckon-test");
afterAll(() => folder.remove());

const SOURCE = `
import { allOf, defineController, defineKind, defineWebhook, generationChanged, kinds, refuse } from "kube-reckon";
import { z } from "zod";
const App = defineKind({ apiVersion: "example.com/v1", kind: "App", plural: "apps", namespaced: true,
  spec: z.object({ size: z.int().optional() }) });
const LIMIT = 5;
const isSmall = ({ object }) => (object.spec.size ?? 0) < 100;
const urlOf = (name) => "/v1/" + name;
const unrelated = () => 1;
export default defineController({
  name: "test",
  settings: z.object({ region: z.string().default("east"), colour: z.string().default("red") }),
  for: { kind: App, when: allOf(generationChanged, isSmall) },
  owns: [kinds.Deployment],
  setup: () => ({ host: "cloud" }),
  webhooks: [defineWebhook({ name: "a.b.c", kind: App, rules: [{ operations: ["UPDATE"] }],
    admit: (one) => (one.spec.size > LIMIT ? refuse("too large") : undefined) })],
  gone() { return undefined; },
  async reconcile(one, ctx) {
    const copies = 1;
    unrelated();
    if (one.spec.size === 99) await ctx.effect("call", () => fetch(urlOf(ctx.settings.region), { copies }));
  },
});`;

let files = 0;
async function configOf(source, settings = {}) {
  const [module, config] = ["mjs", "yaml"].map((extension) => join(folder.path, `${++files}.${extension}`));
  writeFileSync(module, source);
  writeFileSync(config, JSON.stringify({ controllers: [{ use: module, settings }] }));
  return loadConfig(config);
}

async function planEdit(from, to, settings?) {
  expect(SOURCE).toContain(from);
  const [base, code] = [await configOf(SOURCE), await configOf(SOURCE.replace(from, to), settings)];
  const cluster = shop();
  cluster.store.put(app("childless", { size: 3 }));
  return planDeploy(cluster.history(), code, {
    base,
    manifestDifferences: manifestDifferences(base.plans, code.plans),
  });
}
const told = ({ differences }) => differences.map(({ type, summary }) => `${type}: ${summary}`);

describe("against the old configuration", () => {
  test.each([
    ["a comment and the layout", "const LIMIT = 5;", "// The most.\n  const  LIMIT =\n 5;"],
    ["code that only `reconcile` uses", "const unrelated = () => 1;", "const unrelated = () => 2;"],
  ])("%s make no difference", async (_, from, to) => {
    expect(await planEdit(from, to)).toMatchObject({ ok: true, differences: [] });
  });

  test.each([
    ["a predicate inside a combinator", "< 100", "< 200", /^trigger: A trigger's `when` has changed/],
    ["the body of an effect that no key calls", "fetch(", "void fetch(", /^effect: .* "call" has changed/],
    ["a function that an effect calls", '"/v1/"', '"/v2/"', /^effect: .* "call" has changed/],
    ["a value that an effect captures", "copies = 1", "copies = 2", /^effect: .* "call" has changed/],
    ["`setup`", '"cloud"', '"other"', /^hook: `setup`.* has changed/],
    ["`gone`", "return undefined;", "throw new Error();", /^hook: `gone`.* has changed/],
    ["a constant of a webhook", "LIMIT = 5", "LIMIT = 6", /^webhook: A webhook's `admit` has changed/],
    ["a webhook's rules", '["UPDATE"]', '["CREATE", "UPDATE"]', /^webhook: Its webhooks are registered otherwise/],
    ["the rights", "owns:", "writes: [kinds.Service], owns:", /^rights/],
  ])("a change to %s is reported", async (_, from, to, expected) => {
    const report = await planEdit(from, to);
    expect([report.ok, report.changes, told(report)]).toEqual([false, [], [expect.stringMatching(expected)]]);
  });

  test("a setting counts for the effects that name it", async () => {
    expect(told(await planEdit("", "", { region: "west" }))).toEqual([
      expect.stringMatching(/"call" may use .*: region/),
    ]);
    expect(told(await planEdit("", "", { colour: "blue" }))).toEqual([]);
  });

  test("a changed CRD comes with its diff", async () => {
    const { differences } = await planEdit("z.int().optional()", "z.int().max(500).optional()");
    expect(differences.find(({ type }) => type === "crd").fields).toMatchObject([
      { field: "versions[name=v1].spec.size.maximum", after: 500 },
    ]);
  });

  test("a changed trigger names the keys that it would no longer run", async () => {
    const { differences } = await planEdit("< 100", "< 2");
    expect(differences.at(-1)).toMatchObject({
      summary: expect.stringContaining("are not run"),
      objects: [{ name: "childless" }],
    });
  });

  test("changed webhooks are tried on the objects on record", async () => {
    expect((await planEdit("LIMIT = 5", "LIMIT = 2")).differences.at(-1)).toMatchObject({
      summary: "Its webhooks would refuse an UPDATE: too large",
      objects: [{ name: "childless" }],
    });
    expect((await planEdit(": undefined) })", ": { ...one, spec: { size: 3 } }) })")).differences.at(-1)).toMatchObject(
      {
        fields: [{ field: "spec.size", after: 3 }],
        objects: [{ name: "a" }, { name: "b" }, { name: "c" }],
      },
    );
  });

  test("what the old code would write too is marked", async () => {
    const cluster = shop();
    cluster.store.put(app("late"));
    const report = await cluster.plan(
      withReconcile((one, ctx) => {
        const replicas = one.metadata.name === "a" ? 2 : undefined;
        ctx.apply(kinds.Deployment, deploymentFor(one, {}, { replicas }), { owner: one });
      }),
      deploying(),
    );
    expect(report.changes.map(({ action, alsoByBase }) => [action, alsoByBase])).toEqual([
      ["update", undefined],
      ["create", true],
    ]);
  });

  test("so are a requeue, an Event, a dropped effect, a finalizer and a controller that differ", async () => {
    const cluster = shop(["a"]);
    cluster.memo(app("a"), { effects: [{ name: "ping", atMs: 1, ended: { type: "returned" } }] });
    const old = withReconcile(async (_, ctx) => (await ctx.effect("ping", () => undefined), requeueAfter("10m")), {
      finalizer: { name: "example.com/old", cleanup() {} },
    });
    const now = withReconcile(
      (one, ctx) => (ctx.event(one, { type: "Warning", reason: "Odd", message: "" }), requeueAfter("1s")),
    );
    expect(told(await cluster.plan(now, [old, { ...idle, name: "other" }]))).toEqual([
      expect.stringContaining("Its finalizer has changed"),
      "requeue: The requeue was 10m0s, and would be 1s",
      'effect: A call of the effect "ping" is no longer made',
      "event: It records a new Event: Warning Odd",
      "controller: It is removed, so its keys run no more",
    ]);
  });
});
