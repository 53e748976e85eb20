import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, configMap, padding } from "../cluster.js";
import { Installation, PATIENTLY, QUIET_MS } from "../installation.js";
import { alternating, type Measure } from "../measure.js";
import { HEAP_PROBE, peakResidentMb, residentMb, retainedMb } from "../usage.js";

const OBJECT_BYTES = 20_000;
const LARGE = ["large-1", "large-2", "large-3"];

/** Starts over large inputs. A start is over once each controller has written that it saw every object of them. */
export const inputs: Measure = {
  name: "inputs",
  sizes: ["sharers", "sharedMb", "largeMb"],
  run: ({ sharers, sharedMb, largeMb, rounds, profile }, note) =>
    Cluster.with(async (cluster) => {
      const countFor = (input: string): number => ((input === "shared" ? sharedMb : largeMb) * 1e6) / OBJECT_BYTES;
      const make = (index: number): object => configMap(`object-${index}`, { padding: padding(OBJECT_BYTES) });
      for (const input of ["shared", ...LARGE]) {
        await cluster.addNamespace(input);
        await cluster.populate(kinds.ConfigMap, countFor(input), make, input);
      }
      const own = Array.from({ length: sharers }, (_, index) => `own-${index}`);
      for (const namespace of own) {
        await cluster.addNamespace(namespace);
        await cluster.create(kinds.ConfigMap, configMap("count", {}), namespace);
      }
      const cases = [
        ["alone", own.slice(0, 1), ["shared"]],
        ["sharing", own, ["shared"]],
        ["threeLarge", own.slice(0, 1), LARGE],
      ] as const;
      for (const [subject, namespaces, read] of alternating(cases, rounds)) {
        const mark = randomUUID();
        const copies = namespaces.map((namespace) => ({
          name: namespace,
          settings: { namespace, inputs: read, mark },
        }));
        const setup = { controller: "counter", copies, nodeArgs: HEAP_PROBE, label: `inputs-${subject}`, profile };
        await Installation.with(cluster, setup, async (reckon) => {
          const startedAtMs = performance.now();
          reckon.launchAll();
          await reckon.ready();
          const expected = `${mark} ${read.length * countFor(read[0])}`;
          for (const namespace of namespaces) {
            const ref = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "count", namespace } };
            const counted = async (): Promise<unknown> =>
              (await cluster.kube.api.get(ref))?.metadata.annotations?.counted;
            await waitFor(`the count in ${namespace}`, async () => (await counted()) === expected, PATIENTLY);
          }
          const totalMs = performance.now() - startedAtMs;
          await sleep(QUIET_MS);
          const { reconciler } = reckon.services;
          note(subject, {
            totalMs,
            dropped: await reckon.dropped(),
            workerPeakMb: peakResidentMb(reconciler.pid),
            workerResidentMb: residentMb(reconciler.pid),
            workerRetainedMb: await retainedMb(reconciler),
          });
        });
      }
    }),
};
