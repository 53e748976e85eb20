import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { PARTITIONS } from "../libs/protocol/key.js";
import {
  scratchFolder,
  startNats,
  startReckon,
  waitFor,
  type LocalNats,
  type ReckonProcess,
} from "../libs/tooling/stack/index.js";
import type { ReckonOptions } from "../libs/tooling/stack/reckon.js";
import { fetchJson } from "../libs/tooling/stack/server.js";
import { SWEEP_EVERY_MS } from "../services/reconciler/partitions/timer-store.js";
import type { Cluster } from "./cluster.js";

export type ServiceName = "watcher" | "reconciler" | "writer";
/** `run` is all three services in one process. */
type Command = ServiceName | "run";

export interface Setup extends Pick<ReckonOptions, "nodeArgs" | "onLog"> {
  /** A module in bench/controllers. */
  readonly controller: string;
  readonly settings?: object;
  /** Runs the module several times, each under its own name and settings. */
  readonly copies?: readonly { readonly name: string; readonly settings: object }[];
  readonly concurrency?: number;
  readonly fleets?: object;
  readonly bus?: { readonly maxBytes: string };
  readonly historyWindow?: string;
  /** The folder for CPU profiles, and the start of their names. */
  readonly profile?: string;
  readonly label: string;
}

/** For work whose length grows with the sizes. */
export const PATIENTLY = { timeoutMs: 900_000, intervalMs: 100 } as const;

/** Longer than any service waits before it stores its position. */
export const QUIET_MS = 2000;

/** The wait before memory is read. Where workers hand partitions over, it is longer than they keep the objects. */
export const settlingMs = (workers: number): number => (workers > 1 ? 2 * SWEEP_EVERY_MS : QUIET_MS);

let launches = 0;

/** Reckon with its default configuration, as separate processes on a fresh bus. */
export class Installation {
  readonly config: string;
  readonly #folder = scratchFolder("reckon-bench");
  readonly #started: { service: Command; child: ReckonProcess }[] = [];

  static async create(cluster: Cluster, setup: Setup): Promise<Installation> {
    return new Installation(cluster, await startNats(), setup);
  }

  static async with<T>(cluster: Cluster, setup: Setup, use: (reckon: Installation) => Promise<T>): Promise<T> {
    const reckon = await Installation.create(cluster, setup);
    try {
      return await use(reckon);
    } finally {
      await reckon.stop();
    }
  }

