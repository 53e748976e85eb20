import { describe, expect, test } from "vitest";
import { z } from "zod";
import { subjects } from "../../../libs/protocol/subjects.js";
import { defineKind, defineWebhook, kinds, refuse, requeueAfter } from "../../../libs/sdk/index.js";
import { changesOf, clusterWith, namesIn, NOW_MS } from "../../support/planned.js";
import { App, app, deploying, deploymentFor, idle, ref, shop, withReconcile } from "./fixtures.js";

const CONTAINER = "spec.template.spec.containers[name=main]";
const fieldsOf = ({ changes }) => changes[0].objects[0].fields;
const page = (one, data = {}) => ({ metadata: { name: one.metadata.name }, data });

describe("what a plan shows", () => {
  test("the deployed code changes nothing, and every key is run", async () => {
    expect(await shop().plan(deploying())).toMatchObject({
      ok: true,
      changes: [],
      controllers: [{ keys: 3, runs: 3 }],
    });
  });

  test("code that deletes the children of objects at rest", async () => {
    const report = await shop().plan(
      withReconcile((one, ctx) => ctx.list(kinds.Deployment, { owner: one }).forEach((child) => ctx.delete(child))),
    );
    expect(changesOf(report)).toEqual(["a", "b", "c"].map((name) => `delete Deployment ${name}`));
    expect(report).toMatchObject({ ok: false, counts: { delete: 3, update: 0 }, changes: [{}] });
  });

  test("a new image is one group that restarts Pods, and an outlier is a variant of its own", async () => {
    const image = ({ metadata }) => (metadata.name === "b" ? "odd" : `${metadata.name}:2`);
    const report = await shop().plan(
      withReconcile((one, ctx) =>
        ctx.apply(kinds.Deployment, deploymentFor(one, { image: image(one) }), { owner: one }),
      ),
    );
    expect(report.changes).toMatchObject([{ action: "update", restartsPods: true }]);
    expect(report.changes[0].objects.map(({ name, variant }) => [name, variant])).toEqual([
      ["a", 0],
      ["c", 0],
      ["b", 1],
    ]);
    expect(fieldsOf(report)).toEqual([{ field: `${CONTAINER}.image`, before: "web:1", after: "a:2" }]);
  });

  test("a change beside the template restarts nothing, whatever the server has defaulted or respelled", async () => {
    const report = await shop().plan(deploying({ env: [], tty: false, workingDir: "" }, { replicas: 2 }));
    expect(fieldsOf(report)).toEqual([{ field: "spec.replicas", before: 1, after: 2 }]);
    expect(report.changes[0].restartsPods).toBeUndefined();
  });

  test("what is no longer applied goes with its defaults, and other people's fields stay", async () => {
    const report = await shop(["a"]).plan(
      withReconcile((one, ctx) => {
        const draft = deploymentFor(one, { livenessProbe: undefined });
        delete draft.spec.template.metadata.annotations;
        ctx.apply(kinds.Deployment, draft, { owner: one });
      }),
    );
    expect(
      fieldsOf(report)
        .map(({ field, after }) => [field, after])
        .sort(),
    ).toEqual([
      ["spec.template.metadata.annotations.team", undefined],
      [`${CONTAINER}.livenessProbe.httpGet.port`, undefined],
      [`${CONTAINER}.livenessProbe.httpGet.scheme`, undefined],
      [`${CONTAINER}.livenessProbe.timeoutSeconds`, undefined],
    ]);
  });

  test("a list item that one run of the plan applies, and a later one does not, is gone whole", async () => {
    const report = await shop(["a"]).plan(
      withReconcile((one, ctx) => {
        const isFirst = ctx.get(kinds.Deployment, "a").spec.replicas === 1;
        const env = [{ name: "KEPT", value: "1" }, ...(isFirst ? [{ name: "BRIEF", value: "1" }] : [])];
        ctx.apply(kinds.Deployment, deploymentFor(one, { env }, { replicas: 2 }), { owner: one });
      }),
    );
    expect(JSON.stringify(fieldsOf(report))).toMatch(/^(?!.*BRIEF).*KEPT/);
  });

  test("writes feed back, through another controller too", async () => {
    const first = withReconcile((one, ctx) => {
      const made = ctx.get(kinds.ConfigMap, one.metadata.name);
      if (!made) ctx.create(kinds.ConfigMap, page(one), { owner: one });
      else if (made.data?.seen) ctx.patch(one, { status: { seen: true } }, { subresource: "status" });
    });
    const second = {
      name: "second",
      for: kinds.ConfigMap,
      reconcile: (map, ctx) => ctx.patch(map, { data: { seen: "yes" } }),
    };
    const report = await shop(["a"]).plan([first, second]);
    expect(changesOf(report)).toEqual(["update App a", "create ConfigMap a"]);
    expect(report.changes[1].objects[0].fields).toContainEqual({ field: "data.seen", after: "yes" });
  });

  test("a key that has written is followed through its near requeues", async () => {
    const staged = withReconcile(
      (one, ctx) => {
        const step = one.status?.step ?? 0;
        if (step === 2) return ctx.delete(ctx.get(kinds.Deployment, "a") ?? one, { guard: false });
        ctx.patch(one, { status: { step: step + 1 } }, { subresource: "status" });
        return requeueAfter("2s");
      },
      { owns: [], reads: [kinds.Deployment], writes: [kinds.Deployment] },
    );
    expect(changesOf(await shop(["a"]).plan(staged))).toEqual(["delete Deployment a", "update App a"]);
  });

  test("deleting an owner takes its dependents along, unless they are orphaned", async () => {
    const deleting = (propagationPolicy) => withReconcile((one, ctx) => ctx.delete(one, { propagationPolicy }));
    const gone = await shop(["a"]).plan(deleting("Background"));
    expect(gone.changes).toMatchObject([
      { action: "delete", kind: "App" },
      { action: "delete", kind: "Deployment", collected: true },
    ]);
    expect(changesOf(await shop(["a"]).plan(deleting("Orphan")))).toEqual(["delete App a", "update Deployment a"]);
  });

  test("a child that is deleted and made again is a replacement", async () => {
    const report = await shop(["a"]).plan(
      withReconcile((one, ctx) => {
        const child = ctx.get(kinds.Deployment, "a");
        if (child?.spec.replicas === 1) ctx.delete(child);
        else ctx.apply(kinds.Deployment, deploymentFor(one), { owner: one });
      }),
    );
    expect(changesOf(report)).toEqual(["replace Deployment a"]);
  });

  test("a field that the CRD lacks is not stored", async () => {
    const Typed = defineKind({ ...App, spec: z.object({ size: z.int().optional() }) });
    const writing = (spec) => ({ for: Typed, reconcile: (one, ctx) => ctx.patch(one, { spec }) });
    expect(fieldsOf(await shop(["a"]).plan(writing({ size: 1, other: 2 })))).toEqual([
      { field: "spec.size", after: 1 },
    ]);
  });

  test("the configuration's webhooks change and refuse its writes", async () => {
    const hooked = (admit) => ({
      ...deploying({}, { replicas: 2 }),
      webhooks: [defineWebhook({ name: "a.b.c", kind: kinds.Deployment, rules: [{ operations: ["UPDATE"] }], admit })],
    });
    const changed = await shop(["a"]).plan(hooked((one) => ({ ...one, spec: { ...one.spec, replicas: 5 } })));
    expect(fieldsOf(changed)).toEqual([{ field: "spec.replicas", before: 1, after: 5 }]);
    const refused = await shop(["a"]).plan(hooked(() => refuse("no")));
    expect(refused).toMatchObject({
      changes: [],
      failing: [{ reason: expect.stringContaining("a.b.c refuses it: no") }],
    });
  });

  test("a value that may come from a Secret is masked", async () => {
    const secret = { ...ref(kinds.Secret, "login"), data: { password: btoa("hunter2-xyzzy") } };
    const leaking = withReconcile(
      (one, ctx) => {
        const { data } = ctx.get(kinds.Secret, "login");
        ctx.apply(kinds.ConfigMap, page(one, { url: `db://u:${atob(data.password)}@db` }), { owner: one });
        ctx.apply(kinds.Secret, { metadata: { name: "copy" }, data }, { owner: one });
        JSON.parse(atob(data.password));
      },
      { owns: [kinds.ConfigMap, kinds.Secret] },
    );
    const report = await clusterWith([app("a"), secret], leaking).plan(leaking);
    expect([changesOf(report), namesIn(report.failing)]).toEqual([["create ConfigMap a", "create Secret copy"], ["a"]]);
    expect(JSON.stringify(report)).not.toMatch(new RegExp(`hunter2|${secret.data.password}`));
  });
});

