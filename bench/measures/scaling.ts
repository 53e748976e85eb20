import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, NAMESPACE, configMap } from "../cluster.js";
import { Installation, PATIENTLY } from "../installation.js";
import { alternating, type Measure } from "../measure.js";
import { ratePerSecond } from "../statistics.js";

const [WAIT_MS, CONCURRENCY] = [100, 8];
/** Just after partitions have moved, and once the first worker has run out, not all workers are at full work. */
const RAMP = 0.15;
/** Runs end in waves, so a count can be a little above the true rate. Far above, the observer fell behind. */
const BURST_ALLOWANCE = 1.25;

/** Runs that wait in an effect and then write, on 1, 2 and 4 workers. */
export const scaling: Measure = {
  name: "scaling",
  sizes: ["perWorker"],
  async run({ perWorker, rounds, profile }, note) {
    const settings = { namespace: NAMESPACE, waitMs: WAIT_MS };
    const setup = { controller: "echo", settings, concurrency: CONCURRENCY, label: "scaling", profile };
    for (const workers of alternating([1, 2, 4], rounds)) {
      const count = perWorker * workers;
      await Cluster.with((cluster) =>
        Installation.with(cluster, setup, async (reckon) => {
          // They are made first, or making them would take its share of the cores from the workers.
          await cluster.populate(kinds.ConfigMap, count, (index) => configMap(`slow-${index}`, { value: "1" }));
          const echoedAtMs = new Map<string, number>();
          await cluster.follow(kinds.ConfigMap, ({ object: { metadata } }, atMs) => {
            if (metadata.annotations?.echo === "1") echoedAtMs.set(metadata.name, atMs);
          });
          reckon.launchAll({ reconciler: workers });
          await reckon.ready();
          const spreadAtMs = performance.now();
          await waitFor("every object's write", () => echoedAtMs.size === count, PATIENTLY);
          const perSecond = ratePerSecond(
            [...echoedAtMs.values()].filter((atMs) => atMs > spreadAtMs),
            RAMP,
          );
          if (perSecond > ((workers * CONCURRENCY * 1000) / WAIT_MS) * BURST_ALLOWANCE) {
            throw new Error(
              `${Math.round(perSecond)} writes a second is more than the concurrency allows. If the machine is idle, the limit is not kept.`,
            );
          }
          note(`workers${workers}`, { perSecond });
        }),
      );
    }
  },
};
