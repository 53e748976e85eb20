import { onTestFinished } from "vitest";
import { Bus } from "../../libs/bus/bus.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { decisionBatchSchema } from "../../libs/protocol/decision.js";
import { logEntrySchema } from "../../libs/protocol/event.js";
import { parseKey } from "../../libs/protocol/key.js";
import { resultBatchSchema } from "../../libs/protocol/result.js";
import { installationSchema, memberSchema, partitionLeasesSchema } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { timerSchema } from "../../libs/protocol/timer.js";

export function openBus(env: Record<string, string>, installation: string) {
  const keyring = new Keyring(env.RECKON_KEY);
  return Bus.open({ address: { url: env.NATS_URL }, keyring, installation, clientName: "test" });
}

const isFor = (name?: string) => (one) => name === undefined || parseKey(one.key).name === name;

/** Reads what an installation has on the bus, during the current test. It connects again after an outage. */
export function recordedBy(env: Record<string, string>, installation: string) {
  let bus: Bus | undefined;
  const opened: Bus[] = [];
  onTestFinished(() => opened.forEach((one) => one.close()));

  async function streamOf(role) {
    if (!bus || bus.signal.aborted) opened.push((bus = await openBus(env, installation)));
    return bus[role];
  }
  const read = async (role, subject, schema) => (await (await streamOf(role)).read(subject, schema)).value;

  /** Every readable message of a log, oldest first. */
  async function all(role, schema) {
    const stream = await streamOf(role);
    const values = [];
    for await (const batch of stream.scan())
      for (const message of batch) {
        const value = await stream.decode(message, schema);
        if (value) values.push({ ...value, seq: message.seq });
      }
    return values;
  }

  /** The last message of each matching subject. A scan could miss one that is replaced meanwhile. */
  async function latest(role, filter, schema) {
    const { connection, name, prefix } = await streamOf(role);
    const { state } = await connection.api(`STREAM.INFO.${name}`, { subjects_filter: prefix + filter });
    const found = Object.keys(state.subjects ?? {}).map((subject) => read(role, subject.slice(prefix.length), schema));
    return (await Promise.all(found)).filter(Boolean);
  }

  return {
    /**
     * The records of the runs that have ended, in the order in which they began. A run without writes is recorded up to
     * 50 ms late, and not at all if its worker is killed first. To show that something never ran, use the journal.
     */
    runs: async (name?: string) =>
      (await all("decisions", decisionBatchSchema))
        .flatMap(({ worker, decisions }) =>
          decisions.flatMap(({ run, key, record }) => (record ? { run, key, worker, ...record } : [])),
        )
        .filter(isFor(name))
        .sort((a, b) => a.startedAtMs - b.startedAtMs),
    /** The writers' answers, oldest first. */
    results: async (name?: string) =>
      (await all("results", resultBatchSchema)).flatMap(({ results }) => results).filter(isFor(name)),
    /** The events of the objects with this name, of any kind, oldest first. */
    events: async (name: string) =>
      (await all("events", logEntrySchema)).filter(({ object }) => object?.metadata.name === name),
    /** For each source, where the log ended when it was last listed. A new list changes it. */
    lastLists: async () =>
      Object.fromEntries(
        (await latest("events", subjects.allMarkers, logEntrySchema)).map((one) => [one.source.id, one.listedAfter]),
      ),
    timer: (controller: string, key: string) => read("timers", subjects.timer(controller, key), timerSchema),
    /** The last heartbeats of the members that have not left, in the order in which they joined. */
    members: async () =>
      (await latest("state", subjects.member("*"), memberSchema))
        .filter(({ state }) => state !== "left")
        .sort((a, b) => a.joinedAtMs - b.joinedAtMs),
    partitionLeases: (controller: string) => read("state", subjects.partitionLeases(controller), partitionLeasesSchema),
    installation: () => read("state", subjects.installation, installationSchema),
  };
}
