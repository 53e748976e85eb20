import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fieldOf } from "../../libs/sdk/merge-patch.js";
import { kinds } from "../../libs/sdk/index.js";
import { joinFleet, waitFor } from "../../libs/tooling/stack/index.js";
import { Cluster } from "../cluster.js";
import { Installation, PATIENTLY, sum } from "../installation.js";
import { alternating, type Measure, type Note, type Options } from "../measure.js";
import { CLUSTER_LABEL, SpokeProxy } from "../spoke-proxy.js";
import { median, quantile } from "../statistics.js";
import { cpuMs, HEAP_PROBE, residentMb, retainedMb } from "../usage.js";

const [WATCHERS, GAP_MS, QUIET_MS] = [3, 10, 5000];
const SECRETS = { namespace: "fleet" };

/** Many clusters on a few API servers. Each has one object of each of the controller's three kinds. */
class Spokes {
  readonly proxies: SpokeProxy[] = [];
  readonly #leavings: (() => Promise<void>)[] = [];
  /** Emits each value that has been echoed, with the time. */
  readonly #echoes = new EventEmitter();
  #changes = 0;

  constructor(
    private readonly hub: Cluster,
    private readonly servers: readonly Cluster[],
  ) {}

  async follow(): Promise<void> {
    for (const server of this.servers)
      await server.follow(kinds.ConfigMap, ({ object }, atMs) =>
        this.#echoes.emit(object.metadata.annotations?.echo ?? "", atMs),
      );
  }

  /** Not in the fleet yet. */
  async add(): Promise<void> {
    const [index, name] = [this.proxies.length, `spoke-${this.proxies.length}`];
    const server = this.#serverOf(index);
    const proxy = new SpokeProxy(name, server.kube, await server.kube.authority.issueServer());
    this.proxies.push(proxy);
    await proxy.answer();
    const metadata = { name, labels: { [CLUSTER_LABEL]: name } };
    await server.create(kinds.ConfigMap, { metadata, data: { value: "first" } });
    await server.create(kinds.Service, { metadata, spec: { clusterIP: "None" } });
    await server.create(kinds.ServiceAccount, { metadata });
  }

  async join(index: number): Promise<void> {
    const { name, url } = this.proxies[index]!;
    const kubeconfig = this.#serverOf(index).kube.kubeconfigFor({ server: url });
    this.#leavings.push(await joinFleet(this.hub.kube, name, kubeconfig, SECRETS));
  }

