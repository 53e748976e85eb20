import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, configMap } from "../cluster.js";
import { Installation, PATIENTLY, sum } from "../installation.js";
import type { Measure } from "../measure.js";
import { meterCpu, residentMb } from "../usage.js";

const [WORKERS, OBJECTS_EACH] = [3, 10];

/** Each controller has a source of its own. The start is over once the partitions are spread and every object is written. */
export const controllers: Measure = {
  name: "controllers",
  sizes: ["controllers", "seconds"],
  async run({ controllers: count, seconds, rounds, profile }, note) {
    const namespaces = Array.from({ length: count }, (_, index) => `own-${index}`);
    const copies = namespaces.map((namespace) => ({ name: namespace, settings: { namespace } }));
    for (let round = 0; round < rounds; round++) {
      await Cluster.with(async (cluster) => {
        const make = (index: number): object => configMap(`object-${index}`, { value: "1" });
        for (const namespace of namespaces) {
          await cluster.addNamespace(namespace);
          await cluster.populate(kinds.ConfigMap, OBJECTS_EACH, make, namespace);
        }
        await Installation.with(cluster, { controller: "echo", copies, label: "many", profile }, async (reckon) => {
          const startedAtMs = performance.now();
          reckon.launchAll({ reconciler: WORKERS });
          await reckon.ready();
          const written = (): Promise<number> =>
            reckon.services.writer.metric("reckon_writes_total", { result: "applied" });
          await waitFor("every object's write", async () => (await written()) >= count * OBJECTS_EACH, PATIENTLY);
          const totalMs = performance.now() - startedAtMs;
          await sleep(seconds * 1000);

          const { watcher, writer } = reckon.services;
          const workers = reckon.running("reconciler");
          const groups = { watcher: [watcher], workers, writer: [writer], nats: [reckon.nats.process] };
          const meters = Object.entries(groups).map(
            ([name, group]) => [name, meterCpu(Object.fromEntries(group.entries()))] as const,
          );
          // Long enough to take in the chores that come round only now and then.
          const idleMs = 3 * seconds * 1000;
          await sleep(idleMs);
          const shares = meters.map(
            ([name, meter]) => [`${name}IdlePercent`, 100 * sum(Object.values(meter(idleMs)))] as const,
          );
          note("reckon", {
            totalMs,
            allIdlePercent: sum(shares.map(([, percent]) => percent)),
            ...Object.fromEntries(shares),
            consumers: (await reckon.stored()).consumers,
            dropped: await reckon.dropped(),
            workerResidentMb: Math.max(...workers.map(({ pid }) => residentMb(pid))),
          });
        });
      });
    }
  },
};
