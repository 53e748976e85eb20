// Membership alone, with one member in a supervised thread.
import { pino } from "pino";
import { Registry } from "prom-client";
import { expect, test } from "vitest";
import { Keyring } from "../../libs/bus/keyring.js";
import { MemoryBus } from "../../libs/bus/memory/memory-bus.js";
import { seededRandom } from "../../libs/core/run/random.js";
import { aborted } from "../../libs/platform/abort.js";
import { Readiness } from "../../libs/runtime/host/readiness.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { SimNetwork } from "./world/network.js";
import { SimProcess } from "./world/process.js";
import { Scheduler } from "./world/scheduler.js";
import { SimSupervisor } from "./world/supervisor.js";

const trials = [{ controller: "c", key: "ns/tried" }];
const blame = { controller: "c", key: "ns/bad", message: "It exited." };

async function play(script) {
  const scheduler = new Scheduler();
  const newProcess = (pid) => new SimProcess(`process-${pid}`, pid, scheduler, seededRandom(pid));
  const bus = new MemoryBus({ clock: newProcess(1), maxPayloadBytes: 1024 * 1024 });
  const log = pino({ level: "silent" });
  const launch = (pid) => {
    const process = newProcess(pid);
    const network = new SimNetwork(process, "bus", scheduler, () => 1);
    const joined: Membership[] = [];
    const context = {
      ...{ log, platform: process, keyring: new Keyring(), metrics: new Registry() },
      config: { name: "sim", plans: [], bus: { replicas: 1, maxBytes: 1024 * 1024 } },
      busEndpoint: bus.endpoint(network),
      readiness: new Readiness(log, process),
      stopping: new AbortController().signal,
    };
    const service = (given) =>
      supervise(given, "reconciler", (membership) => {
        joined.push(membership);
        membership.describe = () => ({ controllers: {}, sources: [], trials });
        return aborted(given.stopping);
      });
    const endpointFor = (thread) => bus.endpoint(network.from(thread));
    return { process, network, joined, supervisor: new SimSupervisor({ process, context, endpointFor, service }) };
  };
  const [worker, witness] = [launch(2), launch(3)];
  const sleep = (delayMs) => scheduler.sleep(delayMs);
  const recordOf = ({ id }) => witness.joined.at(-1).live.members.get(id)?.value;
  let over = false;
  const playing = sleep(2000)
    .then(() => script({ ...worker, witness, bus, sleep, recordOf }))
    .finally(() => (over = true));
  playing.catch(() => undefined);
  await scheduler.run(() => over);
  await playing;
}

test("a thread that is busy for many leases stays a member, and is fresh at once afterwards", () =>
  play(async ({ supervisor, joined, sleep, recordOf }) => {
    supervisor.busy(19_000);
    expect(await sleep(19_000).then(() => joined[0].isFresh())).toBe(true);
    await sleep(5000);
    expect(joined.map((one) => recordOf(one).state)).toEqual(["active"]);
  }));

test("a frozen process is evicted with its trials, and knows that it may have been", () =>
  play(async ({ process, joined, sleep, recordOf }) => {
    process.freeze(6000);
    expect(await sleep(6000).then(() => joined[0].isFresh())).toBe(false);
    await sleep(2000);
    expect(recordOf(joined[0])).toMatchObject({ state: "left", died: true, trials });
    expect(joined[1].previousId).toBe(joined[0].id);
  }));

test("blame is stored at once, and the next thread knows the membership before it", () =>
  play(async ({ supervisor, joined, sleep, recordOf }) => {
    supervisor.crash(blame);
    await sleep(20);
    expect(recordOf(joined[0])).toMatchObject({ state: "left", blame, trials });
    expect(recordOf(joined[0]).died).toBeUndefined();
    await sleep(1000);
    expect(joined[1]).toMatchObject({ previousId: joined[0].id, generation: joined[0].generation });
  }));

test("blame that the bus did not take is stored by the next thread", () =>
  play(async ({ supervisor, network, joined, sleep, recordOf }) => {
    network.cut(200);
    supervisor.crash(blame);
    await sleep(2000);
    expect(recordOf(joined[0])).toMatchObject({ state: "left", blame });
  }));

test("the next thread notices that the bus lost data while there was none", () =>
  play(async ({ supervisor, witness, bus, joined, sleep }) => {
    witness.process.kill();
    const older = bus.jetStream.copy();
    await sleep(2000);
    supervisor.crash(blame);
    bus.kill();
    bus.start(older);
    await sleep(2000);
    expect(joined[1].generation).not.toBe(joined[0].generation);
  }));

test("heartbeats that change only counters are no shift", () =>
  play(async ({ joined: [membership], witness, sleep, recordOf }) => {
    let [runs, shifts, stuck] = [0, 0, undefined];
    membership.describe = () => ({ controllers: { c: { revision: "r", runs: runs++ } }, sources: [], stuck });
    await sleep(1000);
    witness.joined[0].on("shift", () => shifts++);
    await sleep(5000);
    expect([shifts, recordOf(membership).controllers.c.runs > 10]).toEqual([0, true]);
    stuck = { c: "It cannot." };
    await sleep(5000);
    expect(shifts).toBe(1);
  }));
