import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { LISTS, WRITES, startApiRelay } from "../support/api-relay.js";
import { idle } from "../support/idle.js";
import { installationOn, useStack } from "../support/installation.js";
import { expectTimerToFire } from "../support/timers.js";
import { WIDGET_CRD, atRest, openCrd, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD, openCrd("Website", "example.com")] } });
const EXAMPLE = readFileSync(resolve(import.meta.dirname, "../../examples/website/website.ts"), "utf8");

test.each(["ts", "js", "mjs"])("the example runs as written from a .%s file", async (extension) => {
  const { api } = stack.kube;
  const installation = installationOn(stack);
  installation.file(`website.${extension}`, EXAMPLE);
  installation.configure({ controllers: [{ use: `./website.${extension}` }] });
  await installation.start("run");

  const site = { apiVersion: "example.com/v1", kind: "Website", metadata: { name: extension } };
  const { metadata } = await api.create({ ...site, spec: { html: "<p>hi</p>" } });
  await expect.poll(() => api.get(site)).toMatchObject({ status: { conditions: [{ type: "Ready", status: "True" }] } });
  expect(await api.get({ apiVersion: "v1", kind: "ConfigMap", metadata: site.metadata })).toMatchObject({
    metadata: { ownerReferences: [{ uid: metadata.uid, controller: true }] },
    data: { "index.html": "<p>hi</p>" },
  });
});

test("three separate services create, edit and repair a child, under one change ID", async () => {
  const widgets = await widgetsOn(stack);
  const [watcher, writer] = [widgets.launch("watcher"), widgets.launch("writer")];
  const reconciler = widgets.launch("reconciler", { env: { KUBECONFIG: undefined } });
  await widgets.settle(["a"], 1);
  await widgets.settle(["a"], 2);
  await stack.kube.api.patch(widgets.childRef("a"), { data: { value: "tampered" } });
  await widgets.converged(["a"], 2);
  await stack.kube.api.delete(widgets.childRef("a"));
  await widgets.converged(["a"], 2);
  await idle(widgets);

  for (const service of [watcher, reconciler, writer]) {
    expect((await fetch(`${await service.url()}/healthz`)).status).toBe(200);
    expect(await service.problems()).toEqual([]);
  }
  expect(await reconciler.metric("controller_runtime_reconcile_total", { result: "success" })).toBeGreaterThanOrEqual(
    4,
  );
  expect(await writer.metric("rest_client_requests_total", { method: "PATCH", code: "201" })).toBe(2);
  await expect(reconciler.metric("rest_client_requests_total")).rejects.toThrow("no metric");
  await expect(writer.metric("rest_client_requests_total", { verb: "PATCH" })).rejects.toThrow("no label verb");
  for (const service of [reconciler, writer, watcher]) expect(await service.stop()).toEqual({ code: 0, signal: null });

  const { change } = watcher.logs.find(({ kind, type }) => kind === "ConfigMap" && type === "delete");
  expect(reconciler.logs).toContainEqual(expect.objectContaining({ change, msg: "Decided" }));
  expect(writer.logs).toContainEqual(expect.objectContaining({ change, msg: "Wrote" }));
});

test("a finalizer is stored before the first run, and goes only after its clean-up has succeeded", async () => {
  const widgets = await widgetsOn(stack);
  widgets.file(
    "guarded.mjs",
    `import { defineController, kinds } from "kube-reckon";
    export default defineController({
      name: "guarded",
      for: { kind: kinds.ServiceAccount, namespace: "${widgets.namespace}" },
      finalizer: {
        name: "example.com/cleanup",
        cleanup(account, ctx) {
          if (ctx.attempt < 2) throw new Error("not yet");
        },
      },
      reconcile: async ({ metadata }, ctx) => void (await ctx.effect("see", () => metadata.finalizers)),
    });`,
  );
  widgets.configure({ controllers: [{ use: "./guarded.mjs" }] });
  await widgets.start("run");
  const metadata = { name: "a", namespace: widgets.namespace, finalizers: ["example.com/theirs"] };
  const account = await stack.kube.api.create({ apiVersion: "v1", kind: "ServiceAccount", metadata });
  const runs = async (phase) => (await widgets.recorded.runs()).filter((run) => run.phase === phase);
  await expect
    .poll(async () => (await runs("reconcile"))[0]?.effects[0].ended.value)
    .toEqual(["example.com/theirs", "example.com/cleanup"]);

  await stack.kube.api.delete(account);
  await expect
    .poll(async () => (await stack.kube.api.get(account)).metadata.finalizers)
    .toEqual(["example.com/theirs"]);
  await expect.poll(async () => (await runs("cleanup")).map(({ attempt }) => attempt)).toEqual([0, 1, 2]);
});

