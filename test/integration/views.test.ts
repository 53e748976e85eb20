import { expect, onTestFinished, test } from "vitest";
import { startKube } from "../../libs/tooling/stack/index.js";
import { LISTS, startApiRelay } from "../support/api-relay.js";
import { useStack } from "../support/installation.js";
import { expectProblem } from "../support/readiness.js";
import { WIDGET_CRD, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

const versionOf = async (kube) =>
  Number((await kube.request("GET", "/api/v1/namespaces")).body.metadata.resourceVersion);

/** Takes the cluster's version past this one, so that a watch from there is accepted. */
async function advance(kube, past) {
  const filler = { apiVersion: "v1", kind: "Secret", metadata: { name: "filler" } };
  for (let at = 0; at <= past;)
    at = Number((await kube.api.apply({ ...filler, stringData: { at: `${at}` } })).metadata.resourceVersion);
}

test("a cluster that is made anew at the same address while all is stopped is noticed, and listed afresh", async () => {
  const address = { ...stack.kube };
  const relay = await startApiRelay(address);
  const widgets = await widgetsOn(stack, { env: relay.env });
  const [first] = await widgets.start("run");
  await advance(stack.kube, (await versionOf(stack.kube)) + 200);
  await widgets.settle(["old", "both", "deleted"], 1);
  await stack.kube.api.delete(widgets.ref("deleted"));
  await expect.poll(() => widgets.seen("gone", "deleted")).not.toEqual([]);
  await first.stop();

  const second = await startKube({ crds: [WIDGET_CRD] });
  onTestFinished(() => second.stop());
  Object.assign(address, second);
  const { api } = second;
  await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: widgets.namespace } });
  for (const name of ["both", "new"]) await api.create({ ...widgets.ref(name), spec: { value: 2 } });
  const [reckon] = await widgets.start("run");
  const children = async () =>
    (await api.list("v1", "ConfigMap", widgets.namespace)).map(({ metadata }) => metadata.name);
  await expect.poll(children).toEqual(["both", "new"]);
  // The log has a deletion under this name, with a higher version than any in the new cluster.
  await api.create({ ...widgets.ref("deleted"), spec: { value: 2 } });
  await expect.poll(children).toEqual(["both", "deleted", "new"]);
  await expect.poll(widgets.recorded.installation).toMatchObject({ replaced: "default" });
  await expect.poll(() => reckon.metric("reckon_events_total", { type: "delete" })).toBe(5);
  await reckon.stop();
  expect(reckon.output).toContain("was replaced or restored");
});

test("a restore of etcd is noticed although the versions have caught up, and a mere restart lists nothing", async () => {
  const { kube } = stack;
  const relay = await startApiRelay(kube);
  const widgets = await widgetsOn(stack, { env: relay.env });
  const [first] = await widgets.start("run");
  await widgets.settle(["kept", "edited"], 1);
  await first.stop();
  // The newest object in the log changes, so the watcher has to ask how it was.
  await widgets.put("kept", { value: 5 });
  await widgets.put("edited", { value: 5 });
  const lists = relay.calls(LISTS).length;
  await widgets.start("run");
  await widgets.converged(["kept", "edited"], 5);
  expect(relay.calls(LISTS)).toHaveLength(lists);

  const restore = await kube.backUp();
  await widgets.settle(["edited", "lost"], 2);
  await expect
    .poll(async () => (await widgets.recorded.events("lost")).map(({ object }) => object.kind))
    .toContain("ConfigMap");
  expect(await widgets.recorded.installation()).not.toHaveProperty("replaced");
  await widgets.services().at(-1).stop();
  const reached = await versionOf(kube);
  await restore();
  await widgets.put("new", { value: 3 });
  await kube.api.patch(widgets.childRef("kept"), { data: { value: "by hand" } });
  await advance(kube, reached + 10);

  const [reckon] = await widgets.start("run");
  await widgets.converged(["new"], 3);
  await widgets.converged(["kept", "edited"], 5);
  await expect.poll(widgets.recorded.installation).toMatchObject({ replaced: "default" });
  await expect.poll(() => reckon.metric("reckon_events_total", { type: "delete" })).toBe(2);
  await reckon.stop();
  expect(reckon.output).toContain("was replaced or restored");
});

/** Passes everything on to the real API server but the group `odd.example.com`, which `answer` serves. */
async function withOddGroup(answer, readOnly = false) {
  const relay = await startApiRelay(
    stack.kube,
    (incoming, outgoing) => incoming.url.startsWith("/apis/odd.") && answer(incoming, outgoing),
  );
  const widgets = await widgetsOn(stack, { env: relay.env });
  const use = widgets.file(
    "odd.mjs",
    `import { defineController, defineKind } from "kube-reckon";
    const Odd = defineKind({ apiVersion: "odd.example.com/v1", kind: "Odd", plural: "odds", namespaced: false });
    export default defineController({ name: "odd", for: Odd, writes: ${readOnly} ? [{ kind: Odd, verbs: [], subresources: [] }] : [],
      reconcile: async (odd, ctx) => void (await ctx.effect("see", () => odd.metadata.resourceVersion)) });`,
  );
  widgets.configure({ controllers: [widgets.controller(), { use }] });
  const versionsSeen = async () =>
    (await widgets.recorded.runs()).filter(({ key }) => key === "a").map(({ effects }) => effects[0].ended.value);
  return { widgets, relay, versionsSeen, reckon: widgets.launch("run") };
}

