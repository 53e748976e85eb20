import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, NAMESPACE, WRITE_VERBS, padding } from "../cluster.js";
import { deployGo, deployReckon, type Deployment } from "../deployment.js";
import { service } from "../endpoints-job.js";
import { PATIENTLY, QUIET_MS, sum } from "../installation.js";
import { alternating, type Figures, type Measure } from "../measure.js";
import { oneNamePerPartition } from "../probes.js";
import { residentMb } from "../usage.js";

/** Creates a Service in each of Reckon's partitions, and gives the time at which the last had its Endpoints. */
type Probe = () => Promise<number>;

async function followProbes(cluster: Cluster): Promise<Probe> {
  const writtenAtMs = new Map<string, number>();
  await cluster.follow(kinds.Endpoints, ({ type, object }, atMs) => {
    if (type === "ADDED") writtenAtMs.set(object.metadata.name, atMs);
  });
  let turn = 0;
  return async () => {
    turn++;
    const names = oneNamePerPartition(NAMESPACE, (index) => `probe-${turn}-${index}`);
    await Promise.all(names.map((name) => cluster.create(kinds.Service, service(name, { probe: "true" }))));
    await waitFor("the Endpoints of new Services", () => names.every((name) => writtenAtMs.has(name)), PATIENTLY);
    return Math.max(...names.map((name) => writtenAtMs.get(name)!));
  };
}

async function firstStart(deployment: Deployment, objects: number): Promise<Figures> {
  const startedAtMs = performance.now();
  await deployment.launch();
  await deployment.hasRun(objects);
  const totalMs = performance.now() - startedAtMs;
  await sleep(QUIET_MS);
  const all = deployment.processes.map(({ pid }) => residentMb(pid));
  return { totalMs, residentMb: residentMb(deployment.active.pid), withBusResidentMb: sum(all) };
}

/** `owed` is how many runs the contestant is known to make at a start. It is not at work before it has made them. */
async function restart(cluster: Cluster, deployment: Deployment, owed: number): Promise<Figures> {
  const counts = async (): Promise<Figures> => ({
    restartWrites: await cluster.requests(kinds.Endpoints, WRITE_VERBS),
    restartLists: await cluster.requests(kinds.Service, ["LIST"]),
    restartListedMb: (await cluster.listedBytes(kinds.Service)) / 1e6,
  });
  await deployment.pause();
  const before = await counts();
  if (!before.restartLists || !before.restartListedMb) throw new Error("The API server's metrics do not show lists.");
  const startedAtMs = performance.now();
  await deployment.launch();
  await deployment.hasRun(owed);
  const restartMs = performance.now() - startedAtMs;
  await sleep(QUIET_MS);
  const added = Object.entries(await counts()).map(([name, count]) => [name, count - before[name]!] as const);
  return { restartMs, restartRuns: await deployment.runs(), ...Object.fromEntries(added) };
}

/** The changes are made once the process has gone, so that only its successor can answer them. */
async function takeoverMs(deployment: Deployment, probe: Probe, signal: NodeJS.Signals): Promise<number> {
  await deployment.addSpare();
  await probe();
  await sleep(QUIET_MS);
  const { active } = deployment;
  const signalAtMs = performance.now();
  active.signal(signal);
  await active.exited;
  return (await probe()) - signalAtMs;
}

/** Memory, a restart and takeovers, of Reckon and Go on the same Services. These have no selector, so need no write. */
export const rival: Measure = {
  name: "rival",
  sizes: ["objects"],
  withGo: true,
  run: ({ objects, contestants, rounds, profile }, note) =>
    Cluster.with(async (cluster) => {
      await cluster.populate(kinds.Service, objects, (index) => ({
        metadata: { name: `service-${index}`, annotations: { padding: padding(2000) } },
        spec: { clusterIP: "None" },
      }));
      const probe = await followProbes(cluster);
      const names = contestants.filter((name) => name === "reckon" || name === "go");
      for (const name of alternating(names, rounds)) {
        const deployment = await (name === "go" ? deployGo(cluster) : deployReckon(cluster, profile));
        try {
          note(name, {
            ...(await firstStart(deployment, objects)),
            ...(await restart(cluster, deployment, name === "go" ? objects : 0)),
            killMs: await takeoverMs(deployment, probe, "SIGKILL"),
            termMs: await takeoverMs(deployment, probe, "SIGTERM"),
          });
        } finally {
          await deployment.stop();
        }
        await cluster.deleteAll(kinds.Service, "probe");
        await cluster.deleteAll(kinds.Endpoints, "");
      }
    }),
};
