import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { retentionSchema } from "../../libs/protocol/retention.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { startApiRelay } from "../support/api-relay.js";
import { useStack } from "../support/installation.js";
import { WIDGET_CRD, atRest, expectShares, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });
const incompressible = (characters) => randomBytes(characters).toString("base64").slice(0, characters);

test("objects and writes as large as the API server allows pass through a default nats-server", async () => {
  const widgets = await widgetsOn(stack);
  const [first] = await widgets.start("run");
  // etcd takes 1.5 MiB, and a ConfigMap 1 MiB. Neither fits in a NATS message even when compressed with its sibling.
  const [payload, ballast] = [incompressible(1_048_000), incompressible(500_000)];
  await widgets.put("big", { value: 1, payload, ballast });
  await widgets.converged(["big"], 1);
  expect((await widgets.children())[0].data.payload === payload).toBe(true);
  expect(await (await widgets.bus()).events.last(subjects.allChunks)).toBeDefined();

  await first.stop();
  await widgets.start("run");
  await stack.kube.api.delete(widgets.childRef("big"));
  await widgets.converged(["big"], 1);
  await widgets.put("too-big", { payload: incompressible(1_100_000) });
  await expect
    .poll(async () => (await widgets.timer("too-big"))?.error)
    .toMatch(/^Could not patch configmaps.*Too long/);
  await widgets.settle(["small"], 1);
});

test("names with dots, colons, wildcards and other alphabets stay apart", async () => {
  const widgets = await widgetsOn(stack);
  widgets.file(
    "names.mjs",
    `import { defineController, kinds, requeueAfter } from "kube-reckon";
    export default defineController({
      name: "names",
      for: { kind: kinds.Role, namespace: "${widgets.namespace}" },
      reconcile(role, ctx) {
        ctx.patch(role, { metadata: { annotations: { seen: role.metadata.name } } });
        ctx.event(role, { type: "Normal", reason: "Seen", message: role.metadata.name });
        return requeueAfter("1h");
      },
      gone() {},
    });`,
  );
  widgets.configure({ controllers: [{ use: "./names.mjs" }] });
  const { api } = stack.kube;
  const names = [
    "a.b",
    "a:b",
    "a~2eb",
    "*",
    ">",
    "a.*.>",
    "a b",
    "a?b#c",
    "größe",
    "名前",
    "🙂",
    "marker",
    "x".repeat(1500),
  ];
  const role = (name) => ({
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: "Role",
    metadata: { name, namespace: widgets.namespace },
  });
  const seen = async () =>
    Promise.all(names.map(async (name) => (await api.get(role(name))).metadata.annotations?.seen));
  const [first] = await widgets.start("run");
  for (const name of names) await api.create(role(name));
  await expect.poll(seen).toEqual(names);
  await expect.poll(() => api.list("v1", "Event", widgets.namespace)).toHaveLength(names.length);

  await first.stop();
  await api.delete(role("*"));
  const [second] = await widgets.start("run");
  const firstGone = async () => (await widgets.recorded.runs()).find(({ phase }) => phase === "gone");
  await expect.poll(firstGone).toMatchObject({ key: `${widgets.namespace}/*` });
  await expect.poll(() => second.metric("reckon_timers")).toBe(names.length - 1);
});

test("one hot object fills the log several times over, beside a takeover, and no quiet object is lost", async () => {
  const maxBytes = 2 * 1024 * 1024;
  const widgets = await widgetsOn(stack, { bus: { maxBytes } });
  const [first] = await widgets.start("run");
  await widgets.settle(widgets.spread, 1);
  const [doomed] = await widgets.start("reconciler");
  await expectShares(widgets, [first, doomed], [16, 16]);
  const payload = "x".repeat(20_000);
  for (let value = 1; value <= 200; value++) {
    await widgets.put("hot", { value, payload });
    if (value === 100) await doomed.kill();
  }
  await widgets.settle(["quiet"], 1);
  await widgets.converged(["hot"], 200);

  const bus = await widgets.bus();
  for (const stream of [bus.events, bus.decisions, bus.results])
    expect((await stream.info()).bytes).toBeLessThanOrEqual(maxBytes);
  // New settings rerun everything from the log alone, since the watch resumes.
  await first.stop();
  widgets.configure({ bus: { maxBytes }, controllers: [widgets.controller({ suffix: "-again" })] });
  const lists = await widgets.recorded.lastLists();
  await widgets.start("run");
  await widgets.converged(widgets.spread, "1-again");
  // A worker runs on the log as it finds it, so only a new edit shows that the watcher is under way.
  await widgets.put("quiet", { value: 2 });
  await widgets.converged(["quiet"], "2-again");
  expect(await widgets.recorded.lastLists()).toEqual(lists);
});

