import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { z } from "zod";
import { Bus } from "../../../libs/bus/bus.js";
import { BusTimeoutError, LostDataError, UnavailableError, WrongSequenceError } from "../../../libs/bus/errors.js";
import { Keyring } from "../../../libs/bus/keyring.js";
import { MemoryBus } from "../../../libs/bus/memory/memory-bus.js";
import { MemoryMessage } from "../../../libs/bus/memory/memory-message.js";
import { provision } from "../../../libs/bus/provision.js";
import { systemClock } from "../../../libs/platform/clock.js";
import { systemPlatform } from "../../../libs/platform/platform.js";
import { faultlessNetwork } from "../../../libs/platform/wire.js";
import { LossyEndpoint } from "../../support/lossy-endpoint.js";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pass = (ms) => vi.advanceTimersByTimeAsync(ms);

/** What the promise has resolved to or thrown after this much virtual time. */
async function outcome(promise, withinMs = 200) {
  let result = "pending" as never;
  const note = (value) => (result = value);
  promise.then(note, note);
  await pass(withinMs);
  return result;
}

async function setUp({ clustered = false } = {}) {
  const server = new MemoryBus({ clock: systemClock, maxPayloadBytes: 10_000 });
  const endpoint = server.endpoint(faultlessNetwork(systemClock));
  const faults = new LossyEndpoint(endpoint, clustered);
  const connect = (through) =>
    outcome(Bus.connect(through, systemPlatform, { installation: "a", keyring: new Keyring(), clientName: "test" }));
  const [bus, other] = [await connect(faults), await connect(endpoint)];
  await outcome(provision(bus, { replicas: 1, maxBytes: 1e7 }));
  return { server, faults, bus, other, connect };
}

function follow(stream, options = {}) {
  const seen = { batches: [], restarts: 0 };
  void (async () => {
    for await (const batch of stream.follow({ ...options, onRestart: () => seen.restarts++ }))
      seen.batches.push(batch.map(({ seq }) => seq));
  })().catch(() => undefined);
  return seen;
}

test("an election of 12 s is waited out, and work goes on within half a second of its end", async () => {
  const { bus, faults } = await setUp({ clustered: true });
  const seen = follow(bus.events);
  await pass(100);
  faults.lacking = "leader";
  const work = Promise.all([
    bus.events.publish("a", 1),
    bus.state.publish("a", 1, { expect: 0 }),
    bus.timers.last("a"),
  ]);
  expect(await outcome(work, 12_000)).toBe("pending");
  faults.lacking = undefined;
  expect(await outcome(work, 500)).toEqual([1, 1, undefined]);
  expect([seen.batches.flat(), bus.signal.aborted]).toEqual([[1], false]);
});

test.for([{ offline: true }, { active: 2e9 }])(
  "when a node is reported as %o, its consumers and lost requests are made again within 1.5 s",
  async (sign) => {
    const { faults, other, connect } = await setUp({ clustered: true });
    let gone = false;
    const withNodes = (message) => {
      if (message.reply || !message.string()) return message;
      const answer = JSON.parse(message.string());
      const replicas = [{ name: "b", current: true, active: 0, ...(gone && sign) }];
      const cluster = answer.state ? { leader: "a", replicas } : { leader: gone ? "a" : "b" };
      return new MemoryMessage(message.subject, JSON.stringify({ ...answer, cluster }));
    };
    const bus = await connect({
      async connect(name) {
        const inner = await faults.connect(name);
        return { ...inner, subscribe: (subject, hear) => inner.subscribe(subject, (one) => hear(withNodes(one))) };
      },
    });
    await outcome(bus.events.publish("before", 1));
    const seen = follow(bus.events);
    await pass(5000);
    expect(seen.restarts).toBe(0);

    gone = true;
    faults.loseDelivery("unheard");
    faults.loseRequest("decisions.dropped");
    const publishing = Promise.all([other.events.publish("unheard", 2), bus.decisions.publish("dropped", 3)]);
    expect(await outcome(publishing, 1500)).toEqual([2, 1]);
    expect([seen.batches.flat(), faults.spent]).toEqual([[1, 2], true]);
    await pass(5000);
    expect(seen.restarts).toBe(1);
  },
);

