import { cpSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { Bus } from "../../libs/bus/bus.js";
import { BusFullError } from "../../libs/bus/errors.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { provision } from "../../libs/bus/provision.js";
import { HEARTBEAT_MS, LEASE_MS } from "../../libs/protocol/state.js";
import { STREAMS } from "../../libs/protocol/subjects.js";
import { startNats, startNatsCluster } from "../../libs/tooling/stack/index.js";
import { idle } from "../support/idle.js";
import { useStack } from "../support/installation.js";
import { expectProblem } from "../support/readiness.js";
import { expectTimerToFire } from "../support/timers.js";
import { WIDGET_CRD, atRest, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });
const ALL = ["watcher", "reconciler", "writer"];
/** By default just long enough for every lease to run out. */
const OUTAGE_MS = Number(process.env.RECKON_TEST_OUTAGE_SECONDS ?? 0) * 1000 || LEASE_MS + HEARTBEAT_MS;

async function onOwnBus({ nats: options = {}, ...config } = {}) {
  const nats = await startNats(options);
  onTestFinished(() => nats.stop());
  return { nats, widgets: await widgetsOn(stack, { env: { NATS_URL: nats.url }, ...config }) };
}

test(
  "services wait for a bus that is not there yet, and outlast a long outage",
  { timeout: OUTAGE_MS + 180_000 },
  async () => {
    const { nats, widgets } = await onOwnBus();
    await nats.kill();
    const services = ALL.map((command) => widgets.launch(command));
    await Promise.all(services.map((service) => expectProblem(service, /Waiting for the bus. Cannot connect to NATS/)));
    await nats.start();
    await widgets.settle(["same", "edited", "deleted"], 1);
    await widgets.put("timer", { child: "nothing", requeue: "2s" });
    await expect.poll(() => widgets.seen("run", "timer")).not.toEqual([]);
    await atRest(widgets);

    await nats.kill();
    await widgets.put("edited", { value: 2 });
    await stack.kube.api.delete(widgets.ref("deleted"));
    // The length of the outage is the fault itself.
    await sleep(OUTAGE_MS);
    for (const service of services)
      expect(await service.problems()).toContainEqual(expect.stringMatching(/Waiting for the bus/));
    const [same, backAtMs] = [widgets.seen("run", "same").length, Date.now()];
    await nats.start();

    await widgets.converged(["edited"], 2);
    await expect.poll(() => widgets.seen("gone", "deleted")).not.toEqual([]);
    await expectTimerToFire(widgets, "timer", backAtMs);
    await Promise.all(services.map((service) => service.ready()));
    expect(widgets.seen("run", "same")).toHaveLength(same);
  },
);

test.each(["an empty", "an older", "a partly older"])(
  "a bus that comes back with %s store is noticed, and is a first start",
  async (which) => {
    const { nats, widgets } = await onOwnBus();
    const backup = `${widgets.dir}/backup`;
    await widgets.start(...ALL);
    await widgets.settle(["same", "edited"], 1);
    await nats.shutDown();
    cpSync(nats.storeDir, backup, { recursive: true });
    await nats.start();
    await widgets.settle(["edited"], 2);
    await widgets.put("parent", { child: "generated" });
    await expect.poll(widgets.children).toHaveLength(3);
    await atRest(widgets);
    const before = widgets.seen("run", "same").length;
    const { generation } = await widgets.recorded.installation();

    await nats.kill();
    const part = which === "a partly older" ? `/jetstream/$G/streams/${widgets.name}_EVENTS` : "";
    rmSync(nats.storeDir + part, { recursive: true });
    if (which !== "an empty") cpSync(backup + part, nats.storeDir + part, { recursive: true });
    await widgets.put("meanwhile", { value: 3 });
    await nats.start();

    await expect
      .poll(async () => (await widgets.recorded.installation())?.generation ?? generation)
      .not.toBe(generation);
    await widgets.converged(["meanwhile"], 3);
    await expect.poll(() => widgets.seen("run", "same").length).toBeGreaterThan(before);
    await widgets.settle(["edited"], 4);
    await idle(widgets);
    expect(await widgets.children()).toHaveLength(4);
    const values = widgets.seen("run", "edited").map(({ value }) => value);
    expect(values).toEqual(values.toSorted());
    for (const { output } of widgets.services()) expect(output).toContain("The bus has lost data");
  },
);

