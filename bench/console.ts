// Times the console's answers on a log of 50,000 objects of 2 KB, each with a run and a timer.
import { Bus } from "../libs/bus/bus.js";
import { Keyring } from "../libs/bus/keyring.js";
import { provision } from "../libs/bus/provision.js";
import type { Decision, DecisionBatch } from "../libs/protocol/decision.js";
import { formatSummary, type LogEntry } from "../libs/protocol/event.js";
import { FORMAT } from "../libs/protocol/format.js";
import { keyOf } from "../libs/protocol/key.js";
import { defineSource } from "../libs/protocol/source.js";
import { subjects } from "../libs/protocol/subjects.js";
import type { Timer } from "../libs/protocol/timer.js";
import { startNats, startReckon } from "../libs/tooling/stack/index.js";
import { RunIndexer } from "../services/watcher/compaction/run-indexer.js";
import { SourceLister } from "../services/watcher/compaction/source-lister.js";

const [OBJECTS, BATCH, REPEATS] = [50_000, 100, 5];
const OBJECT = "object=configmap/object-25000&n=team-0";
const QUESTIONS = ["overview", "objects?q=object-4999", "timers", `timeline?${OBJECT}`, `why?${OBJECT}`];

const type = { apiVersion: "v1", kind: "ConfigMap" };
const source = defineSource({ ...type, cluster: "default", plural: "configmaps", namespaced: true });
const envelope = { v: FORMAT, atMs: Date.now(), epoch: 1, prev: 0 } as const;

function publishEvent(bus: Bus, subject: string, entry: LogEntry): Promise<number> {
  return bus.events.publish(subject, entry, { summary: formatSummary(entry) });
}

async function plantObject(bus: Bus, index: number): Promise<Decision> {
  const run = `run-${index}`;
  const metadata = { name: `object-${index}`, namespace: `team-${index % 50}`, uid: run, resourceVersion: "1" };
  const [key, object] = [keyOf(metadata), { ...type, metadata, data: { text: "x".repeat(2000) } }];
  const event = { ...envelope, type: "create", id: run, source: source.id, object } as const;
  const seq = await publishEvent(bus, subjects.event(source.id, key), event);
  const timer: Timer = { v: FORMAT, key, dueAtMs: Date.now() + 3_600_000, attempt: 0, cause: { type: "requeue", run } };
  await bus.timers.publish(subjects.timer("bench", key), timer);
  const record: Decision["record"] = {
    ...{ startedAtMs: Date.now(), durationMs: 1, attempt: 0, seed: 0, overlay: [], clock: [], effects: [] },
    phase: "reconcile",
    causes: [{ type: "event", source: source.id, seq, change: run }],
    positions: { [source.id]: seq },
    reads: [{ source: source.id, what: `get ${key}`, at: seq, found: seq }],
    outcome: { type: "requeue", afterMs: 3_600_000 },
  };
  return { run, part: 0, key, token: "", writes: [], record };
}

async function plant(bus: Bus): Promise<void> {
  await provision(bus, { replicas: 1, maxBytes: 2 ** 28 });
  const names = { controller: "bench", revision: "1", cluster: "default", worker: "bench", generation: "1" };
  for (let first = 0; first < OBJECTS; first += BATCH) {
    const decisions = await Promise.all(Array.from({ length: BATCH }, (_, at) => plantObject(bus, first + at)));
    const batch: DecisionBatch = { v: FORMAT, ...names, primary: source.id, resultsAfter: 0, decisions, notes: [] };
    await bus.decisions.publish(subjects.decisions("bench", "1", "record"), batch);
  }
  const marker = { type: "marker", source, generation: "1", listed: true, resourceVersion: "1", server: "" } as const;
  await publishEvent(bus, subjects.marker(source.id), { ...envelope, ...marker });
  const { signal } = new AbortController();
  await new RunIndexer(bus, signal).catchUp();
  await new SourceLister(bus, signal).catchUp();
}

async function timeOf(url: string): Promise<number> {
  const startedAtMs = performance.now();
  const response = await fetch(url);
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return Math.round(performance.now() - startedAtMs);
}

const nats = await startNats();
const address = { url: nats.url };
const bus = await Bus.open({ address, keyring: new Keyring(undefined), installation: "bench", clientName: "bench" });
await plant(bus);
bus.close();
const service = startReckon(["console", "--name", "bench", "--port", "0"], { env: { NATS_URL: nats.url } });
await service.ready();
const api = `${await service.url()}/api`;
console.log(`indexes: ${(await timeOf(`${api}/objects`)) + (await timeOf(`${api}/timers`))} ms`);
for (const question of QUESTIONS) {
  const times: number[] = [];
  while (times.length < REPEATS) times.push(await timeOf(`${api}/${question}`));
  console.log(`${question}: ${times.sort((a, b) => a - b)[REPEATS >> 1]} ms`);
}
console.log(`memory: ${Math.round((await service.metric("process_resident_memory_bytes")) / 2 ** 20)} MiB`);
await service.stop();
await nats.stop();
