import { setTimeout as sleep } from "node:timers/promises";
import { UsageError } from "../../libs/platform/usage-error.js";
import { PARTITIONS } from "../../libs/protocol/key.js";
import { Installation, QUIET_MS } from "../installation.js";
import { LARGE_BUS, LargeCluster, objectName } from "../large-cluster.js";
import type { Measure } from "../measure.js";
import { oneNamePerPartition, withEdits } from "../probes.js";

const [NAMESPACE, WORKERS] = ["owned", 4] as const;

/** One of 4 workers is killed, and an object of each partition is then edited. The time ends with the last answer. */
export const largeTakeover: Measure = {
  name: "large-takeover",
  sizes: ["held"],
  async run({ held, rounds, profile }, note) {
    const names = oneNamePerPartition(NAMESPACE, (index) => {
      if (index < held) return objectName(index);
      throw new UsageError(`${held} objects leave a partition empty. Raise --held.`);
    });
    const large = await LargeCluster.shared();
    await large.fill(NAMESPACE, held);
    const settings = { namespace: NAMESPACE };
    const setup = { controller: "echo", settings, bus: LARGE_BUS, label: "large-takeover", profile };
    await Installation.with(large.cluster, setup, (reckon) =>
      withEdits(large.cluster, NAMESPACE, async (edit) => {
        reckon.launchAll({ reconciler: WORKERS });
        await reckon.hasRun(held);
        for (let round = 0; round < rounds; round++) {
          if (round > 0) reckon.launch("reconciler");
          await reckon.ready();
          await Promise.all(names.map(edit));
          await sleep(QUIET_MS);
          const victim = reckon.running("reconciler")[0]!;
          const lost = await victim.metric("reckon_owned_partitions");
          if (lost !== PARTITIONS / WORKERS) throw new Error(`The worker to be killed has ${lost} partitions.`);
          const runs = (await reckon.runs()) - (await victim.metric("controller_runtime_reconcile_total"));

          const killedAtMs = performance.now();
          await victim.kill();
          const killMs = Math.max(...(await Promise.all(names.map(edit)))) - killedAtMs;
          await sleep(QUIET_MS);
          note("reckon", { killMs, runsAfter: (await reckon.runs()) - runs });
        }
      }),
    );
  },
};