describe("which keys it runs", () => {
  const marking = (when, handler?) => ({
    for: { kind: App, when, handler },
    reconcile: (one, ctx) => ctx.patch(one, { status: { ran: true } }, { subresource: "status" }),
  });

  test.each([
    ["an edit", marking(({ type }) => type === "update")],
    ["a delayed trigger", marking(undefined, ({ object }, ctx) => ctx.enqueueAfter(object.metadata, "1h"))],
  ])("one that only %s would run is marked as later", async (_, definition) => {
    expect((await shop(["a"]).plan(definition)).changes).toMatchObject([{ later: true }]);
  });

  test("one that no trigger accepts is counted, and run only if it has a timer", async () => {
    const cluster = shop();
    cluster.timer("shop/a", { dueAtMs: NOW_MS });
    cluster.timer("shop/b", { dueAtMs: NOW_MS + 60_000 });
    const report = await cluster.plan(marking(() => false));
    expect(report.changes.map(({ later, objects }) => [objects[0].name, later])).toEqual([
      ["a", undefined],
      ["b", true],
    ]);
    expect(report.controllers).toMatchObject([{ keys: 2, ignored: 1 }]);
  });

  test("one whose object is gone gets its last state", async () => {
    const cluster = shop(["a"]);
    const [{ source }, object] = [cluster.plans[0].primary, cluster.store.get(app("a"))];
    const event = { type: "delete", id: "", source: source.id, object, atMs: 0, epoch: 1, prev: 0 };
    cluster.add("events", subjects.event(source.id, "shop/a"), event);
    cluster.timer("shop/a", { dueAtMs: NOW_MS, error: "failed", attempt: 1 });
    const gone = ({ last }, ctx) =>
      ctx.delete(ctx.list(kinds.Deployment, { owner: last })[0] ?? last, { guard: false });
    expect(changesOf(await cluster.plan({ ...idle, gone }))).toEqual(["delete Deployment a"]);
  });

  test("runs that wait outside `ctx` go on side by side", async () => {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const waiting = withReconcile(async (one, ctx) => {
      if (one.metadata.name === "c") release();
      await released;
      ctx.patch(one, { status: { done: true } }, { subresource: "status" });
    });
    expect(await shop().plan(waiting)).toMatchObject({ unanswered: [], counts: { update: 3 } });
  });

  test("a quarantined key is not run, and that is no pass", async () => {
    const cluster = shop(["a"]);
    cluster.timer("shop/a", { dueAtMs: NOW_MS, error: "ended a worker", quarantined: "r1" });
    expect(await cluster.plan(marking(undefined))).toMatchObject({ ok: false, changes: [], unanswered: [{}] });
  });
});