  private constructor(
    private readonly cluster: Cluster,
    readonly nats: LocalNats,
    private readonly setup: Setup,
  ) {
    this.config = join(this.#folder.path, "reckon.yaml");
    this.configure({});
  }

  /** Writes the configuration that services start with from now on: the first one, with these changes. */
  configure(changes: Pick<Setup, "settings" | "historyWindow">): void {
    const setup = { ...this.setup, ...changes };
    const { settings, concurrency, fleets, bus, historyWindow, copies = [{ settings }] } = setup;
    const use = fileURLToPath(new URL(`controllers/${setup.controller}.js`, import.meta.url));
    const controllers = copies.map((copy) => ({ use, concurrency, ...copy }));
    writeFileSync(this.config, JSON.stringify({ fleets, bus, historyWindow, controllers }));
  }

  launch(service: Command): ReckonProcess {
    const { profile, label, nodeArgs = [], onLog } = this.setup;
    const name = `${label}-${service}-${++launches}.cpuprofile`;
    const profiling = profile ? ["--cpu-prof", `--cpu-prof-dir=${profile}`, `--cpu-prof-name=${name}`] : [];
    const child = startReckon([service, "--config", this.config, "--port", "0"], {
      env: { KUBECONFIG: this.cluster.kube.kubeconfig, NATS_URL: this.nats.url },
      nodeArgs: [...nodeArgs, ...profiling],
      onLog,
    });
    this.#started.push({ service, child });
    return child;
  }

  /** Runs a command that reads the bus, and gives the JSON that it prints. */
  async command(args: readonly string[], status: number): Promise<unknown> {
    const { profile } = this.setup;
    const printed: string[] = [];
    const command = startReckon([...args, "--json"], {
      env: { NATS_URL: this.nats.url },
      nodeArgs: profile ? ["--cpu-prof", `--cpu-prof-dir=${profile}`] : [],
      onLine: (line, stream) => void (stream === "stdout" && printed.push(line)),
    });
    if ((await command.exited).code !== status) throw new Error(`reckon ${args[0]} failed:\n${command.tail()}`);
    return JSON.parse(printed.join(""));
  }

  /** The caller stops it. */
  launchConsole(): ReckonProcess {
    return startReckon(["console", "--port", "0"], { env: { NATS_URL: this.nats.url } });
  }

  launchAll({ watcher = 1, reconciler = 1, writer = 1 } = {}): void {
    for (const [service, count] of Object.entries({ watcher, reconciler, writer })) {
      for (let started = 0; started < count; started++) this.launch(service as ServiceName);
    }
  }

  running(service?: ServiceName): ReckonProcess[] {
    return this.#started
      .filter((one) => one.child.running && [service ?? one.service, "run"].includes(one.service))
      .map(({ child }) => child);
  }

  /** The first running process of each service. */
  get services(): Record<ServiceName, ReckonProcess> {
    const first = (service: ServiceName): ReckonProcess => {
      const [child] = this.running(service);
      if (child) return child;
      throw new Error(`No ${service} runs:\n${this.#started.findLast((one) => one.service === service)?.child.tail()}`);
    };
    return { watcher: first("watcher"), reconciler: first("reconciler"), writer: first("writer") };
  }

  /** Waits until every service is ready and the partitions are spread evenly. */
  async ready(): Promise<void> {
    await Promise.all(this.running().map((child) => child.ready(PATIENTLY)));
    const isEven = async (): Promise<boolean> => {
      const owned = await this.#ofWorkers("reckon_owned_partitions");
      const controllers = this.setup.copies?.length ?? 1;
      return sum(owned) === controllers * PARTITIONS && Math.max(...owned) - Math.min(...owned) <= controllers;
    };
    await waitFor("the partitions to spread evenly", isEven, PATIENTLY);
  }

  /** A metric, added up over the workers. */
  async total(metric: string): Promise<number> {
    return sum(await this.#ofWorkers(metric));
  }

  runs(): Promise<number> {
    return this.total("controller_runtime_reconcile_total");
  }

  /** Waits until the services are ready, have made this many runs, and have no more than `queued` keys left. */
  async hasRun(count: number, queued = 0): Promise<void> {
    await this.ready();
    const isDone = async (): Promise<boolean> =>
      (await this.runs()) >= count && (await this.total("workqueue_depth")) <= queued;
    await waitFor("every object's run", isDone, PATIENTLY);
  }

  /** What all streams hold. */
  async stored(): Promise<{ bytes: number; messages: number; consumers: number }> {
    return fetchJson(`${this.nats.monitorUrl}/jsz`);
  }

  /** How often NATS cut a slow connection off, or a service had to join again, whichever is more. */
  async dropped(): Promise<number> {
    const { slow_consumers: slow } = await fetchJson<{ slow_consumers: number }>(`${this.nats.monitorUrl}/varz`);
    const joins = await Promise.all(this.running().map((child) => child.metric("reckon_bus_joins_total")));
    return Math.max(slow, sum(joins) - joins.length);
  }

  /** With SIGTERM, which also lets a profile be written. Workers go first, since they need a writer to drain. */
  async stopServices(): Promise<void> {
    await Promise.all(this.running("reconciler").map((child) => child.stop()));
    await Promise.all(this.running().map((child) => child.stop()));
  }

  async stop(): Promise<void> {
    await this.stopServices();
    await Promise.all([this.nats.stop(), this.#folder.remove()]);
  }

  #ofWorkers(metric: string): Promise<number[]> {
    return Promise.all(this.running("reconciler").map((child) => child.metric(metric)));
  }
}

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);
