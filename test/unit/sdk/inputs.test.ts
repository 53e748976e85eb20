import { defineController, defineKind, KubeApiError, kinds, matchesLabels } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { planController } from "../../../libs/core/controller/plan.js";
import { coversOf } from "../../../libs/inspect/replay/cover.js";
import { defineSource } from "../../../libs/protocol/source.js";
import { watcherPermissions, writerPermissions } from "../../../libs/tooling/manifests/rbac.js";
import { refusalOf } from "../../../services/watcher/wanted-sources.js";

const map = (name, rest = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  ...rest,
  metadata: { name, ...rest.metadata },
});
const secret = (name, rest = {}) => ({ ...map(name, rest), kind: "Secret" });
const controller = (definition) => defineController({ name: "c", for: kinds.ConfigMap, reconcile() {}, ...definition });
const plan = (definition) => planController(controller(definition));

/** What `read` gives in a run for the ConfigMap `own`. */
async function inRun(definition, objects, read) {
  let value;
  const reconcile = async (own, ctx) => void (value = await read(ctx, own));
  const run = await testController(controller({ ...definition, reconcile }), {
    objects: [map("own"), ...objects],
  }).step();
  if (run.error) throw new Error(run.error);
  return value;
}

describe("label selectors", () => {
  const labels = { tier: "web", env: "dev" };
  const expression = (key, operator, values) => ({ matchExpressions: [{ key, operator, values }] });

  test.each([
    [{}, true],
    [{ matchLabels: {}, matchExpressions: [] }, true],
    [{ matchLabels: null, matchExpressions: undefined }, true],
    [undefined, false],
    [null, false],
    [{ matchLabels: { tier: "web" } }, true],
    [{ matchLabels: { tier: "web" }, ...expression("env", "NotIn", ["dev"]) }, false],
    [expression("env", "In", ["dev", "test"]), true],
    [expression("zone", "NotIn", ["a"]), true],
    [expression("zone", "Exists"), false],
    [expression("zone", "DoesNotExist", []), true],
    [{ matchLabels: "a-label-of-that-name" }, false],
  ])("%j gives %s", (selector, matches) => expect(matchesLabels(selector, labels)).toBe(matches));

  test.each([
    [expression("env", "In", []), "In and NotIn need values"],
    [expression("env", "Exists", ["a"]), "take none"],
    [expression("env", "Gt", ["1"]), "matchExpressions[0].operator"],
    [expression("a b", "Exists"), "is not a label key"],
    [{ matchLabels: { tier: "web" }, env: "dev" }, '"env"'],
  ])("%j is refused", (selector, cause) => expect(() => matchesLabels(selector, labels)).toThrow(cause));

  test("both spellings share a watch", () => {
    const source = (labels) => plan({ for: { kind: kinds.Pod, labels } }).primary.source.id;
    const structured = { matchLabels: { tier: "web" }, ...expression("env", "In", ["test", "dev"]) };
    expect(source(structured)).toBe(source("env in (dev,test),tier=web"));
  });

  test("in a list, null selects nothing, and an empty or omitted selector everything", async () => {
    const selectors = [{ matchLabels: labels }, {}, undefined, null];
    const objects = [secret("a", { metadata: { labels } }), secret("b")];
    const counts = (ctx) => selectors.map((labels) => ctx.list(kinds.Secret, { labels }).length);
    expect(await inRun({ reads: [kinds.Secret] }, objects, counts)).toEqual([1, 2, 2, 0]);
  });
});

describe("a list of namespaces", () => {
  const reads = [{ kind: kinds.Secret, namespace: ["a", "b", "a"] }];
  const objects = ["a", "b", "c"].map((namespace) => secret("s", { metadata: { namespace } }));

  test("reads those, and refuses any other", async () => {
    const listed = await inRun({ reads }, objects, (ctx) => ctx.list(kinds.Secret));
    expect(listed.map(({ metadata }) => metadata.namespace)).toEqual(["a", "b"]);
    await expect(inRun({ reads }, objects, (ctx) => ctx.get(kinds.Secret, "s", "c"))).rejects.toThrow("secrets in c");
  });

  test("every right is in one of them", () => {
    const namespace = ["a", "b"];
    const narrow = plan({
      for: { kind: kinds.ConfigMap, namespace },
      owns: [{ kind: kinds.Service, namespace }],
      fetches: [{ kind: kinds.Secret, namespace }],
    });
    const rights = [...watcherPermissions(narrow), ...writerPermissions(narrow)];
    const within = (name) =>
      rights.filter((one) => one.namespace === name).map(({ verb, resource }) => `${verb} ${resource}`);
    expect(within("a")).toEqual(within("b"));
    expect(within("a").length * 2).toBe(rights.length);
    expect(within("b")).toEqual(
      expect.arrayContaining(["watch services", "update configmaps/finalizers", "create events"]),
    );
    expect(within("b").filter((right) => right.endsWith("secrets"))).toEqual(["get secrets"]);
  });
});

