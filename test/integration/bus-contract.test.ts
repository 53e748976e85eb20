// What Reckon relies on in a bus. The simulator's findings count only as far as its bus passes the same tests as NATS.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { Bus } from "../../libs/bus/bus.js";
import { BusError, BusFullError, LostDataError, WrongSequenceError } from "../../libs/bus/errors.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { MemoryBus } from "../../libs/bus/memory/memory-bus.js";
import { natsEndpoint } from "../../libs/bus/nats.js";
import { provision, requireInstallation } from "../../libs/bus/provision.js";
import { SharedConsumer } from "../../libs/bus/shared-consumer.js";
import { storeOnce } from "../../libs/bus/store-once.js";
import { systemClock } from "../../libs/platform/clock.js";
import { systemPlatform } from "../../libs/platform/platform.js";
import { faultlessNetwork } from "../../libs/platform/wire.js";
import { LEASE_MS } from "../../libs/protocol/state.js";
import { startNats } from "../../libs/tooling/stack/index.js";
import { LossyEndpoint } from "../support/lossy-endpoint.js";

const SERVERS = {
  async "nats-server"() {
    const nats = await startNats();
    return { endpoint: natsEndpoint({ url: nats.url }), kill: nats.kill, start: nats.start, stop: nats.stop };
  },
  async memory() {
    const bus = new MemoryBus({ clock: systemClock });
    const [kill, start] = [() => bus.kill(), () => bus.start()];
    return { endpoint: bus.endpoint(faultlessNetwork(systemClock)), kill, start, stop: kill };
  },
};
const WRITE = "c.r.write";

async function all(batches) {
  const messages = [];
  for await (const batch of batches) messages.push(...batch);
  return messages;
}
const seqsOf = async (batches) => (await all(batches)).map(({ seq }) => seq);

function gather(batches) {
  const messages = [];
  void (async () => {
    for await (const batch of batches) messages.push(...batch);
  })().catch(() => undefined);
  return messages;
}