test("a key without an object gets its last state, and can tell a deletion from leaving the selector", async () => {
  const widgets = await widgetsOn(stack, { settings: { labels: "!retired" } });
  await widgets.start("run");
  await widgets.settle(["deleted", "retired"], 7);
  await stack.kube.api.delete(widgets.ref("deleted"));
  await stack.kube.api.patch(widgets.ref("retired"), { metadata: { labels: { retired: "yes" } } });
  await expect.poll(() => widgets.seen("gone", "deleted")[0]).toMatchObject({ reason: "deleted", value: 7 });
  await expect.poll(() => widgets.seen("gone", "retired")[0]).toMatchObject({ reason: "unselected", value: 7 });
});

describe("timers", () => {
  test("a failing key backs off from 5 ms, keeps its count across a restart, and starts anew after a success", async () => {
    const widgets = await widgetsOn(stack);
    const [first] = await widgets.start("run");
    await widgets.put("a", { bad: "throw" });
    await expect.poll(async () => (await widgets.timer("a"))?.attempt ?? 0).toBeGreaterThanOrEqual(9);
    await first.stop();
    const { attempt: failures } = await widgets.timer("a");
    await widgets.start("run");
    await expect.poll(async () => (await widgets.recorded.runs()).at(-1)?.attempt).toBeGreaterThanOrEqual(failures);

    // Most of the failures are folded, so the journal has to tell of them.
    const attempts = widgets.seen("run", "a").map(({ attempt }) => attempt);
    expect(attempts).toEqual(attempts.map((_, index) => index));
    const runs = await widgets.recorded.runs();
    for (const { attempt, startedAtMs } of runs)
      expect(startedAtMs - runs[0].startedAtMs).toBeGreaterThanOrEqual(5 * (2 ** attempt - 1));
    await widgets.settle(["a"], 1);
    await widgets.settle(["a"], 2);
    await expect.poll(() => widgets.seen("run").at(-1)).toMatchObject({ value: 2, attempt: 0 });
  });

  test("a requeue survives kill -9 of every service and of NATS, and does not fire early", async () => {
    const widgets = await widgetsOn(stack);
    const [first] = await widgets.start("run");
    await widgets.put("long", { child: "nothing", requeue: "1h" });
    await widgets.put("short", { child: "nothing", requeue: "2s" });
    await expect.poll(() => first.metric("reckon_timers")).toBe(2);
    await atRest(widgets);
    const stored = await widgets.timer("long");
    const [{ startedAtMs }] = await widgets.recorded.runs("long");
    expect(stored.dueAtMs).toBeGreaterThanOrEqual(startedAtMs + 3_600_000);
    await Promise.all([first.kill(), stack.nats.kill()]);
    const killedAtMs = Date.now();
    await stack.nats.start();
    const [second] = await widgets.start("run");

    await expectTimerToFire(widgets, "short", killedAtMs);
    await expect.poll(() => second.metric("reckon_timers")).toBe(2);
    expect(await widgets.timer("long")).toEqual(stored);
    expect(widgets.seen("run", "long")).toHaveLength(1);
  });

  test("edits and short timers are served while thousands of keys sleep", async () => {
    const widgets = await widgetsOn(stack);
    widgets.file(
      "sleepers.mjs",
      `import { defineController, kinds, requeueAfter } from "kube-reckon";
      const namespace = "${widgets.namespace}";
      const keys = Array.from({ length: 3000 }, (_, index) => ({ namespace, name: "sleeper-" + index }));
      export default defineController({
        name: "sleepers",
        for: { kind: kinds.ServiceAccount, namespace },
        watches: [{ kind: kinds.ConfigMap, namespace, map: () => keys }],
        gone: () => requeueAfter("1h"),
        reconcile: () => requeueAfter("50ms"),
      });`,
    );
    widgets.configure({ controllers: [{ use: "./sleepers.mjs" }] });
    const [reckon] = await widgets.start("run");
    await stack.kube.api.create(widgets.childRef("alarm"));
    await expect.poll(() => reckon.metric("reckon_timers")).toBe(3000);

    await stack.kube.api.create({ ...widgets.childRef("awake"), kind: "ServiceAccount" });
    await expect.poll(async () => (await widgets.recorded.runs("awake")).length).toBeGreaterThan(2);
    expect(await reckon.metric("reckon_timers")).toBe(3001);
  });
});

test("runs on converged objects write nothing, and a restart neither lists nor reruns but finds what changed", async () => {
  const relay = await startApiRelay(stack.kube);
  const widgets = await widgetsOn(stack, { env: relay.env });
  const [first] = await widgets.start("run");
  await widgets.settle([...widgets.spread, "edited", "deleted"], 1);
  await widgets.put("polling", { requeue: "20ms" });
  await expect.poll(() => widgets.seen("run", "polling").length).toBeGreaterThan(20);
  await widgets.put("polling", {});
  await expect
    .poll(() => widgets.get("polling"))
    .toMatchObject({ status: { conditions: [{ observedGeneration: 2 }] } });
  await idle(widgets);
  // A child and a condition for each, and the new generation in one condition.
  expect(relay.calls(WRITES)).toHaveLength(2 * 35 + 1);

  await first.stop();
  const lists = relay.calls(LISTS).length;
  await widgets.put("edited", { value: 2 });
  await stack.kube.api.delete(widgets.ref("deleted"));
  const [second] = await widgets.start("run");
  await widgets.converged(["edited"], 2);
  await expect.poll(() => widgets.seen("gone", "deleted")).not.toEqual([]);
  await atRest(widgets);
  const ran = widgets.seen("run").filter(({ pid }) => pid === second.pid);
  expect(new Set(ran.map(({ name }) => name))).toEqual(new Set(["edited"]));
  expect(relay.calls(WRITES)).toHaveLength(2 * 35 + 3);
  expect(relay.calls(LISTS)).toHaveLength(lists);
});