test.each([
  [{ reads: [{ kind: kinds.Pod, namespace: [] }] }, "list of namespaces for Pod is empty"],
  [{ reads: [{ kind: kinds.Pod, namespace: ["a", "B"] }] }, '"B" is not a namespace'],
  [{ reads: [{ kind: kinds.Pod, fields: "spec.nodeName" }] }, "Bad field selector"],
  [{ reads: [{ kind: kinds.Pod, fields: { "spec.nodeName": "a" } }] }, "Bad field selector"],
  [{ for: { kind: kinds.Pod, optional: true } }, "optional"],
  [{ backoff: { initial: "1m", max: "1s" } }, "longer than backoff.max"],
  [{ backoff: { inital: "1s" } }, "inital"],
  [{ resync: "1d" }, "resync"],
  [{ resync: 10 }, "under a second"],
  [{ limits: { cloud: {} } }, "needs `perSecond`, `concurrency` or both"],
  [{ limits: () => ({ cloud: { perSecond: 0 } }) }, "limits.cloud.perSecond"],
])("%j is refused when it is loaded", (definition, cause) => expect(() => plan(definition)).toThrow(cause));

test("fields select as the API server does, defaults and escapes included", async () => {
  const objects = [secret("plain"), secret("tls", { type: "kubernetes.io/tls" }), secret("odd", { type: "a,b=c" })];
  const selected = (fields) =>
    inRun({ reads: [{ kind: kinds.Secret, fields }] }, objects, (ctx) =>
      ctx.list(kinds.Secret).map(({ metadata }) => metadata.name),
    );
  expect(await selected("type=Opaque")).toEqual(["plain"]);
  expect(await selected("type!=Opaque, metadata.name!=odd")).toEqual(["tls"]);
  expect(await selected(String.raw`type==a\,b\=c`)).toEqual(["odd"]);
});

describe("metadataOnly", () => {
  const Thing = defineKind({
    apiVersion: "example.com/v1",
    kind: "Thing",
    plural: "things",
    namespaced: true,
    spec: z.object({ size: z.number() }),
  });
  const conditions = [{ type: "Other", status: "True" }];
  const thing = { ...map("t"), apiVersion: Thing.apiVersion, kind: "Thing", spec: { size: 1 }, status: { conditions } };
  const partly = { kind: Thing, metadataOnly: true };
  const ready = { type: "Ready", status: "True", reason: "Fine" };

  test("gives no content, not even in an annotation, and passes no schema", async () => {
    const annotations = {
      "kubectl.kubernetes.io/last-applied-configuration": "{}",
      "example.com/last-applied-at": "noon",
    };
    const [one] = await inRun({ reads: [partly] }, [{ ...thing, metadata: { name: "t", annotations } }], (ctx) =>
      ctx.list(Thing),
    );
    expect(Object.keys(one)).toEqual(["apiVersion", "kind", "metadata"]);
    expect(one.metadata.annotations).toEqual({ "example.com/last-applied-at": "noon" });
  });

  test("gives way to an input that has the whole object", async () => {
    const read = (ctx) => [ctx.get(Thing, "t").spec, ctx.list(Thing)[0].spec];
    expect(await inRun({ reads: [partly, Thing] }, [thing], read)).toEqual([thing.spec, thing.spec]);
  });

  test("does not take a field that it cannot see for one that is already removed", async () => {
    const reconcile = (own, ctx) => ctx.patch(own, { data: { a: null } });
    const definition = { for: { kind: kinds.ConfigMap, metadataOnly: true }, reconcile };
    const kit = testController(controller(definition), { objects: [map("own")] });
    await kit.settle();
    kit.update(map("own"), { data: { a: "1", b: "2" } });
    await kit.settle();
    expect(kit.get(kinds.ConfigMap, "own").data).toEqual({ b: "2" });
  });

  test("an apply repairs an edit, and is not repeated while the version stays", async () => {
    const reconcile = (owner, ctx) =>
      ctx.apply(kinds.Secret, { metadata: { name: "s" }, data: { a: "MQ==" } }, { owner });
    const kit = testController(controller({ owns: [{ kind: kinds.Secret, metadataOnly: true }], reconcile }), {
      objects: [map("own")],
    });
    expect((await kit.settle()).map(({ writes }) => writes.length)).toEqual([1, 0]);
    kit.update(secret("s"), { data: { a: "Mg==" } });
    expect((await kit.settle()).map(({ writes }) => writes.length)).toEqual([1, 0]);
    expect(kit.get(kinds.Secret, "s").data).toEqual({ a: "MQ==" });
  });

  test("setCondition refuses it, and keeps the other conditions of a fetched one", async () => {
    const blind = testController(
      controller({ for: partly, reconcile: (own, ctx) => ctx.setCondition({ ...own }, ready) }),
      {
        objects: [thing],
      },
    );
    expect(await blind.step()).toMatchObject({
      outcome: "terminal",
      error: expect.stringContaining("ctx.fetch"),
      writes: [],
    });
    const reconcile = async (_, ctx) => ctx.setCondition(await ctx.fetch(Thing, "t"), ready);
    const kit = testController(controller({ for: partly, fetches: [Thing], reconcile }), { objects: [thing] });
    expect((await kit.settle()).map(({ writes }) => writes.length)).toEqual([1, 0]);
    expect(kit.get(Thing, "t").status.conditions.map(({ type }) => type)).toEqual(["Other", "Ready"]);
  });

  test("a watcher of metadata adopts no source with values, and a replay finds none in it", () => {
    const type = { cluster: "default", apiVersion: "v1", kind: "Secret", plural: "secrets", namespaced: true };
    const [whole, part] = [defineSource(type), defineSource({ ...type, metadataOnly: true })];
    const typed = defineSource({ ...type, metadataOnly: true, fields: "type=Opaque" });
    const means = { clusters: ["default"], precedents: [part], hasKey: true };
    expect([refusalOf(typed, means), refusalOf(whole, means)]).toEqual([
      undefined,
      expect.stringContaining("only the metadata"),
    ]);
    expect([coversOf(whole, [part]), coversOf(typed, [part, whole])]).toEqual([[], [whole]]);
  });
});