test.each([
  ["are not numbers", { uid: "u", resourceVersion: "v-abc" }, "v-abd", /resourceVersion "v-abd" is not a number/],
  ["are missing", {}, undefined, /gives no resourceVersion/],
  ["come without UIDs", { resourceVersion: "1" }, "2", /gives no uid/],
])(
  "a kind whose versions %s is reported as such, and the other sources go on",
  async (_, metadata, resourceVersion, reason) => {
    const { widgets, versionsSeen, reckon } = await withOddGroup(({ url }, outgoing) =>
      url.includes("watch=")
        ? (outgoing.flushHeaders() ?? true)
        : outgoing.end(
            JSON.stringify({ metadata: { resourceVersion }, items: [{ metadata: { name: "a", ...metadata } }] }),
          ),
    );
    await widgets.settle(["a"], 1);
    await expect.poll(() => reckon.problems(), { timeout: 10_000 }).toContainEqual(expect.stringMatching(reason));
    await widgets.settle(["a"], 2);
    await reckon.stop();
    expect(await versionsSeen()).toEqual([]);
    expect(reckon.output).not.toContain("Unexpected failure");
  },
);

test("a kind whose versions are not numbers works for a controller that only reads it", async () => {
  const odd = (resourceVersion) => ({
    apiVersion: "odd.example.com/v1",
    kind: "Odd",
    metadata: { name: "a", uid: "u", resourceVersion },
  });
  let [current, watch] = [odd("zebra"), undefined];
  const list = () => JSON.stringify({ metadata: current.metadata, items: [current] });
  const { versionsSeen } = await withOddGroup(
    ({ url }, outgoing) => (url.includes("watch=") ? (watch = outgoing) : outgoing.end(list())),
    true,
  );
  const seen = (...versions) => expect.poll(versionsSeen).toEqual(versions);
  await seen("zebra");
  await expect.poll(() => watch).toBeDefined();
  watch.write(`${JSON.stringify({ type: "MODIFIED", object: odd("ant") })}\n`);
  await seen("zebra", "ant");
  current = odd("moth");
  watch.end();
  await seen("zebra", "ant", "moth");
});

test("a watcher waits longer each time that the API server fails", async () => {
  const { relay } = await withOddGroup((_, outgoing) => outgoing.writeHead(500).end("broken"));
  await expect.poll(() => relay.calls(/odds/).length).toBeGreaterThan(5);
  const times = relay.calls(/odds/).map(({ atMs }) => atMs);
  expect(times[5] - times[4]).toBeGreaterThan(1500);
});

const labelled = (widgets, name, value, labels) =>
  stack.kube.api.apply({ ...widgets.ref(name), metadata: { ...widgets.ref(name).metadata, labels }, spec: { value } });

test("after a rollback with the watcher last, it adopts the old source, and no run sees that source's past", async () => {
  const { api } = stack.kube;
  const relay = await startApiRelay(stack.kube);
  const widgets = await widgetsOn(stack, { settings: { labels: "old" } });
  const newer = widgets.configure({ controllers: [widgets.controller({ labels: "new" })] }, "newer.yaml");
  const put = (name, value) => labelled(widgets, name, value, { old: "yes", new: "yes" });
  const [first] = await widgets.start("run");
  for (const name of ["edited", "deleted"]) await put(name, 1);
  await widgets.converged(["edited", "deleted"], 1);
  await first.stop();

  const watcher = widgets.launch("watcher", { config: newer, env: relay.env });
  for (const value of [2, 3]) await put("edited", value);
  for (const ref of [widgets.ref("deleted"), widgets.childRef("deleted")]) await api.delete(ref);
  await api.patch(widgets.childRef("edited"), { data: { value: "3" } });
  await watcher.ready();

  const runs = widgets.seen("run").length;
  const replay = relay.hold(/watch=true.*labelSelector=old/, "response");
  const worker = widgets.launch("reconciler");
  await Promise.all([widgets.start("writer"), replay.arrived]);
  await expectProblem(worker, /waiting for a watcher to bring widgets.* with old up to date/);
  expect(await watcher.problems()).toEqual([]);
  replay.release();
  await expect.poll(() => widgets.seen("gone", "deleted")).not.toEqual([]);
  await put("edited", 4);
  await widgets.converged(["edited"], 4);
  expect(
    widgets
      .seen("run")
      .slice(runs)
      .filter(({ value }) => value < 3),
  ).toEqual([]);
  expect(await widgets.children()).toHaveLength(1);
});

test("a deletion that waits for its lookup holds up no other event, and no marker passes it", async () => {
  const relay = await startApiRelay(stack.kube);
  const widgets = await widgetsOn(stack, { settings: { labels: "in" }, env: relay.env });
  const types = async (name) =>
    (await widgets.recorded.events(name)).map(({ type, unselected }) => (unselected ? "unselected" : type));
  for (const name of ["slow", "deleted", "other"]) await labelled(widgets, name, 1, { in: "yes" });
  const [watcher] = await widgets.start("watcher");
  const lookup = relay.hold(/fieldSelector=metadata.name%3Dslow/, "request");
  await labelled(widgets, "slow", 1, {});
  await lookup.arrived;
  await labelled(widgets, "slow", 2, { in: "yes" });
  await stack.kube.api.delete(widgets.ref("deleted"));
  await labelled(widgets, "other", 2, { in: "yes" });
  await expect
    .poll(() => Promise.all(["slow", "deleted", "other"].map(types)))
    .toEqual([["create"], ["create", "delete"], ["create", "update"]]);

  // A marker that had passed the deletion would make the next watcher miss it.
  await watcher.stop();
  await widgets.start("watcher");
  await expect.poll(() => types("slow")).toEqual(["create", "unselected", "create"]);
});
