import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { Bus } from "../../libs/bus/bus.js";
import { Keyring } from "../../libs/bus/keyring.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { inParallel } from "../in-parallel.js";
import { Installation, PATIENTLY, QUIET_MS } from "../installation.js";
import { LARGE_BUS, LargeCluster, objectName } from "../large-cluster.js";
import { alternating, type Figures, type Measure } from "../measure.js";
import { pageMs, whyMs } from "../object-questions.js";
import { withEdits, type Edit } from "../probes.js";
import { HEAP_PROBE, residentMb } from "../usage.js";
import { memoryOf } from "./memory.js";

/** The namespace whose objects are edited. Both sets include it. */
const TENTH = "tenth";
/** This many objects are each edited again this long after the answer. */
const [EDITED, GAP_MS] = [4, 200];
const ASKED_ABOUT = 3;

/** The size of the largest checkpoint that is stored until `signal` aborts, as JSON and before compression. */
async function largestCheckpointKb({ state }: Bus, signal: AbortSignal): Promise<number> {
  await waitFor("the streams", () => state.info());
  const anything = z.unknown();
  let bytes = 0;
  for await (const batch of state.follow({ filter: subjects.allCheckpoints, signal })) {
    for (const message of batch)
      bytes = Math.max(bytes, JSON.stringify(await state.decode(message, anything))?.length ?? 0);
  }
  if (bytes === 0) throw new Error("No checkpoint was seen.");
  return bytes / 1000;
}

/** A first start under edits, which go on until compaction has removed the records of the whole backlog. */
async function firstStart(reckon: Installation, bus: Bus, count: number, edit: Edit): Promise<Figures> {
  const done = new AbortController();
  let edits = 0;
  const editing = inParallel(EDITED, EDITED, async (index) => {
    for (; !done.signal.aborted; edits++) await edit(objectName(index)).then(() => sleep(GAP_MS));
  });
  const startedAtMs = performance.now();
  reckon.launchAll();
  const checkpointKb = largestCheckpointKb(bus, done.signal);
  await reckon.hasRun(count, EDITED);
  const totalMs = performance.now() - startedAtMs;

  await waitFor("an edit's answer", () => edits > 0);
  const [{ lastSeq }, superseded] = [await bus.decisions.info(), 2 * edits];
  const compacted = async (): Promise<Figures | false> => {
    const [events, decisions] = [await bus.events.info(), await bus.decisions.info()];
    const [removedEvents, removedDecisions] = [
      events.lastSeq - events.messages,
      decisions.lastSeq - decisions.messages,
    ];
    return removedEvents >= superseded && removedDecisions >= lastSeq && { removedEvents, removedDecisions };
  };
  const removed = await waitFor("compaction", compacted, PATIENTLY);
  done.abort();
  await editing;
  const [runs, { messages }] = [await reckon.runs(), await bus.events.info()];
  if (runs < count - EDITED + edits || messages < count)
    throw new Error(`${count} objects and ${edits} edits gave only ${runs} runs, and left ${messages} events.`);
  const compactedBytes = (await reckon.stored()).bytes / count;
  return { totalMs, checkpointKb: await checkpointKb, ...removed, compactedBytes };
}

/** With the default history window, a new revision runs every object again. So DECISIONS has a run of each. */
async function askAboutObjects(reckon: Installation, bus: Bus, count: number, edit: Edit): Promise<Figures> {
  reckon.launchAll();
  await reckon.hasRun(count);
  const names = Array.from({ length: ASKED_ABOUT }, (_, index) => objectName(EDITED + index));
  await Promise.all(names.map(edit));
  await sleep(QUIET_MS);
  const busBytes = (await reckon.stored()).bytes / count;
  const firstSeq = (await bus.decisions.first())?.seq;
  const figures = { busBytes, whyMs: await whyMs(reckon, names, TENTH), pageMs: await pageMs(reckon, names, TENTH) };
  if ((await bus.decisions.first())?.seq !== firstSeq) throw new Error("Compaction removed runs meanwhile.");
  return figures;
}

async function memoryOfAll(reckon: Installation): Promise<Figures> {
  await sleep(QUIET_MS);
  return { writerResidentMb: residentMb(reckon.services.writer.pid), ...(await memoryOf(reckon)) };
}

/** Every ConfigMap of the shared cluster, against a tenth of them and against none. Each has a fresh bus. */
export const largest: Measure = {
  name: "largest",
  sizes: ["largest", "seconds"],
  async run({ largest: all, seconds, rounds, profile }, note) {
    const tenth = Math.ceil(all / 10);
    if (tenth < EDITED + ASKED_ABOUT)
      throw new UsageError(`A tenth of ${all} objects is too few to edit. Raise --largest.`);
    const large = await LargeCluster.shared();
    await large.fill("empty", 0);
    await large.fill(TENTH, tenth);
    if (large.size > all)
      throw new UsageError(`The cluster has ${large.size} objects. Lower --held, or raise --largest.`);
    await large.fill("other", all - large.size);
    const cases = [
      { subject: "empty", namespace: "empty", count: 0 },
      { subject: "small", namespace: TENTH, count: tenth },
      { subject: "large", namespace: undefined, count: all },
    ];
    const common = { controller: "echo", bus: LARGE_BUS, historyWindow: `${seconds}s`, nodeArgs: HEAP_PROBE, profile };
    for (const { subject, namespace, count } of alternating(cases, rounds)) {
      const setup = { ...common, settings: { namespace }, label: `largest-${subject}` };
      await Installation.with(large.cluster, setup, async (reckon) => {
        if (count === 0) {
          const startedAtMs = performance.now();
          reckon.launchAll();
          await reckon.ready();
          return note(subject, { totalMs: performance.now() - startedAtMs, ...(await memoryOfAll(reckon)) });
        }
        const address = { url: reckon.nats.url };
        const keyring = new Keyring(undefined);
        const bus = await Bus.open({ address, keyring, installation: "reckon", clientName: "bench" });
        await withEdits(large.cluster, TENTH, async (edit) => {
          const started = { ...(await firstStart(reckon, bus, count, edit)), ...(await memoryOfAll(reckon)) };
          await reckon.stopServices();
          reckon.configure({ historyWindow: undefined, settings: { namespace, waitMs: 1 } });
          note(subject, { ...started, ...(await askAboutObjects(reckon, bus, count, edit)) });
        }).finally(() => bus.close());
      });
    }
  },
};