describe.each(Object.keys(SERVERS))("%s", (kind) => {
  let [server, installations] = [undefined, 0];
  const opened = [];
  beforeAll(async () => void (server = await SERVERS[kind]()));
  afterAll(async () => {
    for (const bus of opened) bus.close();
    await server.stop();
  });

  async function connect(installation = `contract-${++installations}`, endpoint = server.endpoint) {
    const bus = await Bus.connect(endpoint, systemPlatform, {
      installation,
      keyring: new Keyring(),
      clientName: "test",
    });
    opened.push(bus);
    return bus;
  }
  async function fresh(maxBytes = 16 * 1024 * 1024, endpoint = server.endpoint) {
    const bus = await connect(undefined, endpoint);
    await provision(bus, { replicas: 1, maxBytes });
    return bus;
  }
  async function lossy(maxBytes = undefined) {
    const faults = new LossyEndpoint(server.endpoint);
    return { faults, bus: await fresh(maxBytes, faults) };
  }
  const consumersOf = async ({ connection, name }) => (await connection.api(`CONSUMER.NAMES.${name}`)).consumers ?? [];
  /** Straight to the stream, since a value would be compressed. */
  const plant = (stream, subject, bytes) =>
    stream.connection.request("Planting", stream.prefix + subject, Buffer.alloc(bytes, subject));
  async function publishAll(stream, subjects) {
    for (const subject of subjects) await stream.publish(subject, subject, { summary: `of ${subject}` });
  }
  /** A writer: it keeps pulling until its connection ends. */
  async function taker(bus) {
    const [consumer, deliveries, answers] = [new SharedConsumer(bus.decisions, "c", "r"), [], { count: 0 }];
    await consumer.ensure();
    consumer.listen(
      (delivery) => deliveries.push(delivery),
      () => answers.count++,
    );
    bus.signal.addEventListener(
      "abort",
      systemClock.every(300, () => consumer.pull()),
    );
    return { consumer, deliveries, answers };
  }

  test("streams are made once, also in a race, and a publish without them gets no answer", async () => {
    const bus = await connect();
    await expect(bus.state.publish("a", 1)).rejects.toThrow("stream not found");
    await expect(storeOnce(bus.state, "a", Buffer.from("1"), {})).rejects.toThrow("nothing answered");
    await expect(requireInstallation(bus)).rejects.toThrow("has no installation");
    const rival = await connect(bus.options.installation);
    const [first, second] = await Promise.all(
      [bus, rival].map((one) => provision(one, { replicas: 1, maxBytes: 5e6 })),
    );
    expect(second).toBe(first);
    expect(await provision(bus, { replicas: 1, maxBytes: 6e6 })).toBe(first);
    expect(await bus.events.info()).toEqual({ firstSeq: 0, lastSeq: 0, messages: 0, bytes: 0, maxBytes: 6e6 });
  });

  test("a message is found by position, subject and filter, with its summary and time", async () => {
    const { events } = await fresh();
    const beforeMs = Date.now();
    await publishAll(events, ["a.1.x", "a.2.x", "b.marker", "a.1.y"]);
    const { atMs, data, ...rest } = await events.get(2);
    expect([rest, data.toString()]).toEqual([{ subject: "a.2.x", seq: 2, summary: "of a.2.x" }, '"a.2.x"']);
    expect(atMs >= beforeMs && atMs <= Date.now()).toBe(true);
    const found = await Promise.all(["a.1.x", "a.>", "*.marker", "a.*.x", "a.*", "c.>"].map((one) => events.last(one)));
    expect(found.map((one) => one?.seq)).toEqual([1, 4, 3, 2, undefined, undefined]);
    expect(await events.get(5)).toBeUndefined();
  });

  test("a compare-and-set is on the subject's last message that is still stored", async () => {
    const { events } = await fresh();
    await expect(events.publish("a", 0, { expect: 1 })).rejects.toThrow(WrongSequenceError);
    await publishAll(events, ["a", "a", "b"]);
    for (const stale of [0, 1, 3])
      await expect(events.publish("a", 0, { expect: stale })).rejects.toThrow(WrongSequenceError);
    expect(await events.publish("a", 0, { expect: 2 })).toBe(4);
    // What the removal of only its last message leaves of a subject differs between versions of NATS.
    await Promise.all([1, 1, 3, 99].map((seq) => events.remove(seq)));
    expect([await events.publish("a", 0, { expect: 4 }), await events.publish("b", 0, { expect: 0 })]).toEqual([5, 6]);
  });

  test("STATE and TIMERS keep only the last message of a subject", async () => {
    const { state, timers } = await fresh();
    for (const stream of [state, timers]) {
      await publishAll(stream, ["a", "b", "a"]);
      expect(await seqsOf(stream.scan())).toEqual([2, 3]);
      await stream.remove(3);
      expect(await stream.read("a", z.string())).toEqual({ value: undefined, seq: 0 });
    }
  });

  test("a scan starts after a position, at a time or with each subject's last message", async () => {
    const { events } = await fresh();
    await publishAll(events, ["a.1", "a.2", "b.1", "a.1"]);
    const { atMs } = await events.get(4);
    await expect.poll(() => Date.now()).toBeGreaterThan(atMs + 1);
    await publishAll(events, ["a.3"]);
    expect(await seqsOf(events.scan({ filter: "a.>", from: { afterSeq: 1 }, untilSeq: 4 }))).toEqual([2, 4]);
    expect(await seqsOf(events.scan({ from: { sinceMs: atMs + 1 } }))).toEqual([5]);
    const last = await all(events.scan({ filter: "a.>", from: "last-per-subject", headersOnly: true }));
    expect(last.map(({ seq, summary, data, pending }) => [seq, summary, data.length, pending])).toEqual([
      [2, "of a.2", 0, 2],
      [4, "of a.1", 0, 1],
      [5, "of a.3", 0, 0],
    ]);
  });

  test("a purge takes a filter or everything through a position, and positions are not used again", async () => {
    const { events } = await fresh();
    await publishAll(events, ["a.1", "b.1", "a.2", "b.2", "c.1"]);
    await events.purge({ filter: "b.>" });
    await events.purge({ throughSeq: 1 });
    expect(await seqsOf(events.scan())).toEqual([3, 5]);
    await events.purge({ throughSeq: 5 });
    expect(await events.info()).toMatchObject({ firstSeq: 6, lastSeq: 5, messages: 0, bytes: 0 });
  });

  test("a value larger than a message comes back whole, and a full log refuses and keeps its oldest", async () => {
    const { events, connection } = await fresh(4_000_000);
    const value = systemPlatform.randomBytes(1_500_000).toString("base64");
    await events.publish("big", value);
    expect((await events.read("big", z.string())).value === value).toBe(true);
    const push = async () => {
      for (;;) await connection.request("Filling", `${events.prefix}filler`, Buffer.alloc(900_000));
    };
    await expect(push()).rejects.toThrow(BusFullError);
    expect((await events.info()).firstSeq).toBe(1);
  });

  test("a connection overhears the publishes of others, even refused ones, and not its own", async () => {
    const bus = await fresh();
    const other = await connect(bus.options.installation);
    let heard = 0;
    bus.events.overhear("a.>", () => heard++, bus.signal);
    await publishAll(bus.events, ["a.1"]);
    await publishAll(other.events, ["b.1", "a.2"]);
    await other.events.publish("a.2", 0, { expect: 0 }).catch(() => undefined);
    await other.events.info();
    await bus.events.info();
    expect(heard).toBe(2);
  });

  test("a timer that is put back comes again after its delay, unless it was acknowledged or replaced", async () => {
    const { timers } = await fresh();
    await publishAll(timers, ["acknowledged", "replaced", "due"]);
    const deliveries = gather(timers.follow({ redeliverable: true }));
    await expect.poll(() => deliveries).toHaveLength(3);
    const startedAtMs = performance.now();
    timers.putBack(deliveries[0].reply, 200);
    timers.acknowledge(deliveries[0].reply);
    timers.putBack(deliveries[1].reply, 300);
    await publishAll(timers, ["replaced"]);
    timers.putBack(deliveries[2].reply, 400);
    await expect.poll(() => deliveries.at(-1).deliveries, { interval: 5 }).toBe(2);
    expect(performance.now() - startedAtMs).toBeGreaterThan(395);
    expect(deliveries.slice(3).map(({ seq, deliveries }) => [seq, deliveries])).toEqual([
      [4, 1],
      [3, 2],
    ]);
  });

  test("writers share new decisions, each goes to one of them, and an acknowledged one is done with", async () => {
    const bus = await fresh();
    await publishAll(bus.decisions, [WRITE]);
    const takers = [await taker(bus), await taker(await connect(bus.options.installation))];
    await publishAll(bus.decisions, ["c.r.record", WRITE, WRITE]);
    const taken = () => takers.flatMap(({ deliveries }) => deliveries).sort((a, b) => a.seq - b.seq);
    await expect.poll(() => taken().map(({ seq }) => seq)).toEqual([3, 4]);
    const mayAnswer = () => Promise.all([3, 4].map((seq) => takers[0].consumer.mayAnswer(seq)));
    expect(await mayAnswer()).toEqual([true, true]);
    bus.decisions.acknowledge(taken()[0].reply);
    await expect.poll(mayAnswer).toEqual([false, true]);
    bus.decisions.putBack(taken()[1].reply, 0);
    await expect
      .poll(() =>
        taken()
          .map(({ deliveries }) => deliveries)
          .sort(),
      )
      .toEqual([1, 1, 2]);
    expect(await SharedConsumer.namesOn(bus.decisions)).toEqual([takers[0].consumer.name]);
    await SharedConsumer.delete(bus.decisions, takers[0].consumer.name);
    expect(await mayAnswer()).toEqual([false, false]);
  });

  test("a decision comes again after its deadline unless it is kept, and idle consumers show signs of life", async () => {
    const bus = await fresh();
    const { consumer, deliveries, answers } = await taker(bus);
    const idle = bus.events.follow().next();
    const startedAtMs = performance.now();
    await publishAll(bus.decisions, [WRITE, WRITE]);
    await expect.poll(() => deliveries).toHaveLength(2);
    bus.signal.addEventListener(
      "abort",
      systemClock.every(300, () => consumer.keep(deliveries[0])),
    );
    await expect.poll(() => deliveries.map(({ seq }) => seq)).toEqual([1, 2, 2]);
    expect(performance.now() - startedAtMs).toBeGreaterThan(LEASE_MS - 5);
    expect(answers.count).toBeGreaterThan(3);
    expect((await idle).value).toEqual([]);
  });

  describe.concurrent("faults", () => {
    test("a publish whose request or answer is lost is stored once", async ({ expect }) => {
      const { bus, faults } = await lossy();
      const seqs = [];
      for (const fault of ["loseRequest", "loseAnswer"]) {
        for (const options of [{}, { expect: 0 }]) {
          const subject = `at${seqs.length}`;
          faults[fault](subject);
          seqs.push(await bus.events.publish(subject, fault, { ...options, timeoutMs: 100 }));
        }
      }
      expect([faults.spent, seqs, (await bus.events.info()).lastSeq]).toEqual([true, [1, 2, 3, 4], 4]);
    });

    test("a compare-and-set that timed out, or met a rival under way, loses only to a stored rival", async ({
      expect,
    }) => {
      const { bus, faults } = await lossy();
      const rival = await connect(bus.options.installation);
      faults.loseRequest("state.a");
      const ours = bus.state.publish("a", "ours", { expect: 0, timeoutMs: 500 }).catch((error) => error);
      await rival.state.publish("a", "theirs", { expect: 0 });
      expect(await ours).toBeInstanceOf(WrongSequenceError);

      for (const code of [10164, 10008, 10164]) faults.refuse("state.a", { err_code: code });
      expect([await bus.state.publish("a", "ours", { expect: 1 }), faults.spent]).toEqual([2, true]);
    });

    test("a follower goes on after a lost delivery, pull or consumer, and skips and repeats nothing", async ({
      expect,
    }) => {
      const { bus, faults } = await lossy();
      await publishAll(bus.events, ["1", "2", "3"]);
      faults.loseAnswer("CONSUMER.CREATE");
      faults.loseDelivery("events.2");
      let restarts = 0;
      const deliveries = gather(bus.events.follow({ onRestart: () => restarts++ }));
      await expect.poll(() => deliveries).toHaveLength(3);
      await expect.poll(() => consumersOf(bus.events)).toHaveLength(1);
      const [consumer] = await consumersOf(bus.events);
      await bus.connection.api(`CONSUMER.DELETE.${bus.events.name}.${consumer}`);
      await publishAll(bus.events, ["4"]);
      await expect.poll(() => deliveries.map(({ seq }) => seq)).toEqual([1, 2, 3, 4]);
      expect([restarts, faults.spent]).toEqual([2, true]);
    });

    test("a scan goes on after a lost pull or last delivery", async ({ expect }) => {
      const { bus, faults } = await lossy();
      await publishAll(bus.events, ["a", "b", "a", "c", "c"]);
      faults.loseRequest("MSG.NEXT");
      faults.loseDelivery("events.c");
      expect(await seqsOf(bus.events.scan({ from: "last-per-subject" }))).toEqual([2, 3, 5]);
      expect(faults.spent).toBe(true);
    });

    test("timers can be put back without their bodies, from a position, and again after a restart", async ({
      expect,
    }) => {
      const { bus, faults } = await lossy();
      await publishAll(bus.timers, ["before", "a"]);
      const deliveries = gather(bus.timers.follow({ redeliverable: true, headersOnly: true, from: { afterSeq: 1 } }));
      const putBackLast = async (count) => {
        await expect.poll(() => deliveries).toHaveLength(count);
        bus.timers.putBack(deliveries.at(-1).reply, 10);
        await expect.poll(() => deliveries).toHaveLength(count + 1);
      };
      await putBackLast(1);
      faults.loseDelivery("timers.b");
      await publishAll(bus.timers, ["b"]);
      await putBackLast(3);
      const seen = deliveries.map(({ subject, deliveries, data }) => `${subject} ${deliveries} ${data.length}`);
      expect(seen).toEqual(["a 1 0", "a 2 0", "b 1 0", "b 2 0"]);
    });

    test.for([
      ["is gone", "publish"],
      ["is gone", "follow"],
      ["was made anew", "follow"],
      ["was made anew", "info"],
      ["ends at 0", "info"],
      ["stored a message at 1", "publish"],
    ])("a stream that %s is lost data to %s, and ends the connection", async ([sign, use], { expect }) => {
      const bus = await fresh();
      const { state, connection } = bus;
      await publishAll(state, ["a"]);
      const batches = state.follow();
      await batches.next();
      const { config } = await connection.api(`STREAM.INFO.${state.name}`);
      await connection.api(`STREAM.DELETE.${state.name}`);
      const description = sign === "was made anew" ? "Reckon format 1, id other" : config.description;
      if (sign !== "is gone") await connection.api(`STREAM.CREATE.${state.name}`, { ...config, description });
      const uses = { publish: () => state.publish("b", 1), follow: () => all(batches), info: () => state.info() };
      const error = await uses[use]().catch((thrown) => thrown);
      expect(error).toBeInstanceOf(LostDataError);
      expect([error.message, bus.signal.reason]).toEqual([expect.stringContaining(sign), error]);
    });
  });

  test("scans that take many pulls miss nothing, whatever the sizes of the messages", async () => {
    const { events } = await fresh(64 * 1024 * 1024);
    const lastOf = new Map();
    for (let count = 0; count < 60; count++) {
      const subject = `k${count % 40}`;
      lastOf.set(subject, (await plant(events, subject, count % 3 ? 500_000 + count : 100)).seq);
    }
    expect(await seqsOf(events.scan())).toEqual(Array.from({ length: 60 }, (_, at) => at + 1));
    const last = await all(events.scan({ from: "last-per-subject" }));
    expect(last.map(({ subject, seq }) => [subject, seq])).toEqual([...lastOf].sort((a, b) => a[1] - b[1]));
    expect(last.filter(({ subject, data }) => !data.equals(Buffer.alloc(data.length || 1, subject)))).toEqual([]);
  });

  test("scans that stall, nest or are abandoned hold up no others, and those that end leave no consumer", async () => {
    const { events } = await fresh();
    await Promise.all(Array.from({ length: 12 }, (_, at) => plant(events, `big.${at}`, 600_000)));
    await publishAll(events, ["small"]);
    const stalled = Array.from({ length: 10 }, () => events.scan());
    await Promise.all(stalled.map((scan) => scan.next()));
    const nest = async (depth) => {
      for await (const _ of events.scan({ filter: "small" })) return depth === 0 ? 1 : 1 + (await nest(depth - 1));
    };
    expect(await Promise.all(Array.from({ length: 50 }, () => nest(2)))).toEqual(Array(50).fill(3));
    await Promise.all(stalled.map((scan) => scan.return(undefined)));
    await expect.poll(() => consumersOf(events), { timeout: 3000 }).toEqual([]);
  });

  test("a kill ends every connection, and keeps the messages and the writers' place", async () => {
    const bus = await fresh();
    await new SharedConsumer(bus.decisions, "c", "r").ensure();
    await publishAll(bus.decisions, [WRITE]);
    const following = all(bus.decisions.follow()).catch((error) => error);
    await server.kill();
    expect(await following).toBeInstanceOf(BusError);
    await expect(connect()).rejects.toThrow(BusError);
    await server.start();
    const { deliveries } = await taker(await connect(bus.options.installation));
    await expect.poll(() => deliveries.map(({ seq }) => seq)).toEqual([1]);
  });
});
