import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, WRITE_VERBS, configMap, padding } from "../cluster.js";
import { Installation, QUIET_MS, settlingMs } from "../installation.js";
import { alternating, type Measure } from "../measure.js";
import { HEAP_PROBE, residentMb, retainedMb } from "../usage.js";

/** Of several workers, the largest counts. Resident size is read first, before any forced collection. */
export async function memoryOf(reckon: Installation): Promise<Record<string, number>> {
  const [workers, { watcher }] = [reckon.running("reconciler"), reckon.services];
  return {
    workerResidentMb: Math.max(...workers.map(({ pid }) => residentMb(pid))),
    watcherResidentMb: residentMb(watcher.pid),
    natsResidentMb: residentMb(reckon.nats.process.pid),
    workerRetainedMb: Math.max(...(await Promise.all(workers.map(retainedMb)))),
    watcherRetainedMb: await retainedMb(watcher),
  };
}

/** Lists and writes are counted by the API server. An edit at the end shows that the silence was not a stall. */
async function restart(cluster: Cluster, reckon: Installation, namespace: string): Promise<Record<string, number>> {
  const requests = (verbs: string[]): Promise<number> => cluster.requests(kinds.ConfigMap, verbs);
  await reckon.stopServices();
  const [lists, writes] = [await requests(["LIST"]), await requests(WRITE_VERBS)];
  if (lists === 0 || writes === 0) throw new Error("The API server's metrics do not show its lists and writes.");
  const startedAtMs = performance.now();
  reckon.launchAll();
  await reckon.ready();
  const readyMs = performance.now() - startedAtMs;
  await sleep(QUIET_MS);
  const figures = {
    readyMs,
    runs: await reckon.runs(),
    writes: (await requests(WRITE_VERBS)) - writes,
    lists: (await requests(["LIST"])) - lists,
  };
  const [name, value] = ["object-0", String(Date.now())];
  await cluster.patch(kinds.ConfigMap, name, { data: { value } }, namespace);
  const ref = { apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace } };
  await waitFor(
    "an edit to be answered",
    async () => (await cluster.kube.api.get(ref))?.metadata.annotations?.echo === value,
  );
  return figures;
}

/** First starts over objects that need no write, so all rounds can share one API server. Each has a fresh bus. */
export const memory: Measure = {
  name: "memory",
  alias: "restart",
  sizes: ["objects"],
  run: ({ objects, rounds, profile }, note) =>
    Cluster.with(async (cluster) => {
      const tenth = Math.ceil(objects / 10);
      const sets = {
        empty: { count: 0, bytes: 0 },
        small: { count: tenth, bytes: 2000 },
        fat: { count: tenth, bytes: 20_000 },
        large: { count: objects, bytes: 2000 },
      };
      for (const [namespace, { count, bytes }] of Object.entries(sets)) {
        await cluster.addNamespace(namespace);
        const make = (index: number): object =>
          configMap(`object-${index}`, { value: "0", padding: padding(bytes) }, { echo: "0" });
        await cluster.populate(kinds.ConfigMap, count, make, namespace);
      }
      const cases = [
        ["empty", 1],
        ["small", 1],
        ["fat", 1],
        ["large", 1],
        ["large", 4],
      ] as const;
      for (const [namespace, workers] of alternating(cases, rounds)) {
        const { count } = sets[namespace];
        const subject = workers === 1 ? namespace : `${namespace}Of${workers}`;
        const setup = {
          controller: "echo",
          settings: { namespace },
          nodeArgs: HEAP_PROBE,
          label: `memory-${subject}`,
          profile,
        };
        await Installation.with(cluster, setup, async (reckon) => {
          const startedAtMs = performance.now();
          reckon.launchAll({ reconciler: workers });
          await reckon.hasRun(count);
          const totalMs = performance.now() - startedAtMs;
          await sleep(settlingMs(workers));
          const stored = count > 0 && { busBytes: (await reckon.stored()).bytes / count };
          note(subject, { totalMs, ...(await memoryOf(reckon)), ...stored });
          if (subject === "large") note("restart", await restart(cluster, reckon, namespace));
        });
      }
    }),
};