  async leaveAll(): Promise<void> {
    for (const leave of this.#leavings.splice(0)) await leave();
  }

  /** From a change in one cluster to its echo. With `then`, from the start of that. */
  async timeChangeMs(index: number, then?: () => Promise<void>): Promise<number> {
    const value = `change-${++this.#changes}`;
    const echoed = once(this.#echoes, value, { signal: AbortSignal.timeout(60_000) });
    let startedAtMs = performance.now();
    await this.#serverOf(index).patch(kinds.ConfigMap, `spoke-${index}`, { data: { value } });
    if (then) startedAtMs = performance.now();
    await then?.();
    return Number((await echoed)[0]) - startedAtMs;
  }

  async areAllEchoed(count: number): Promise<boolean> {
    const maps = await Promise.all(this.servers.map((server) => server.list(kinds.ConfigMap)));
    return maps.flat().filter((one) => one.metadata.annotations?.echo === fieldOf(one.data, "value")).length >= count;
  }

  #serverOf(index: number): Cluster {
    return this.servers[index % this.servers.length]!;
  }
}

/** The share of a core that the services use while nothing changes. */
async function idlePercent(reckon: Installation): Promise<number> {
  const used = (): number => sum(reckon.running().map(({ pid }) => cpuMs(pid)));
  const before = used();
  await sleep(QUIET_MS);
  return (100 * (used() - before)) / QUIET_MS;
}

async function memoryOf(reckon: Installation): Promise<Record<string, number>> {
  const all = reckon.running();
  const watchersResidentMb = sum(reckon.running("watcher").map(({ pid }) => residentMb(pid)));
  const allResidentMb = sum(all.map(({ pid }) => residentMb(pid)));
  return { watchersResidentMb, allResidentMb, allRetainedMb: sum(await Promise.all(all.map(retainedMb))) };
}

async function measureFleet(
  reckon: Installation,
  spokes: Spokes,
  { clusters, changes }: Options,
  note: Note,
): Promise<void> {
  const held = (): Promise<number[]> =>
    Promise.all(reckon.running("watcher").map((one) => one.metric("reckon_cluster_ready")));
  const untilReady = (count: number): Promise<unknown> =>
    waitFor(`${count} ready clusters`, async () => sum(await held()) === count, PATIENTLY);
  const tenth = Math.floor(clusters / 10);
  const timeChanges = async (count: number): Promise<number[]> => {
    const tookMs: number[] = [];
    for (; tookMs.length < count; await sleep(GAP_MS))
      tookMs.push(await spokes.timeChangeMs(2 * tenth + (tookMs.length % (clusters - 2 * tenth))));
    return tookMs;
  };
  const latencies = (tookMs: number[]): Record<string, number> => ({
    medianMs: median(tookMs),
    p99Ms: quantile(tookMs, 0.99),
  });

  await untilReady(clusters);
  await waitFor("every first write", () => spokes.areAllEchoed(clusters), PATIENTLY);
  await timeChanges(changes);
  const idle = await idlePercent(reckon);
  const shares = await held();
  const connections = sum(spokes.proxies.map((proxy) => proxy.connections)) / clusters;
  const memory = await memoryOf(reckon);
  // Half before the outage and half after it, so that warming up favours neither.
  const before = await timeChanges(changes / 2);

  const failing = spokes.proxies.slice(0, 2 * tenth);
  await Promise.all(failing.map((proxy, index) => (index < tenth ? proxy.refuse() : proxy.fallSilent())));
  const failedAtMs = performance.now();
  await untilReady(clusters - failing.length);
  const noticedMs = performance.now() - failedAtMs;
  note("someDown", { ...latencies(await timeChanges(changes)), idlePercent: await idlePercent(reckon), noticedMs });
  await Promise.all(failing.map((proxy) => proxy.answer()));
  await untilReady(clusters);

  const after = await timeChanges(changes / 2);
  const joinMs = await spokes.timeChangeMs(clusters, () => spokes.join(clusters));
  const unevenPercent = 100 * Math.max(...shares.map((share) => Math.abs((share * WATCHERS) / clusters - 1)));
  note("allUp", {
    ...latencies([...before, ...after]),
    idlePercent: idle,
    joinMs,
    unevenPercent,
    connections,
    ...memory,
    clusters,
  });
}

/** Three watchers, a worker and a writer over a fleet, of which a tenth refuses connections and a tenth is silent. */
export const fleet: Measure = {
  name: "fleet",
  sizes: ["clusters", "changes"],
  run: (options, note) =>
    Cluster.with((hub) =>
      Cluster.with((first) =>
        Cluster.with(async (second) => {
          const { clusters, rounds, profile } = options;
          const spokes = new Spokes(hub, [first, second]);
          await spokes.follow();
          const setup = {
            controller: "spoke",
            fleets: { spokes: { secrets: SECRETS } },
            nodeArgs: HEAP_PROBE,
            profile,
          };
          try {
            while (spokes.proxies.length <= clusters) await spokes.add();
            for (const size of alternating([0, clusters], rounds)) {
              for (let index = 0; index < size; index++) await spokes.join(index);
              await Installation.with(hub, { ...setup, label: `fleet-${size}` }, async (reckon) => {
                reckon.launchAll({ watcher: WATCHERS });
                await reckon.ready();
                if (size > 0) await measureFleet(reckon, spokes, options, note);
                else note("noClusters", { idlePercent: await idlePercent(reckon), ...(await memoryOf(reckon)) });
              });
              await spokes.leaveAll();
            }
          } finally {
            await Promise.all(spokes.proxies.map((proxy) => proxy.refuse()));
          }
        }),
      ),
    ),
};
