import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Bus } from "../../libs/bus/bus.js";
import { BusFullError } from "../../libs/bus/errors.js";
import { Keyring } from "../../libs/bus/keyring.js";
import type { Stream } from "../../libs/bus/stream.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { LocalStack } from "../../libs/tooling/stack/index.js";
import { INSTALLATION } from "./fleet.js";
import { GARBAGE } from "./garbage.js";
import { NAMESPACE } from "./kinds.js";

const FILLER = "filler.filler";
const PATIENT = { timeoutMs: 30_000 };
const FILLERS_AT_ONCE = 300;
const FILL_LIMIT_MS = 10_000;

export async function withBus<T>({ nats }: LocalStack, use: (bus: Bus) => Promise<T>): Promise<T> {
  const bus = await Bus.open({
    address: { url: nats.url },
    keyring: new Keyring(undefined),
    installation: INSTALLATION,
    clientName: "chaos",
  });
  try {
    return await use(bus);
  } finally {
    bus.close();
  }
}

/** False if the stream is full. */
async function stored(publishing: Promise<unknown>): Promise<boolean> {
  try {
    await publishing;
    return true;
  } catch (error) {
    if (error instanceof BusFullError) return false;
    throw error;
  }
}

/** On subjects that services read. TIMERS and STATE keep one message a subject, so there it replaces nothing real. */
export function plantGarbage(stack: LocalStack): Promise<void> {
  return withBus(stack, async (bus) => {
    const places: [Stream, string | undefined][] = [
      [bus.events, (await bus.events.last("*.*.*.*"))?.subject],
      [bus.events, (await bus.events.last(subjects.allMarkers))?.subject],
      [bus.decisions, (await bus.decisions.last("*.*.write"))?.subject],
      [bus.results, (await bus.results.last("widget.*"))?.subject],
      [bus.timers, subjects.timer("alarm", `${NAMESPACE}/garbage`)],
      [bus.state, subjects.member("garbage")],
    ];
    for (const [{ connection, prefix }, subject = "garbage.garbage"] of places)
      for (const data of GARBAGE) await stored(connection.request("Planting garbage", prefix + subject, data, PATIENT));
  });
}

/** Keeps a stream so full that it refuses messages, then takes the filler out. Says how often it refused. */
export function fill(stack: LocalStack, role: "events" | "decisions" | "results", forMs: number): Promise<string> {
  return withBus(stack, async (bus) => {
    const pieces = [100_000, 2000, 100].map((bytes) => "x".repeat(bytes));
    // Compaction frees room while it is being taken, so the stream may never fill.
    let untilMs = Date.now() + FILL_LIMIT_MS;
    let refusals = 0;
    for (; Date.now() < untilMs; await sleep(100)) {
      for (const data of pieces) {
        const batch = Array.from({ length: FILLERS_AT_ONCE }, () => stored(bus[role].publish(FILLER, data, PATIENT)));
        if ((await Promise.all(batch)).includes(false) && refusals++ === 0) untilMs = Date.now() + forMs;
      }
    }
    await bus[role].purge({ filter: FILLER });
    return `it refused filler ${refusals} times`;
  });
}

/** Kills NATS, and starts it again with the store as it was `ageMs` before, or with none. */
export async function loseStore({ nats, dir }: LocalStack, downMs: number, ageMs?: number): Promise<void> {
  const copy = join(dir, "older-store");
  if (ageMs !== undefined) {
    nats.process.signal("SIGSTOP");
    await sleep(50);
    cpSync(nats.storeDir, copy, { recursive: true });
    nats.process.signal("SIGCONT");
    await sleep(ageMs);
  }
  await nats.kill();
  rmSync(nats.storeDir, { recursive: true });
  if (ageMs !== undefined) cpSync(copy, nats.storeDir, { recursive: true });
  rmSync(copy, { recursive: true, force: true });
  await sleep(downMs);
  await nats.start();
}
