import { describe, expect, onTestFinished, test } from "vitest";
import { parseSummary } from "../../libs/protocol/event.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { HEARTBEAT_MS, LEASE_MS } from "../../libs/protocol/state.js";
import { startProxy } from "../../libs/tooling/stack/index.js";
import { WRITES, startApiRelay } from "../support/api-relay.js";
import { idle } from "../support/idle.js";
import { useStack } from "../support/installation.js";
import { expectTimerToFire } from "../support/timers.js";
import { WIDGET_CRD, atRest, expectShares, sharedBetween, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });

/** Resumes a frozen service once it is evicted, and waits until it has joined as a new member. */
async function thaw({ recorded }, service) {
  await expect.poll(async () => (await recorded.members()).map(({ pid }) => pid)).not.toContain(service.pid);
  const thawedAtMs = Date.now();
  service.signal("SIGCONT");
  const isBack = ({ pid, joinedAtMs }) => pid === service.pid && joinedAtMs >= thawedAtMs;
  await expect.poll(async () => (await recorded.members()).some(isBack)).toBe(true);
  await service.ready();
}

describe("frozen past its lease, then resumed", () => {
  test("a watcher puts no old state after a newer one", async () => {
    const widgets = await widgetsOn(stack);
    const watchers = (await widgets.start("watcher", "watcher", "writer", "reconciler")).slice(0, 2);
    await widgets.settle(["edited", "deleted"], 1);
    const [frozen] = await sharedBetween(widgets, watchers);
    frozen.signal("SIGSTOP");
    await widgets.settle(["edited", "deleted", "short-lived"], 2);
    await widgets.settle(["edited"], 3);
    for (const name of ["deleted", "short-lived"]) await stack.kube.api.delete(widgets.ref(name));
    await expect.poll(() => new Set(widgets.seen("gone").map(({ name }) => name)).size).toBe(2);

    await thaw(widgets, frozen);
    await widgets.settle(["edited"], 4);
    await atRest(widgets);
    const values = widgets.seen("run", "edited").map(({ value }) => value);
    expect(values).toEqual(values.toSorted());
    const bus = await widgets.bus();
    const lastType = {};
    for await (const batch of bus.events.scan({ from: "last-per-subject" }))
      for (const { subject, summary } of batch)
        if (subject.startsWith("widgets")) lastType[subject.split(".").at(-1)] = parseSummary(summary).type;
    expect(lastType).toEqual({ marker: "marker", edited: "update", deleted: "delete", "short-lived": "delete" });
  });

  test("a worker commits nothing beside its successor's", async () => {
    const widgets = await widgetsOn(stack);
    const [, , frozen] = await widgets.start("watcher", "writer", "reconciler");
    await widgets.put("a", { child: "generated", gate: `${widgets.dir}/open` });
    await expect.poll(() => widgets.seen("run", "a")).not.toEqual([]);
    frozen.signal("SIGSTOP");
    widgets.file("open", "");
    const [successor] = await widgets.start("reconciler");
    await expect.poll(widgets.children).toHaveLength(1);

    await thaw(widgets, frozen);
    await expectShares(widgets, [frozen, successor], [16, 16]);
    await atRest(widgets);
    expect(await widgets.children()).toHaveLength(1);
  });

  test("a writer does not repeat a create whose child has been replaced since", async () => {
    const widgets = await widgetsOn(stack);
    const relay = await startApiRelay(stack.kube);
    await widgets.start("watcher", "reconciler");
    const frozen = widgets.launch("writer", { env: relay.env });
    const write = relay.hold(/^POST .*configmaps/, "response");
    await widgets.put("a", { child: "generated", value: 1 });
    await write.arrived;
    frozen.signal("SIGSTOP");
    write.release();
    await widgets.start("writer");
    await expect.poll(() => widgets.get("a")).toMatchObject({ status: { conditions: [{ message: "1" }] } });
    await stack.kube.api.delete((await widgets.children())[0]);
    await expect.poll(widgets.children).toHaveLength(1);

    await thaw(widgets, frozen);
    await atRest(widgets);
    expect(await widgets.children()).toHaveLength(1);
    expect(relay.calls(WRITES)).toHaveLength(1);
  });
});

