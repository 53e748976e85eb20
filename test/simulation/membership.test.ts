import { expect, test } from "vitest";
import { LEASE_MS, type Member } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { play, type Stage } from "./scripted.js";

const HOUR_MS = 3_600_000;
const replicas = { watcher: 2, reconciler: 2, writer: 2 };

const records = ({ checks }: Stage) => checks.bus.all<Member>("state", subjects.member("")).map(({ value }) => value);
const present = (stage: Stage) => records(stage).filter(({ state }) => state !== "left");
const idsOf = (members: Member[]) => members.map(({ id }) => id).sort();
const recordOf = (stage: Stage, { process }) => records(stage).findLast(({ pid }) => pid === process.pid);
const generationOf = ({ checks }: Stage) => checks.bus.last("state", subjects.installation).generation;

test("a gap in everyone's heartbeats evicts nobody, whoever is back first", () =>
  play({ replicas }, async (stage) => {
    const before = idsOf(present(stage));
    stage.world.replicas.forEach(({ instance }, index) => instance.networks.bus.silence(4000 + 300 * index));
    await stage.sleep(15_000);
    expect(idsOf(present(stage))).toEqual(before);
  }));

test("after an outage, the first to join again takes nobody for dead", () =>
  play({ replicas }, async (stage) => {
    const before = idsOf(present(stage));
    stage.world.replicas.forEach(({ instance }, index) => instance.networks.bus.cut(10_000 + 300 * index));
    await stage.sleep(20_000);
    const left = records(stage).filter(({ state }) => state === "left");
    expect(idsOf(left)).toEqual(before);
    expect(left.filter(({ died }) => died)).toEqual([]);
  }));

test.each(["watcher", "reconciler", "writer"] as const)(
  "a dead %s is evicted after a lease, standby or not",
  (service) =>
    play({ replicas }, async (stage) => {
      for (const replica of stage.world.replicas.filter((one) => one.service === service).reverse()) {
        const { instance } = replica;
        instance.process.kill();
        await stage.sleep(LEASE_MS - 600);
        expect(recordOf(stage, instance).state).toBe("active");
        await stage.sleep(1700);
        expect(recordOf(stage, instance)).toMatchObject({ state: "left", died: true });
      }
      stage.restart(service);
    }),
);

test("a fresh process at once evicts those that died together", () =>
  play({ replicas }, async (stage) => {
    for (const { instance } of stage.world.replicas) instance.process.kill();
    await stage.sleep(60_000);
    stage.restart("writer");
    await stage.sleep(300);
    expect(present(stage).map(({ service }) => service)).toEqual(["writer", "writer"]);
    stage.restart("watcher", "reconciler");
  }));

test("a member whose own heartbeats keep having gaps still evicts a dead one", () =>
  play({}, async (stage) => {
    const [dead, slow] = [[stage.first("reconciler"), stage.first("watcher")], stage.first("writer")];
    for (const { process } of dead) process.kill();
    for (let gaps = 0; gaps < 6; gaps++) {
      slow.process.freeze(2000);
      await stage.sleep(2100);
    }
    expect(present(stage).map(({ service }) => service)).toEqual(["writer"]);
    stage.restart("watcher", "reconciler");
  }));

const quiet = { plans: (usual) => usual.filter(({ name }) => name === "widget"), historyWindowMs: 60_000 };

/** Nothing runs for an hour, which makes it quick. Then the others start again, and the record goes. */
async function cutOffForAnHour(stage: Stage, meanwhile = () => undefined) {
  const { world, sleep } = stage;
  const writer = stage.first("writer");
  const { id } = recordOf(stage, writer);
  writer.process.freeze(HOUR_MS + 60_000);
  writer.networks.bus.cut(1);
  await sleep(5000);
  for (const service of ["watcher", "reconciler"] as const) stage.first(service).process.kill();
  meanwhile();
  await sleep(HOUR_MS);
  stage.restart("watcher", "reconciler");
  const state = world.stream("state");
  const tidied = state.last(`reckon.sim.state.${subjects.member(id)}`);
  if (tidied) state.remove(tidied.seq);
  await sleep(30_000);
  const generation = generationOf(stage);
  await sleep(writer.process.timeMs - world.scheduler.nowMs + 5000);
  expect(recordOf(stage, writer).state).toBe("active");
  return generation;
}

test("a service that is cut off until its record is tidied away keeps the generation", () =>
  play(quiet, async (stage) => {
    expect(await cutOffForAnHour(stage)).toBe(generationOf(stage));
  }));

test("it still notices an older store, though others have written past its position since", () =>
  play(quiet, async (stage) => {
    const { world, checks } = stage;
    const older = world.bus.jetStream.copy();
    stage.restart("writer");
    await stage.sleep(20_000);
    const generation = await cutOffForAnHour(stage, () => {
      world.bus.kill();
      world.bus.start(older);
      checks.busLostData(true);
    });
    expect(generationOf(stage)).not.toBe(generation);
  }));