test("a log that is full of living objects says so, loses none, and goes on once it has room", async () => {
  const { widgets } = await onOwnBus({ bus: { maxBytes: "1Mi" } });
  const [reckon] = await widgets.start("run");
  const names = widgets.spread.slice(0, 12);
  for (const name of names) await widgets.put(name, { value: 1, payload: "x".repeat(60_000) });
  await expectProblem(reckon, /EVENTS is full.*bus\.maxBytes/);

  const config = widgets.configure({ controllers: [widgets.controller()], bus: { maxBytes: "16Mi" } }, "larger.yaml");
  widgets.launch("writer", { config });
  await widgets.converged(names, 1);
  await widgets.settle(names, 2);
  await reckon.ready();
});

test("a log that several publishers fill to the brim keeps its oldest message", async () => {
  const { widgets } = await onOwnBus();
  const publishers = [await widgets.bus(), await widgets.bus(), await widgets.bus()];
  await provision(publishers[0], { replicas: 1, maxBytes: 1 << 20 });
  const fill = async (stream, bytes) => {
    // Bounded, since a stream that evicts never refuses.
    for (let count = 0; count < 500; count++) await stream.publish(`long${"g".repeat(200)}`, "x".repeat(bytes));
  };
  for (const role of ["events", "decisions", "results"]) {
    await publishers[0][role].publish("oldest", "quiet");
    for (const bytes of [50_000, 1000, 100, 1])
      await Promise.all(publishers.map((bus) => expect(fill(bus[role], bytes)).rejects.toThrow(BusFullError)));
    const { firstSeq, bytes } = await publishers[0][role].info();
    expect(firstSeq).toBe(1);
    expect(bytes).toBeGreaterThan(0.89 * (1 << 20));
  }
});

test("purging in steps among removed messages keeps the later ones, and the count of bytes", async () => {
  const { widgets } = await onOwnBus();
  const bus = await widgets.bus();
  await provision(bus, { replicas: 1, maxBytes: 1 << 20 });
  const { decisions } = bus;
  const publish = () => decisions.publish("same", "x".repeat(1000));
  await publish();
  const { bytes: each } = await decisions.info();
  for (let count = 1; count < 300; count++) await publish();
  for (let seq = 3; seq <= 300; seq += 3) await decisions.remove(seq);
  for (let throughSeq = 7; throughSeq < 300; throughSeq += 7) {
    await decisions.purge({ throughSeq });
    const messages = 300 - throughSeq - (100 - Math.floor(throughSeq / 3));
    expect(await decisions.info()).toMatchObject({ messages, bytes: messages * each });
    expect(await decisions.get(throughSeq % 3 === 2 ? throughSeq + 2 : throughSeq + 1)).toBeDefined();
  }
});

test("a server whose storage is full is waited for", async () => {
  const { nats, widgets } = await onOwnBus({
    nats: { jetstreamConfig: "max_file_store: 10MB" },
    bus: { maxBytes: "3Mi" },
  });
  const [reckon] = await widgets.start("run");
  await widgets.settle(["a"], 1);
  const { connection } = await widgets.bus();
  await connection.api("STREAM.CREATE.other", { name: "other", subjects: ["other"], storage: "file" });
  const fill = async (bytes) => {
    for (;;) await connection.request("Filling", "other", Buffer.alloc(bytes));
  };
  await expect(fill(500_000)).rejects.toThrow(/insufficient resources/);
  await widgets.put("a", { value: 2 });
  // The next heartbeat is refused too, which ends the connection while the event may still be waiting for room.
  await expectProblem(reckon, /^watcher: Waiting for the bus.*insufficient resources/);

  await connection.api("STREAM.DELETE.other");
  await widgets.converged(["a"], 2);
  await reckon.ready();
  expect(nats.process.running).toBe(true);
});