test("a controller that throws, hangs or returns nonsense costs only its own key", async () => {
  const widgets = await widgetsOn(stack, { entry: { timeout: "300ms" } });
  const [reckon] = await widgets.start("run");
  const failure = (type, message) => ({ type, message: expect.stringContaining(message) });
  const cases = {
    throw: [{ bad: "throw" }, failure("error", "boom")],
    terminal: [{ bad: "terminal" }, failure("terminal", "hopeless")],
    hang: [{ bad: "hang" }, failure("aborted", "passed its time limit of 300ms")],
    nonsense: [{ bad: "nonsense" }, failure("error", "returned a value of type string")],
    undeclared: [{ bad: "undeclared" }, { message: expect.stringContaining("did not declare that it reads pods") }],
    stray: [{ bad: "stray" }, { type: "done" }],
    invalid: [{ value: "seven" }, failure("terminal", "/invalid fails its schema: spec.value")],
  };
  for (const [name, [spec, outcome]] of Object.entries(cases)) {
    await widgets.put(name, spec);
    await expect.poll(async () => (await widgets.recorded.runs(name))[0]?.outcome).toMatchObject(outcome);
  }

  await widgets.settle(widgets.spread, 1);
  await widgets.settle(["invalid"], 7);
  expect(reckon.running).toBe(true);
  await reckon.stop();
  for (const line of ["Run failed: boom", "is not retried: hopeless", "rejected and nothing awaited it"])
    expect(reckon.output).toContain(line);
});

test("changes during a run fold into one more run, which sees the first one's write", async () => {
  const widgets = await widgetsOn(stack);
  const [reckon] = await widgets.start("run");
  const spec = { child: "generated", gate: `${widgets.dir}/open` };
  await widgets.put("a", { ...spec, value: 0 });
  await expect.poll(() => widgets.seen("run", "a")).toHaveLength(1);
  for (let value = 1; value <= 5; value++) await widgets.put("a", { ...spec, value });
  // It comes later on the same watch, so the five edits have been folded once it has run.
  await widgets.settle(["later"], 1);
  expect(widgets.seen("run", "a")).toHaveLength(1);

  widgets.file("open", "");
  await expect.poll(() => widgets.get("a")).toMatchObject({ status: { conditions: [{ message: "5" }] } });
  await idle(widgets);
  const runs = await widgets.recorded.runs("a");
  const edits = runs.map(({ causes }) => causes.filter(({ source }) => source?.startsWith("widgets")).length);
  // The child's own event causes a third run, unless it is in time for the second.
  expect(edits).toBeOneOf([
    [1, 5],
    [1, 5, 0],
  ]);
  const saw = widgets.seen("run", "a").map(({ value, children }) => [value, children]);
  expect(saw).toEqual(
    [
      [0, 0],
      [5, 1],
      [5, 1],
    ].slice(0, runs.length),
  );
  expect(await widgets.children()).toHaveLength(2);
  expect(await reckon.metric("controller_runtime_reconcile_errors_total")).toBe(0);
});

test("flush returns the stored objects, and throws a conflict that the run can catch", async () => {
  const widgets = await widgetsOn(stack);
  widgets.file(
    "flusher.mjs",
    `import { ConflictError, defineController, kinds } from "kube-reckon";
    export default defineController({
      name: "flusher",
      for: { kind: kinds.ServiceAccount, namespace: "${widgets.namespace}" },
      writes: [kinds.ConfigMap],
      async reconcile(account, ctx) {
        ctx.create(kinds.ConfigMap, { metadata: { name: "once" } });
        const [stored] = await ctx.effect("progress", () => ctx.flush());
        ctx.create(kinds.ConfigMap, { metadata: { name: "once" } });
        const conflict = await ctx.flush().catch((error) => error instanceof ConflictError);
        ctx.patch(stored, { data: { conflict: String(conflict) } });
        ctx.patch(stored, { data: { uid: stored.metadata.uid } });
      },
    });`,
  );
  widgets.configure({ controllers: [{ use: "./flusher.mjs" }] });
  await widgets.start("run");
  await stack.kube.api.create({ ...widgets.childRef("a"), kind: "ServiceAccount" });
  await expect.poll(async () => (await widgets.children())[0]?.data?.uid).toBeDefined();
  const [{ data, metadata }] = await widgets.children();
  expect(data).toEqual({ conflict: "true", uid: metadata.uid });
});