test.for([
  { lacking: "leader", clustered: true, afterMs: 17_000 },
  { lacking: "link", clustered: false, afterMs: 17_000 },
  { lacking: "link", clustered: true, afterMs: 5000 },
] as const)("a connection without a $lacking ends after $afterMs ms", async ({ lacking, clustered, afterMs }) => {
  const { bus, faults } = await setUp({ clustered });
  faults.lacking = lacking;
  const publishing = bus.state.publish("a", 1);
  expect(await outcome(publishing, afterMs - 500)).toBe("pending");
  expect(await outcome(publishing, 1500)).toBeInstanceOf(UnavailableError);
  expect(bus.signal.aborted).toBe(true);
});

test("a command gives up within 7 s on a JetStream that has never answered", async () => {
  const { faults, connect } = await setUp();
  const { state } = await connect(faults);
  faults.lacking = "leader";
  expect(await outcome(state.info(), 7000)).toBeInstanceOf(BusTimeoutError);
});

test("a publish is not repeated on a stream that came back older", async () => {
  const { server, bus, faults } = await setUp({ clustered: true });
  const older = server.jetStream.copy();
  await outcome(bus.state.publish("a", 1));
  faults.loseRequest("state.b");
  const publishing = bus.state.publish("b", 1);
  server.start(older);
  expect(await outcome(publishing, 6000)).toBeInstanceOf(LostDataError);
  expect(older.streams.get("a_STATE").lastSeq).toBe(0);
});

test("a new leader that is behind for a second has lost nothing", async () => {
  const { server, bus } = await setUp({ clustered: true });
  const [behind, whole] = [server.jetStream.copy(), server.jetStream];
  await outcome(bus.state.publish("a", 1));
  server.start(behind);
  const asking = bus.state.info();
  expect(await outcome(asking, 1000)).toBe("pending");
  server.start(whole);
  expect(await outcome(asking, 500)).toMatchObject({ lastSeq: 1 });
});

test("a follower on a replica that is cut off is not called idle, and is moved", async () => {
  const { server, bus } = await setUp({ clustered: true });
  const seen = follow(bus.events);
  await pass(100);
  // The message reaches the stream, and none of its consumers.
  const stored = { subject: `${bus.events.prefix}a`, data: Buffer.from("1"), headers: undefined, atMs: Date.now() };
  server.jetStream.streams.get("a_EVENTS").append(stored);
  await pass(7000);
  expect(seen).toEqual({ batches: [[1], []], restarts: 1 });
});

test("heartbeats that pile up behind a busy reader make one empty batch", async () => {
  const { bus, other } = await setUp();
  const batches = bus.events.follow();
  expect((await outcome(batches.next(), 2100)).value).toEqual([]);
  await pass(10_000);
  await outcome(other.events.publish("a", 1));
  const next = async () => (await outcome(batches.next())).value.length;
  expect([await next(), await next()]).toEqual([0, 1]);
});

test("a reader that pauses until the server has removed its consumer misses nothing", async () => {
  const { bus, server } = await setUp();
  for (let count = 0; count < 900; count++) server.publish(`${bus.events.prefix}a`, Buffer.alloc(9000));
  const seqs = [];
  const read = async () => {
    for await (const batch of bus.events.scan()) {
      if (seqs.length === 0) await systemClock.pause(20_000);
      seqs.push(...batch.map(({ seq }) => seq));
    }
  };
  expect(await outcome(read(), 21_000)).toBeUndefined();
  expect(seqs).toEqual(Array.from({ length: 900 }, (_, at) => at + 1));
});

test("a value that was stored unconfirmed, and then replaced by a rival, keeps its pieces", async () => {
  const { bus, other, faults } = await setUp();
  const value = "x".repeat(15_000);
  faults.loseAnswer("events.a");
  const publishing = bus.events.publish("a", value, { expect: 0 });
  await pass(500);
  const ours = await outcome(other.events.last("a"));
  await outcome(other.events.publish("a", "rival", { expect: ours.seq }));
  expect(await outcome(publishing, 3000)).toBeInstanceOf(WrongSequenceError);
  expect(await outcome(other.events.decode(ours, z.string()))).toBe(value);
});