test("a decision that reaches the bus after its worker lost the partition is refused by the writer", async () => {
  const proxy = await startProxy(stack.nats.port);
  onTestFinished(() => proxy.stop());
  const widgets = await widgetsOn(stack);
  await widgets.start("watcher", "writer");
  const cutOff = widgets.launch("reconciler", { env: { NATS_URL: `nats://127.0.0.1:${proxy.port}` } });
  // Before its first decision a worker asks how full the stream is, which it could not do once it is cut off.
  await widgets.put("first", { child: "nothing" });
  const { decisions } = await widgets.bus();
  await expect.poll(() => decisions.last(">").catch(() => undefined)).toBeDefined();
  await widgets.put("a", { child: "generated", gate: `${widgets.dir}/open` });
  await expect.poll(() => widgets.seen("run", "a")).not.toEqual([]);
  await widgets.put("b", { gate: `${widgets.dir}/never` });
  await expect.poll(() => widgets.seen("run", "b")).not.toEqual([]);
  proxy.pause();
  widgets.file("open", "");
  await widgets.start("reconciler");
  await expect.poll(widgets.children).toHaveLength(1);
  await expect.poll(() => widgets.seen("abort", "b")).toMatchObject([{ pid: cutOff.pid }]);

  proxy.resume();
  // An answer to the closed connection would reset it, and with it what it still holds.
  proxy.pause({ direction: "toClient" });
  const fenced = { status: "fenced", message: "The worker has lost this key's partition." };
  await expect.poll(() => widgets.recorded.results("a")).toContainEqual(expect.objectContaining(fenced));
  expect(await widgets.children()).toHaveLength(1);
});

test("a writer killed between a write and its acknowledgement causes no second child", async () => {
  const widgets = await widgetsOn(stack);
  const relay = await startApiRelay(stack.kube);
  const [, reconciler] = await widgets.start("watcher", "reconciler");
  const doomed = widgets.launch("writer", { env: relay.env });
  const write = relay.hold(/^POST .*configmaps/, "response");
  await widgets.put("a", { child: "generated", value: 1 });
  await write.arrived;
  await doomed.kill();
  await widgets.start("writer");
  await expect.poll(() => widgets.get("a")).toMatchObject({ status: { conditions: [{ message: "1" }] } });
  await atRest(widgets);
  expect(await widgets.children()).toHaveLength(1);
  expect(await reconciler.metric("controller_runtime_reconcile_errors_total")).toBe(0);
});

test("a successor waits for its predecessor's write, and reads it before the log shows it", async () => {
  const widgets = await widgetsOn(stack);
  const relay = await startApiRelay(stack.kube);
  for (const service of ["watcher", "writer"]) widgets.launch(service, { env: relay.env });
  const [doomed] = await widgets.start("reconciler");
  const write = relay.hold(/^POST .*configmaps/, "request");
  const partition = (name) => partitionOf(`${widgets.namespace}/${name}`);
  const neighbour = widgets.spread.find((name) => partition(name) === partition("a"));
  await widgets.put(neighbour, { child: "nothing", requeue: "100ms" });
  await widgets.put("a", { child: "generated", value: 1 });
  await write.arrived;
  relay.stall(/configmaps.*watch=/);
  await doomed.kill();
  const [successor] = await widgets.start("reconciler");
  const runsOf = (name) => widgets.seen("run", name).filter(({ pid }) => pid === successor.pid);
  // It is at work in the key's partition.
  await expect.poll(() => runsOf(neighbour).length).toBeGreaterThan(1);
  expect(runsOf("a")).toEqual([]);

  write.release();
  await expect.poll(() => runsOf("a")[0]).toMatchObject({ children: 1 });
  await expect.poll(() => widgets.get("a")).toMatchObject({ status: { conditions: [{ message: "1" }] } });
  expect(await widgets.children()).toHaveLength(1);
});

