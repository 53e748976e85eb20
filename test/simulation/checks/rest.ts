// The guarantees that hold once edits have stopped and every fault is over.
import { sameKind } from "../../../libs/core/controller/plan.js";
import { inScope } from "../../../libs/core/view/overlay.js";
import { History } from "../../../libs/inspect/history/history.js";
import { replay } from "../../../libs/inspect/replay/replay.js";
import type { LogEntry } from "../../../libs/protocol/event.js";
import { keyOf, PARTITIONS } from "../../../libs/protocol/key.js";
import type { Checkpoint, Member, PartitionLeases } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { checkRest } from "../../chaos/rest-check.js";
import { ANCHOR_LABEL, isScripted } from "../world/controllers.js";
import type { World } from "../world/world.js";
import type { Checks, Violation } from "./checks.js";

/** Longer than the longest Alarm, the writer's wait for an answer, and the watcher's backoff, one after the other. */
const SETTLE_LIMIT_MS = 240_000;
const LOOK_EVERY_MS = 1000;
/** Time for every checkpoint to be written once more. */
const QUIET_MS = 6000;

const unsettled = (rule: string, detail: string): Violation => ({ guarantee: "G1", rule, detail });

function wrongInCluster(world: World): Violation | undefined {
  const objects = world.apiServer.store.all().filter((one) => !one.metadata.labels?.[ANCHOR_LABEL] && !isScripted(one));
  const [wrong] = checkRest(objects, world.release);
  return wrong && { guarantee: wrong.rule === "timer lost" ? "G5" : "G1", ...wrong };
}

/** The log must show what the cluster has, and every Widget's partition must have finished with it. */
function wrongOnBus(world: World, { bus }: Checks): Violation | undefined {
  const members = bus.all<Member>("state", subjects.member("")).filter(({ value }) => value.state !== "left");
  for (const { instance } of world.replicas) {
    const { process, readiness } = instance;
    const joined = members.some(({ value }) => value.pid === process.pid);
    if (process.dead || !joined || readiness.problems.length > 0)
      return unsettled("service down", `${process.name}: ${readiness.problems.join(" ") || "it is no member"}`);
  }
  if (members.length > world.replicas.length) return unsettled("service down", "a dead member is still listed");

  const lastEvents: Record<string, number> = {};
  for (const input of world.plans(world.release).flatMap(({ inputs }) => inputs)) {
    if (input.source.across) continue;
    const logged = new Map<string, string>();
    for (const { seq, value } of bus.all<LogEntry>("events", `${input.source.id}.`)) {
      if (value.type === "marker") continue;
      lastEvents[input.source.id] = seq;
      if (value.type === "delete") logged.delete(keyOf(value.object.metadata));
      else logged.set(keyOf(value.object.metadata), value.object.metadata.resourceVersion);
    }
    const objects = world.apiServer.store.all().filter((one) => sameKind(input.kind, one) && inScope(input, one));
    const stored = new Map(objects.map(({ metadata }) => [keyOf(metadata), metadata.resourceVersion]));
    const key = [...logged.keys(), ...stored.keys()].find((one) => logged.get(one) !== stored.get(one));
    if (key !== undefined)
      return unsettled(
        "log differs from cluster",
        `${input.kind.kind} ${key} is at ${stored.get(key) ?? "no version"}, and in the log at ${logged.get(key) ?? "none"}`,
      );
  }

  const leases = bus.last<PartitionLeases>("state", subjects.partitionLeases("widget"));
  for (let number = 0; number < PARTITIONS; number++) {
    const checkpoint = bus.last<Checkpoint>("state", subjects.checkpoint("widget", number));
    const behind = Object.entries(checkpoint?.positions ?? {}).some(([source, seq]) => seq < (lastEvents[source] ?? 0));
    const held = members.some(({ value }) => value.id === leases?.partitions[number]?.holder);
    const [stuck] = checkpoint?.unfinished ?? [];
    if (stuck) return unsettled("key stuck", `${stuck.key} stays unfinished`);
    if (!held || behind || checkpoint?.revision !== `r${world.release}`)
      return unsettled("partition stuck", `partition ${number}`);
  }
  return undefined;
}

function wrongInFleet({ fleet }: Checks): Violation | undefined {
  const detail = fleet.unsettled();
  return detail === undefined ? undefined : unsettled("fleet unsettled", detail);
}

/** G1, and of G5 that no timer is lost: everything converges, and every script goes on. */
export async function checkConvergence(world: World, checks: Checks): Promise<void> {
  const { scheduler, apiServer } = world;
  const deadlineMs = scheduler.nowMs + SETTLE_LIMIT_MS + checks.clockSlackMs;
  const scripts = apiServer.store
    .all()
    .filter(isScripted)
    .map(({ metadata }) => keyOf(metadata));
  // One may be under way. The next shows that the key goes on by itself.
  const goals = new Map(scripts.map((key) => [key, checks.timers.successesOf(key) + 2]));
  for (;;) {
    await scheduler.sleep(LOOK_EVERY_MS);
    const silent = scripts.find((key) => checks.timers.successesOf(key) < (goals.get(key) ?? 0));
    const lost =
      silent === undefined
        ? undefined
        : ({ guarantee: "G5", rule: "timer lost", detail: `${silent} has stopped` } as const);
    const wrong = wrongInCluster(world) ?? lost ?? wrongOnBus(world, checks) ?? wrongInFleet(checks);
    if (!wrong) return;
    if (scheduler.nowMs > deadlineMs) return checks.report(wrong.guarantee, wrong.rule, wrong.detail);
  }
}

/** G6: nothing is written or run at rest, nor when every service is restarted. */
export async function checkQuiet(world: World, checks: Checks): Promise<void> {
  await world.scheduler.sleep(QUIET_MS);
  const before = { ...checks.counts };
  world.note("every service is restarted");
  await Promise.all(world.replicas.map(({ instance }) => instance.stop()));
  for (const replica of world.replicas) replica.instance = world.launch(replica.service);
  await world.scheduler.sleep(QUIET_MS);
  const [writes, runs] = [checks.counts.writes - before.writes, checks.counts.widgetRuns - before.widgetRuns];
  if (writes + runs > 0) checks.report("G6", "not quiet", `a restart at rest caused ${runs} runs and ${writes} writes`);
}

/** G7: every run that is still in the history gives the same decision again. Returns how many there were. */
export async function checkReplay(world: World, checks: Checks): Promise<number> {
  // Compaction would change the history under the replay.
  for (const { instance } of world.replicas) instance.process.kill();
  await world.scheduler.sleep(1000);
  const bus = await world.connect();
  let runs = 0;
  for (let release = 1; release <= world.release; release++) {
    const report = await replay(History.ofBus(bus), world.plans(release), { revision: `r${release}` });
    const [found] = report.objects;
    runs += report.runs;
    if (found)
      checks.report(
        "G7",
        "replay differs",
        `${found.object.name}: ${JSON.stringify(found.firstDifference ?? found.firstUnanswerable)}`,
      );
  }
  return runs;
}
