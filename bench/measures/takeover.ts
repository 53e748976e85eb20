import { setTimeout as sleep } from "node:timers/promises";
import { PARTITIONS } from "../../libs/protocol/key.js";
import { kinds } from "../../libs/sdk/index.js";
import { waitFor, type ReckonProcess } from "../../libs/tooling/stack/index.js";
import { Cluster, NAMESPACE, configMap } from "../cluster.js";
import { Installation, type ServiceName } from "../installation.js";
import { alternating, type Measure } from "../measure.js";
import { oneNamePerPartition } from "../probes.js";

const GAP_MS = 100;
/** An edit that waits longer than this was held up. */
const HELD_UP_MS = 250;
/** Work must flow for this long after the process has gone, and before the next one is ended. */
const CALM_MS = 1000;

interface Edit {
  readonly name: string;
  readonly sentAtMs: number;
  readonly echoedAtMs: number;
}

/** Until each partition has answered an edit made after the signal, and no edit is held up any more. */
export function recoveryMs(edits: readonly Edit[], signalAtMs: number): number {
  const answered = new Set<string>();
  let endMs = signalAtMs;
  for (const { name, sentAtMs, echoedAtMs } of edits) {
    const isFirst = sentAtMs >= signalAtMs && !answered.has(name);
    if (isFirst) answered.add(name);
    if (isFirst || echoedAtMs - sentAtMs > HELD_UP_MS) endMs = Math.max(endMs, echoedAtMs);
  }
  return endMs - signalAtMs;
}

/** Edits one object in each partition, again soon after each answer, until `signal` aborts. */
async function keepEditing(cluster: Cluster, edits: Edit[], signal: AbortSignal): Promise<void> {
  const waiting = new Map<string, (atMs: number) => void>();
  await cluster.follow(kinds.ConfigMap, ({ object: { metadata } }, atMs) =>
    waiting.get(`${metadata.name} ${metadata.annotations?.echo}`)?.(atMs),
  );
  const edit = async (name: string): Promise<void> => {
    await cluster.create(kinds.ConfigMap, configMap(name, {}));
    for (let value = 0; !signal.aborted; value++) {
      const sentAtMs = performance.now();
      const echoed = new Promise<number>((resolve) => waiting.set(`${name} ${value}`, resolve));
      await cluster.patch(kinds.ConfigMap, name, { data: { value: String(value) } });
      edits.push({ name, sentAtMs, echoedAtMs: await echoed });
      await sleep(GAP_MS * Math.random());
    }
  };
  await Promise.all(oneNamePerPartition(NAMESPACE, (index) => `probe-${index}`).map(edit));
}

/** Every worker and writer has work. Of the watchers, only one publishes. */
async function busyOne(reckon: Installation, service: ServiceName): Promise<ReckonProcess> {
  const metric = {
    watcher: "reckon_events_total",
    reconciler: "controller_runtime_reconcile_total",
    writer: "reckon_writes_total",
  }[service];
  const children = reckon.running(service);
  const read = (): Promise<number[]> => Promise.all(children.map((child) => child.metric(metric)));
  const before = await read();
  return waitFor(
    `a ${service} to work`,
    async () => children[(await read()).findIndex((count, at) => count > before[at]!)],
  );
}

/** Ends one service among 2 watchers, 3 workers and 2 writers. Its replacement starts only after the recovery. */
export const takeover: Measure = {
  name: "takeover",
  sizes: [],
  run: ({ rounds, profile }, note) =>
    Cluster.with((cluster) =>
      Installation.with(
        cluster,
        { controller: "echo", settings: { namespace: NAMESPACE }, label: "takeover", profile },
        async (reckon) => {
          reckon.launchAll({ watcher: 2, reconciler: 3, writer: 2 });
          await reckon.ready();
          const edits: Edit[] = [];
          const done = new AbortController();
          const editing = keepEditing(cluster, edits, done.signal);
          const flowing = async (): Promise<unknown> => {
            const fromMs = performance.now() + CALM_MS;
            const answered = (): Set<string> =>
              new Set(edits.filter(({ sentAtMs }) => sentAtMs > fromMs).map(({ name }) => name));
            return waitFor("work on every partition", () => answered().size === PARTITIONS, { intervalMs: 100 });
          };
          const cases = (["watcher", "reconciler", "writer"] as const).flatMap((service) =>
            (["SIGKILL", "SIGTERM"] as const).map((signal) => ({ service, signal })),
          );
          for (const { service, signal } of alternating(cases, rounds)) {
            await flowing();
            const victim = await busyOne(reckon, service);
            edits.length = 0;
            const signalAtMs = performance.now();
            victim.signal(signal);
            await victim.exited;
            await flowing();
            note(service, { [signal === "SIGKILL" ? "killMs" : "termMs"]: recoveryMs(edits, signalAtMs) });
            reckon.launch(service);
            await reckon.ready();
          }
          done.abort();
          await editing;
        },
      ),
    ),
};
