// What the first release stored opens whole. test/fixtures/release-1/README.md says what that is.
//
// Only a worker is started. A watcher would compact history of this age, and would take any API server for a replaced
// cluster. Heartbeats stand in for it.
import { execFileSync } from "node:child_process";
import { readFileSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { Bus } from "../../libs/bus/bus.js";
import { isSealed } from "../../libs/bus/frame.js";
import { Keyring, MissingKeyError } from "../../libs/bus/keyring.js";
import { decisionBatchSchema } from "../../libs/protocol/decision.js";
import { logEntrySchema, markerSchema } from "../../libs/protocol/event.js";
import { PARTITIONS } from "../../libs/protocol/key.js";
import { resultBatchSchema } from "../../libs/protocol/result.js";
import { retentionSchema } from "../../libs/protocol/retention.js";
import * as state from "../../libs/protocol/state.js";
import { STREAMS, subjects } from "../../libs/protocol/subjects.js";
import { timerSchema } from "../../libs/protocol/timer.js";
import { startNats, startReckon } from "../../libs/tooling/stack/index.js";
import { runReckon } from "../support/installation.js";

const FIXTURE = resolve(import.meta.dirname, "../fixtures/release-1");
const KEY = readFileSync(join(FIXTURE, "test.key"), "utf8");
/** What the first release itself read in its store. */
const RECORDED = JSON.parse(readFileSync(join(FIXTURE, "recorded.json"), "utf8"));
const PASSWORD = "made-up-password";

const SCHEMAS = [
  [/^events /, logEntrySchema],
  [/^decisions /, decisionBatchSchema],
  [/^results /, resultBatchSchema],
  [/^timers /, timerSchema],
  [/^state live\.installation$/, state.installationSchema],
  [/^state live\.member\./, state.memberSchema],
  [/^state live\.partitions\./, state.partitionLeasesSchema],
  [/^state live\.lease\./, state.leaseSchema],
  [/^state checkpoint\./, state.checkpointSchema],
  [/^state retention$/, retentionSchema],
];

/** A nats-server on a copy of the store, for the current test. */
async function startOnStore() {
  const nats = await startNats();
  onTestFinished(() => nats.stop());
  await nats.shutDown();
  rmSync(join(nats.storeDir, "jetstream"), { recursive: true, force: true });
  execFileSync("tar", ["-xzf", join(FIXTURE, "store.tar.gz"), "-C", nats.storeDir]);
  await nats.start();
  return nats.url;
}

async function openBus(url, { key = KEY, onUnreadable } = {}) {
  const options = { address: { url }, keyring: new Keyring(key), installation: "first", onUnreadable };
  const bus = await Bus.open({ ...options, clientName: "test" });
  onTestFinished(() => bus.close());
  return bus;
}

async function messagesOf(stream, options) {
  const messages = [];
  for await (const batch of stream.scan(options)) messages.push(...batch);
  return messages;
}

const valuesOf = async (stream, schema, options) =>
  Promise.all((await messagesOf(stream, options)).map((message) => stream.decode(message, schema)));
const timersOf = async (bus) =>
  Object.fromEntries((await valuesOf(bus.timers, timerSchema)).map((timer) => [timer.key, timer]));

/** Holds every source's lease, and says that the log is up to date. */
async function vouchForSources(bus) {
  const id = "watcher-1";
  const markers = await valuesOf(bus.events, markerSchema, { filter: subjects.allMarkers, from: "last-per-subject" });
  const sources = markers.map(({ source }) => ({ source, state: "watching", objects: 0, upToDateAt: 0 }));
  const member = { v: 1, id, service: "watcher", host: "node-1", pid: 7, joinedAtMs: Date.now(), beat: 1, protocol: 2 };
  const beat = () =>
    bus.state.publish(subjects.member(id), { ...member, state: "active", problems: [], controllers: {}, sources });
  await beat();
  for (const { source } of sources)
    await bus.state.publish(subjects.lease(source.id), { v: 1, holder: id, epoch: 9, token: "t" });
  const beating = setInterval(() => void beat().catch(() => undefined), 250);
  onTestFinished(() => clearInterval(beating));
}

test("every message of the five streams is read, with all of its fields", async () => {
  const setAside = [];
  const bus = await openBus(await startOnStore(), {
    onUnreadable: (stream, { subject }, reason) => setAside.push(`${stream} ${subject}: ${reason}`),
  });
  const unused = new Set(SCHEMAS);
  for (const name of STREAMS) {
    const messages = await messagesOf(bus[name]);
    expect(messages, name).toHaveLength(RECORDED.messages[name] ?? 0);
    // A chunk is read with the message that it is a piece of.
    for (const message of messages.filter(({ subject }) => !subject.startsWith(subjects.chunk("")))) {
      const address = `${name} ${message.subject}`;
      const entry = SCHEMAS.find(([pattern]) => pattern.test(address));
      unused.delete(entry);
      const value = await bus[name].decode(message, entry[1]);
      const stored = await bus[name].decode(message, z.unknown());
      expect(setAside).toEqual([]);
      expect(value, address).toMatchObject(stored);
    }
  }
  expect([...unused].map(([pattern]) => pattern)).toEqual([]);
  expect(await timersOf(bus)).toEqual(RECORDED.timers);
});

test("a worker takes over in the same generation, runs the keys that are due, and leaves the others asleep", async () => {
  const url = await startOnStore();
  const bus = await openBus(url);
  const read = async (subject, schema) => (await bus.state.read(subject, schema)).value;
  const leasesOf = (controller) => read(subjects.partitionLeases(controller), state.partitionLeasesSchema);
  const before = {
    installation: await read(subjects.installation, state.installationSchema),
    leases: { chores: await leasesOf("chores"), "secret-copy": await leasesOf("secret-copy") },
    lastDecision: (await bus.decisions.info()).lastSeq,
  };
  const { "default/failing": failing, "default/overdue": overdue, ...notDue } = RECORDED.timers;
  expect(Date.now(), "this machine's clock is behind the fixture's").toBeGreaterThan(overdue.dueAtMs);

  await vouchForSources(bus);
  const worker = startReckon(["reconciler", "--port", "0"], { env: { NATS_URL: url, RECKON_KEY: KEY }, cwd: FIXTURE });
  onTestFinished(() => worker.kill());
  const heartbeat = async () =>
    (await valuesOf(bus.state, state.memberSchema, { filter: subjects.member("*") })).find(
      (member) => member.service === "reconciler" && member.state === "active",
    );
  const atRest = { queued: 0, running: 0, lag: 0 };
  await expect.poll(heartbeat).toMatchObject({
    controllers: {
      chores: { ...atRest, sleeping: 2, failing: 2, runs: expect.toSatisfy((runs) => runs >= 2) },
      "secret-copy": { ...atRest, sleeping: 1, failing: 0 },
    },
  });
  const { id } = await heartbeat();
  for (const [controller, { revisions }] of Object.entries(before.leases)) {
    const leases = await leasesOf(controller);
    expect(leases.revisions, "the same code under a new revision runs every key again").toEqual(revisions);
    expect(leases.partitions.map(({ holder }) => holder)).toEqual(Array(PARTITIONS).fill(id));
  }
  // A worker that drains stores every record and timer that it still holds.
  await worker.stop();

  expect(await read(subjects.installation, state.installationSchema)).toEqual(before.installation);
  const batches = await valuesOf(bus.decisions, decisionBatchSchema, { from: { afterSeq: before.lastDecision } });
  const runs = batches.flatMap(({ decisions }) => decisions);
  const runsOf = ({ key }) => runs.filter((run) => run.key === key).map(({ record }) => record);
  expect(new Set(runs.map(({ key }) => key))).toEqual(new Set([failing.key, overdue.key]));
  expect(runsOf(overdue)[0]).toMatchObject({ attempt: 0, causes: [overdue.cause] });
  expect(runsOf(failing)[0]).toMatchObject({
    attempt: failing.attempt,
    causes: [failing.cause],
    outcome: { type: "error", message: `attempt ${failing.attempt} failed` },
  });
  const timers = await timersOf(bus);
  expect(timers).toMatchObject(notDue);
  expect(timers[failing.key].attempt).toBe(failing.attempt + runsOf(failing).length);
});

test("the Secret opens with the key, and only with it", async () => {
  const url = await startOnStore();
  const [bus, keyless] = [await openBus(url), await openBus(url, { key: "" })];
  const message = await bus.events.last("*.*.default.login");
  expect(isSealed(message.data)).toBe(true);
  expect((await bus.events.decode(message, logEntrySchema)).object.data).toEqual({ password: btoa(PASSWORD) });
  await expect(keyless.events.decode(message, logEntrySchema)).rejects.toThrow(MissingKeyError);
});

describe.each([
  ["the bus", async () => ["--nats", await startOnStore()]],
  ["the export", async () => ["--from", "export.jsonl"]],
])("from %s", (_, open) => {
  async function reckon(...args) {
    const options = { env: { RECKON_KEY: KEY }, cwd: FIXTURE };
    const { code, stdout, stderr } = await runReckon([...args, ...(await open())], options);
    expect(code, stdout + stderr).toBe(0);
    return stdout;
  }

  test("every run replays the same", async () => {
    const { runs } = RECORDED;
    expect(runs).toBeGreaterThan(0);
    expect(JSON.parse(await reckon("replay", "--json"))).toMatchObject({ ok: true, runs, same: runs, leftOut: [] });
  });

  test("the Secret is shown masked", async () => {
    const { dueAtMs } = RECORDED.timers["default/failing"];
    const shown = await reckon("history", "secret/login", "--at", new Date(dueAtMs).toISOString());
    expect(shown).toContain("password: (masked)");
    for (const value of [PASSWORD, btoa(PASSWORD)]) expect(shown).not.toContain(value);
  });
});
