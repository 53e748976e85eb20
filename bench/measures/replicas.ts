import { controllerOf, kinds, type ObjectOf } from "../../libs/sdk/index.js";
import { waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster, WRITE_VERBS } from "../cluster.js";
import { launchBeside, prepare, withoutScripts, type Contestant } from "../contestants.js";
import { inParallel } from "../in-parallel.js";
import { PATIENTLY } from "../installation.js";
import { alternating, type Measure } from "../measure.js";
import { meterCpu } from "../usage.js";

const [FIRST, SCALED] = [5, 10];

function replicaSet(index: number): object {
  const [name, containers] = [`set-${index}`, [{ name: "web", image: "web:1" }]];
  const template = { metadata: { labels: { app: name } }, spec: { containers } };
  return { metadata: { name }, spec: { replicas: FIRST, selector: { matchLabels: { app: name } }, template } };
}

/** Gives a function that waits until every ReplicaSet's status has this many Pods, and says when that was. */
async function followStatus(cluster: Cluster, sets: number): Promise<(replicas: number) => Promise<number>> {
  const reached = new Map([FIRST, SCALED].map((replicas) => [replicas, new Map<string, number>()]));
  await cluster.follow(kinds.ReplicaSet, ({ object }, atMs) => {
    const { metadata, status } = object as ObjectOf<typeof kinds.ReplicaSet>;
    if (!status || status.observedGeneration !== metadata.generation) return;
    const times = reached.get(status.replicas);
    if (!times?.has(metadata.name)) times?.set(metadata.name, atMs);
  });
  return async (replicas) => {
    const times = reached.get(replicas)!;
    await waitFor(`every status to have ${replicas} Pods`, () => times.size === sets, PATIENTLY);
    return [...times.values()].at(-1)!;
  };
}

/** With the count of writes of Pods, this also shows that none was made twice or deleted. */
async function verify(cluster: Cluster, name: string, sets: number, podWrites: number): Promise<void> {
  const owned = new Map<string, number>();
  for (const pod of await cluster.list(kinds.Pod)) {
    const which = `${controllerOf(pod)?.uid} ${pod.metadata.labels?.app} ${pod.spec?.containers[0]?.image}`;
    owned.set(which, (owned.get(which) ?? 0) + 1);
  }
  const done = (await cluster.list(kinds.ReplicaSet)).filter(
    ({ metadata, status }) =>
      status?.replicas === SCALED && owned.get(`${metadata.uid} ${metadata.name} web:1`) === SCALED,
  );
  if (done.length !== sets || podWrites !== sets * SCALED)
    throw new Error(`${name} gave ${done.length} of ${sets} ReplicaSets their ${SCALED} Pods, in ${podWrites} writes.`);
}

async function race(cluster: Cluster, contestant: Contestant, sets: number): Promise<Record<string, number>> {
  const everyStatus = await followStatus(cluster, sets);
  let firstAtMs: number | undefined;
  const unfollow = await cluster.follow(kinds.Pod, (_, atMs) => (firstAtMs ??= atMs));
  const processes = launchBeside(cluster, contestant);
  const createdFromMs = await waitFor("the first Pod", () => firstAtMs, { intervalMs: 5 });
  const cpu = meterCpu(processes);
  unfollow();
  const createdMs = (await everyStatus(FIRST)) - createdFromMs;

  const scaledFromMs = performance.now();
  await inParallel(sets, 32, (index) =>
    cluster.patch(kinds.ReplicaSet, `set-${index}`, { spec: { replicas: SCALED } }),
  );
  const scaledMs = (await everyStatus(SCALED)) - scaledFromMs;
  return {
    createdPerSecond: (sets * FIRST * 1000) / createdMs,
    scaledPerSecond: (sets * (SCALED - FIRST) * 1000) / scaledMs,
    ...cpu(sets * SCALED),
  };
}

/** The second job: Pods for ReplicaSets, and their status. Then all are scaled. An item is a Pod. */
export const replicas: Measure = {
  name: "replicas",
  sizes: ["replicaSets"],
  withGo: true,
  async run({ replicaSets: sets, contestants, rounds, profile }, note) {
    for (const name of alternating(withoutScripts(contestants), rounds)) {
      await Cluster.with(async (cluster) => {
        await cluster.populate(kinds.ReplicaSet, sets, replicaSet);
        const eventsBefore = await cluster.requests(kinds.Event, WRITE_VERBS);
        const contestant = await prepare(name, cluster, { job: "replicas", label: "replicas", profile });
        try {
          const figures = await race(cluster, contestant, sets);
          const eventWrites = (await cluster.requests(kinds.Event, WRITE_VERBS)) - eventsBefore;
          const podWrites = await cluster.requests(kinds.Pod, WRITE_VERBS);
          // The benchmark has created and scaled each.
          const statusWrites = (await cluster.requests(kinds.ReplicaSet, WRITE_VERBS)) - 2 * sets;
          await verify(cluster, name, sets, podWrites);
          note(name, { ...figures, podWrites, statusWrites, eventWrites });
        } finally {
          await contestant.stop();
        }
      });
    }
  },
};