test("once the window has passed, only the living objects' last events are left", async () => {
  const widgets = await widgetsOn(stack, { historyWindow: "1s" });
  await widgets.start("run");
  for (let value = 1; value <= 5; value++) await widgets.settle(["kept", "deleted"], value);
  await widgets.put("big", { child: "none", payload: incompressible(1_500_000) });
  await expect.poll(async () => (await widgets.get("big")).status).toEqual({ value: 0 });
  for (const ref of [widgets.ref("deleted"), widgets.ref("big")]) await stack.kube.api.delete(ref);
  await stack.kube.api.delete(widgets.childRef("deleted"));
  await expect.poll(() => widgets.seen("gone", "big")).not.toEqual([]);
  await atRest(widgets);

  const bus = await widgets.bus();
  const left = async () => {
    const names = [];
    for await (const batch of bus.events.scan({ headersOnly: true }))
      names.push(...batch.map(({ subject }) => subject.split(".").at(-1)));
    const counts = await Promise.all(
      [bus.decisions, bus.results].map(async (stream) => (await stream.info()).messages),
    );
    return [names.filter((name) => name !== "marker"), ...counts];
  };
  await expect.poll(left, { interval: 200 }).toEqual([["kept", "kept"], 0, 0]);
  expect((await bus.state.read(subjects.retention, retentionSchema)).value.floor).toBeDefined();
  await widgets.settle(["kept"], 6);
});

test("a decision that gets no answer keeps no other controller's records in the log, and lands afterwards", async () => {
  let reachable = false;
  const relay = await startApiRelay(
    stack.kube,
    ({ method, url }, outgoing) => !reachable && method === "PATCH" && url.includes("/default/") && outgoing.destroy(),
  );
  const widgets = await widgetsOn(stack, { env: relay.env });
  const stuck = { ...widgets.controller({ namespace: "default" }), name: "stuck" };
  widgets.configure({ historyWindow: "1s", controllers: [widgets.controller(), stuck] });
  const [reckon] = await widgets.start("run");
  const bus = await widgets.bus();
  const metadata = { name: "unanswered", namespace: "default" };
  await stack.kube.api.apply({ ...widgets.ref(), metadata, spec: { value: 1 } });
  const { seq } = await waitFor("the decision", () => bus.decisions.last("stuck.*.write"));

  for (let value = 1; value <= 3; value++) await widgets.settle(["a"], value);
  await widgets.put("big", { child: "none", payload: incompressible(1_500_000) });
  await expect.poll(async () => (await widgets.get("big")).status).toEqual({ value: 0 });
  const owners = async () => {
    const found = new Set();
    for (const stream of [bus.decisions, bus.results])
      for await (const batch of stream.scan({ headersOnly: true }))
        for (const { subject } of batch) found.add(subject.split(".")[0]);
    return [...found];
  };
  await expect.poll(owners, { interval: 200 }).toEqual(["stuck"]);
  expect(await bus.decisions.get(seq)).toBeDefined();

  reachable = true;
  const child = () => stack.kube.api.get({ ...widgets.childRef(), metadata });
  await expect.poll(child).toMatchObject({ data: { value: "1" } });
  await expect.poll(async () => (await bus.decisions.info()).bytes, { interval: 200 }).toBe(0);
  expect(await reckon.metric("reckon_bus_joins_total")).toBe(3);
});