test("garbage and future messages on every subject of every stream are set aside and counted", async () => {
  const { widgets } = await onOwnBus();
  const [reckon] = await widgets.start("run");
  await widgets.settle(["a", "b"], 1);
  await widgets.put("timer", { child: "nothing", requeue: "1h" });
  await expect.poll(() => reckon.metric("reckon_timers")).toBe(1);
  await atRest(widgets);

  const bus = await widgets.bus();
  const junk = ["\u0000not json", "null", JSON.stringify({ v: 99 }), JSON.stringify({ v: 1 }), "RK\u0001\u00041,2"];
  // STATE comes last: spoiling it makes the services start again, and they read only the latest of each subject.
  for (const [round, role] of STREAMS.entries()) {
    const stream = bus[role];
    const subjects = new Set(["unknown.subject"]);
    for await (const batch of stream.scan({ headersOnly: true }))
      for (const { subject } of batch) subjects.add(subject);
    for (const subject of subjects)
      for (const data of junk) await bus.connection.request("Planting", stream.prefix + subject, data);
    await expect.poll(() => reckon.metric("reckon_unreadable_messages_total", { stream: role })).toBeGreaterThan(0);
    await widgets.settle(["a"], 2 + round);
  }

  await reckon.stop();
  expect(reckon.output).toContain("it has format 99 and this release reads format 1");
  await widgets.start("run");
  await stack.kube.api.delete(widgets.childRef("b"));
  await widgets.converged(["b"], 1);
});

test("a deletion that only a list can find is published although garbage lies on the object's subject", async () => {
  const widgets = await widgetsOn(stack);
  const [first] = await widgets.start("watcher");
  await widgets.put("a", {});
  await expect.poll(() => widgets.recorded.events("a")).toHaveLength(1);
  await first.stop();
  await stack.kube.api.delete(widgets.ref("a"));
  const { connection, events } = await widgets.bus();
  const { subject, seq } = await events.last("*.*.*.a");
  await connection.request("Planting", events.prefix + subject, "junk");

  await widgets.start("watcher");
  await expect.poll(() => widgets.recorded.events("a")).toMatchObject([{ seq }, { type: "delete", prev: seq }]);
});

test("a three-node NATS cluster loses the leader of its streams", async () => {
  const cluster = await startNatsCluster(3);
  onTestFinished(() => cluster.stop());
  const widgets = await widgetsOn(stack, { env: { NATS_URL: cluster.url }, bus: { replicas: 3, maxBytes: "64Mi" } });
  const [reckon] = await widgets.start("run");
  await widgets.settle(widgets.spread, 1);
  await widgets.put("long", { child: "nothing", requeue: "1h" });
  await widgets.put("short", { child: "nothing", requeue: "2s" });
  await expect.poll(() => reckon.metric("reckon_timers")).toBe(2);
  await atRest(widgets);
  const before = { timer: await widgets.timer("long"), installation: await widgets.recorded.installation() };
  expect(before.timer).toBeDefined();

  const { connection, state } = await widgets.bus();
  const { config, cluster: group } = await connection.api(`STREAM.INFO.${state.name}`);
  expect(config.num_replicas).toBe(3);
  await cluster.nodes.find(({ name }) => name === group.leader).kill();
  const killedAtMs = Date.now();
  await widgets.settle(widgets.spread, 2);

  await expectTimerToFire(widgets, "short", killedAtMs);
  await expect.poll(() => reckon.metric("reckon_timers")).toBe(2);
  await expect
    .poll(async () => ({ timer: await widgets.timer("long"), installation: await widgets.recorded.installation() }))
    .toEqual(before);
  expect(widgets.seen("run", "long")).toHaveLength(1);

  // The cluster still puts a third of all new consumers on the dead node.
  const { events } = await widgets.bus();
  const firstBatch = async () => {
    for await (const batch of events.scan()) return batch[0].seq;
  };
  expect(await Promise.all(Array.from({ length: 20 }, firstBatch))).toEqual(Array(20).fill(1));
});

test("many scans and reads at once, on a thread that is often blocked, do not cost the connection", async () => {
  const nats = await startNats();
  onTestFinished(() => nats.stop());
  const options = { installation: "bulk", keyring: new Keyring(), clientName: "test" };
  const bus = await Bus.open({ ...options, address: { url: nats.url } });
  onTestFinished(() => bus.close());
  await provision(bus, { replicas: 1, maxBytes: 1 << 26 });
  const { events, connection } = bus;
  for (let at = 0; at < 5; at++) await connection.request("Planting", events.prefix + at, Buffer.alloc(900_000));

  let blocks = 0;
  const block = () => blocks++ < 3 && Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
  const count = async () => {
    let messages = 0;
    for await (const batch of events.scan()) messages += (block(), batch.length);
    return messages;
  };
  const reading = Promise.all(Array.from({ length: 100 }, async () => (await events.get(1)).data.length));
  const scanning = Promise.all(Array.from({ length: 40 }, count));
  expect(await Promise.all([scanning, reading])).toEqual([Array(40).fill(5), Array(100).fill(900_000)]);
});
