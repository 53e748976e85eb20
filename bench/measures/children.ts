import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { WRITE_VERBS, type Cluster } from "../cluster.js";
import { Installation, settlingMs } from "../installation.js";
import { CHILDREN_PER_OWNER, LARGE_BUS, LargeCluster, childOf, ownerName } from "../large-cluster.js";
import { alternating, type Measure } from "../measure.js";
import { HEAP_PROBE } from "../usage.js";
import { memoryOf } from "./memory.js";

/** Shows that the runs do count children, and so that their silence meant that each count was right. */
async function addAndRemoveChild(cluster: Cluster, namespace: string): Promise<void> {
  const name = ownerName(0);
  const ref = { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace } };
  const counted = (count: number): Promise<{ uid?: string }> =>
    waitFor(`an owner to count ${count} children`, async () => {
      const metadata = (await cluster.kube.api.get(ref))?.metadata;
      return metadata?.annotations?.children === String(count) && metadata;
    });
  const { uid = "" } = await counted(CHILDREN_PER_OWNER);
  await cluster.create(kinds.ConfigMap, childOf({ name, uid }, "further"), namespace);
  await counted(CHILDREN_PER_OWNER + 1);
  await cluster.delete(kinds.ConfigMap, "further", namespace);
  await counted(CHILDREN_PER_OWNER);
}

/** First starts of a controller with `ownOnly` children. Each owner has the right count already, so none is written. */
export const children: Measure = {
  name: "children",
  sizes: ["held"],
  async run({ held, rounds, profile }, note) {
    const large = await LargeCluster.shared();
    const { cluster } = large;
    await large.fill("empty", 0);
    await large.fill("owned", held);
    const owners = Math.ceil(held / CHILDREN_PER_OWNER);
    const cases = [
      { subject: "empty", namespace: "empty", count: 0, workers: 1 },
      { subject: "workers1", namespace: "owned", count: owners, workers: 1 },
      { subject: "workers4", namespace: "owned", count: owners, workers: 4 },
    ];
    const writes = (): Promise<number> => cluster.requests(kinds.ServiceAccount, WRITE_VERBS);
    for (const { subject, namespace, count, workers } of alternating(cases, rounds)) {
      const setup = { controller: "parent", settings: { namespace }, bus: LARGE_BUS, nodeArgs: HEAP_PROBE, profile };
      await Installation.with(cluster, { ...setup, label: `children-${subject}` }, async (reckon) => {
        const [before, startedAtMs] = [await writes(), performance.now()];
        reckon.launchAll({ reconciler: workers });
        await reckon.hasRun(count);
        const totalMs = performance.now() - startedAtMs;
        await sleep(settlingMs(workers));
        const wrong = (await writes()) - before + (await reckon.total("controller_runtime_reconcile_errors_total"));
        if (wrong > 0) throw new Error(`${wrong} runs failed, or did not see their owner's children.`);
        const memory = await memoryOf(reckon);
        if (count > 0) await addAndRemoveChild(cluster, namespace);
        note(subject, { totalMs, ...memory });
      });
    }
  },
};