test("a run and a write that outlast every lease and acknowledgement deadline happen once", async () => {
  const relay = await startApiRelay(stack.kube);
  const widgets = await widgetsOn(stack, { env: relay.env });
  await widgets.start("run", "writer");
  const write = relay.hold(/^POST .*configmaps/, "request");
  await widgets.put("slow-write", { child: "generated" });
  await widgets.put("slow-run", { value: 1, gate: `${widgets.dir}/open` });
  await write.arrived;
  await expect.poll(() => widgets.seen("run", "slow-run")).not.toEqual([]);
  const memberIds = async () => (await widgets.recorded.members()).map(({ id }) => id);
  const members = await memberIds();
  // A lease and an acknowledgement have the same deadline. This timer passes it, and shows that other keys go on.
  await widgets.put("clock", { child: "nothing", requeue: `${LEASE_MS + HEARTBEAT_MS}ms` });
  await expectTimerToFire(widgets, "clock", Date.now());
  const { connection, decisions } = await widgets.bus();
  const { consumers } = await connection.api(`CONSUMER.LIST.${decisions.name}`);
  expect(consumers.filter(({ name }) => name.startsWith("writers_"))).toMatchObject([
    { config: { ack_wait: LEASE_MS * 1e6 }, delivered: { consumer_seq: 1 }, num_ack_pending: 1, num_redelivered: 0 },
  ]);
  expect(await memberIds()).toEqual(members);
  expect([widgets.seen("run", "slow-run").length, widgets.seen("run", "slow-write").length]).toEqual([1, 1]);

  widgets.file("open", "");
  write.release();
  await expect.poll(widgets.children).toHaveLength(2);
  expect(relay.calls(/^POST/)).toHaveLength(1);
});

describe("a write that is overtaken on its way", () => {
  async function withHeldWrite(spec) {
    const relay = await startApiRelay(stack.kube);
    const widgets = await widgetsOn(stack, { env: relay.env });
    const [reckon] = await widgets.start("run");
    const write = relay.hold(/^PATCH .*widgets\/a\/status/, "request");
    await widgets.put("a", spec);
    await write.arrived;
    const release = async () => {
      write.release();
      await expect.poll(() => widgets.recorded.results("a")).not.toEqual([]);
      await idle(widgets);
      expect(await reckon.metric("controller_runtime_reconcile_errors_total")).toBe(0);
    };
    return { widgets, release };
  }

  test("by a deletion does not bring the object back", async () => {
    const { widgets, release } = await withHeldWrite({ value: 1 });
    await stack.kube.api.delete(widgets.ref("a"));
    await release();
    expect(await widgets.get("a")).toBeUndefined();
  });

  test.each([true, false])("by a new object of the same name leaves that alone (guard: %s)", async (guard) => {
    const { widgets, release } = await withHeldWrite({ child: "none", value: 1, guard });
    await stack.kube.api.delete(widgets.ref("a"));
    await widgets.put("a", { child: "nothing", requeue: "1h" });
    await release();
    expect((await widgets.get("a")).status).toBeUndefined();
  });

  test("by a foreign condition and finalizer keeps both", async () => {
    const { widgets, release } = await withHeldWrite({ value: 1 });
    const theirs = { type: "Theirs", status: "False" };
    await stack.kube.api.patch(widgets.ref("a"), { status: { conditions: [theirs] } }, { subresource: "status" });
    await stack.kube.api.patch(widgets.ref("a"), { metadata: { finalizers: ["example.com/theirs"] } });
    await release();
    await expect
      .poll(() => widgets.get("a"))
      .toMatchObject({
        metadata: { finalizers: ["example.com/theirs"] },
        status: { conditions: [theirs, { type: "Ready" }] },
      });
  });

  test("by a foreign finalizer, as its own is added and removed, keeps that one", async () => {
    const { api } = stack.kube;
    const relay = await startApiRelay(stack.kube);
    const widgets = await widgetsOn(stack, { env: relay.env });
    widgets.file(
      "guarded.mjs",
      `import { defineController, kinds } from "kube-reckon";
      export default defineController({
        name: "guarded",
        for: { kind: kinds.ConfigMap, namespace: "${widgets.namespace}" },
        finalizer: { name: "example.com/ours", cleanup() {} },
        reconcile() {},
      });`,
    );
    widgets.configure({ controllers: [{ use: "./guarded.mjs" }] });
    await widgets.start("run");
    const object = widgets.childRef("a");
    const finalizers = async () => (await api.get(object)).metadata.finalizers.map((name) => name.split("/")[1]);
    const overtake = async (begin, names) => {
      const write = relay.hold(/^PATCH/, "request");
      await begin();
      await write.arrived;
      await api.patch(object, { metadata: { finalizers: names.map((name) => `example.com/${name}`) } });
      write.release();
    };
    await overtake(() => api.create(object), ["first", "second"]);
    await expect.poll(finalizers).toEqual(["first", "second", "ours"]);
    await overtake(() => api.delete(object), ["second", "ours"]);
    await expect.poll(finalizers).toEqual(["second"]);
  });
});