describe("keys that go wrong", () => {
  test("only those that do not fail now begin to", async () => {
    const cluster = shop(["a", "b", "c", "d"]);
    for (const key of ["shop/a", "shop/d"]) cluster.timer(key, { error: "old", attempt: 3, dueAtMs: NOW_MS + 500 });
    const report = await cluster.plan(
      withReconcile(({ metadata: { name } }) => {
        if (name !== "d") throw new Error(`cannot do ${name}`);
      }),
    );
    expect(report.failing).toMatchObject([{ reason: "cannot do b", objects: [{ name: "b" }, { name: "c" }] }]);
    expect(report).toMatchObject({ ok: false, controllers: [{ stillFailing: 1, recovered: 1 }] });
  });

  test("one that fails until another key has written does not", async () => {
    const report = await shop(["a", "b"]).plan(
      withReconcile((one, ctx) => {
        if (one.metadata.name === "b") ctx.apply(kinds.ConfigMap, page(one), { owner: one });
        else if (!ctx.get(kinds.ConfigMap, "b")) throw new Error("not yet");
      }),
    );
    expect(report.failing).toEqual([]);
  });

  test("a change to an immutable field fails", async () => {
    const report = await shop(["a"]).plan(deploying({}, { selector: { matchLabels: { other: "x" } } }));
    expect(report).toMatchObject({
      changes: [],
      failing: [{ reason: expect.stringContaining("spec.selector is immutable") }],
    });
  });

  test.each([
    [
      "writes the time",
      (one, ctx) => ctx.apply(kinds.ConfigMap, page(one, { at: ctx.now().toISOString() }), { owner: one }),
    ],
    [
      "makes ever more children",
      (one, ctx) => ctx.create(kinds.ConfigMap, { metadata: { generateName: "x-" } }, { owner: one }),
    ],
    ["asks to run again at once", () => requeueAfter(0)],
    [
      "deletes what it makes",
      (one, ctx) => {
        const made = ctx.get(kinds.ConfigMap, "a");
        if (made) ctx.delete(made);
        else ctx.create(kinds.ConfigMap, page(one), { owner: one });
      },
    ],
  ])("code that %s never settles", async (_, reconcile) => {
    const report = await shop(["a"]).plan(withReconcile(reconcile));
    expect([report.ok, namesIn(report.neverSettling)]).toEqual([false, ["a"]]);
  });

  test("code that takes 200 steps does", async () => {
    const report = await shop(["a"]).plan(
      withReconcile((one, ctx) => {
        const count = Number(ctx.get(kinds.ConfigMap, "a")?.data.count ?? 0);
        ctx.apply(kinds.ConfigMap, page(one, { count: String(Math.min(count + 1, 200)) }), { owner: one });
      }),
    );
    expect(report.neverSettling).toEqual([]);
    expect(fieldsOf(report)).toContainEqual({ field: "data.count", after: "200" });
  });

  test("a trigger that throws is no pass", async () => {
    const watches = [{ kind: kinds.Deployment, map: () => JSON.parse("{") }];
    expect(await shop().plan({ ...idle, watches })).toMatchObject({
      ok: false,
      gaps: [{ problem: expect.stringContaining("trigger") }],
    });
  });
});