test("an optional kind reads as empty, and its keys run when it comes or goes", async () => {
  const seen = [];
  const reconcile = (_, ctx) => void seen.push([ctx.has(kinds.Ingress), ctx.list(kinds.Ingress).length]);
  const kit = testController(controller({ reads: [{ kind: kinds.Ingress, optional: true }, kinds.Pod], reconcile }), {
    objects: [map("own")],
    missing: [kinds.Ingress],
  });
  await kit.settle();
  kit.setServed(kinds.Ingress, true);
  kit.create({ apiVersion: "networking.k8s.io/v1", kind: "Ingress", metadata: { name: "web" } });
  await kit.settle();
  kit.setServed(kinds.Ingress, false);
  await kit.settle();
  expect(seen).toEqual([
    [false, 0],
    [true, 1],
    [false, 0],
  ]);
  expect(() => kit.setServed(kinds.Pod, false)).toThrow("optional: true");
  await expect(inRun({}, [], (ctx) => ctx.has(kinds.Ingress))).rejects.toThrow("did not declare");
});

describe("ctx.fetch", () => {
  const fetches = [{ kind: kinds.Secret, namespace: "default" }];

  test("gives the object or undefined, sees the run's flush, and refuses what is not declared", async () => {
    const read = async (ctx) => {
      const before = await ctx.fetch(kinds.Secret, "new");
      ctx.create(kinds.Secret, { metadata: { name: "new" } });
      const [, after] = await Promise.all([ctx.flush(), ctx.fetch(kinds.Secret, "new")]);
      return [before, after.metadata.name];
    };
    expect(await inRun({ fetches, writes: [kinds.Secret] }, [], read)).toEqual([undefined, "new"]);
    await expect(inRun({ fetches }, [], (ctx) => ctx.fetch(kinds.Secret, "a", "kube-system"))).rejects.toThrow(
      "`fetches`",
    );
    await expect(inRun({ fetches }, [], (ctx) => ctx.fetch(kinds.Secret, "../pods"))).rejects.toThrow("cannot name");
  });

  test("throws the server's refusal", async () => {
    let caught;
    const reconcile = async (_, ctx) => void (await ctx.fetch(kinds.Secret, "a").catch((error) => (caught = error)));
    const kit = testController(controller({ fetches, reconcile }), { objects: [map("own")] });
    kit.failFetch({ reason: "Forbidden", code: 403 });
    expect((await kit.step()).fetches).toEqual([{ kind: "Secret", name: "a", namespace: "default" }]);
    expect([caught instanceof KubeApiError, caught.reason, caught.code]).toEqual([true, "Forbidden", 403]);
  });

  test.each([
    ["found", [secret("s")], (kit) => kit.update(secret("s"), { type: "edited" })],
    ["did not find", [], (kit) => kit.create(secret("s"))],
  ])("guards an apply by what it %s, and spares a needless one", async (_, objects, interfere) => {
    const kit = testController(
      controller({
        fetches,
        writes: [kinds.Secret],
        async reconcile(_, ctx) {
          await ctx.fetch(kinds.Secret, "s");
          if (kit.runs.length === 0) interfere(kit);
          ctx.apply(kinds.Secret, { metadata: { name: "s" }, data: { a: "MQ==" } });
        },
      }),
      { objects: [map("own"), ...objects] },
    );
    expect((await kit.settle()).map(({ outcome }) => outcome)).toEqual(["conflict", "done"]);
    kit.enqueue({ name: "own" });
    expect((await kit.step()).writes).toEqual([]);
  });
});
