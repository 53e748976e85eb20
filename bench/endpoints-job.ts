// The common job: each headless Service with a selector gets one empty Endpoints object.
import { kinds } from "../libs/sdk/index.js";
import { waitFor } from "../libs/tooling/stack/index.js";
import { Cluster } from "./cluster.js";
import { launchBeside, prepare, type Contestant, type Entry } from "./contestants.js";
import { PATIENTLY } from "./installation.js";
import { meterCpu, type Processes } from "./usage.js";

export const service = (name: string, labels?: Record<string, string>): object => ({
  metadata: { name, labels },
  spec: { clusterIP: "None", selector: { app: name }, ports: [{ port: 80 }] },
});

const CHANGE_LIMIT_MS = 300_000;

/** One contestant on an API server, and the observer of its writes. */
export class EndpointsJob {
  /** When each Endpoints object was seen to be created. */
  readonly timesMs: number[] = [];
  readonly #listeners = new Map<string | number, (atMs: number) => void>();
  #services: number;

  /** On a fresh API server. Afterwards it checks that the whole job was done. */
  static with<T>(
    name: string,
    label: string,
    profile: string | undefined,
    use: (job: EndpointsJob) => Promise<T>,
  ): Promise<T> {
    return Cluster.with((cluster) => EndpointsJob.on(cluster, 0, name, { label, profile }, use));
  }

  /** The same on a cluster that has its first `services` already, and no Endpoints. */
  static async on<T>(
    cluster: Cluster,
    services: number,
    name: string,
    entry: Omit<Entry, "job">,
    use: (job: EndpointsJob) => Promise<T>,
  ): Promise<T> {
    const job = new EndpointsJob(cluster, await prepare(name, cluster, { ...entry, job: "endpoints" }), services);
    try {
      const unfollow = await cluster.follow(kinds.Endpoints, ({ type, object }, atMs) => {
        if (type !== "ADDED") return;
        job.#listeners.get(job.timesMs.push(atMs))?.(atMs);
        job.#listeners.get(object.metadata.name)?.(atMs);
      });
      const result = await use(job);
      await job.#verify(name);
      unfollow();
      return result;
    } finally {
      await job.contestant.stop();
    }
  }

  private constructor(
    readonly cluster: Cluster,
    readonly contestant: Contestant,
    services: number,
  ) {
    this.#services = services;
  }

  async addBacklog(count: number): Promise<void> {
    await this.cluster.populate(kinds.Service, count, () => service(`service-${this.#services++}`));
  }

  launch(): Processes {
    return launchBeside(this.cluster, this.contestant);
  }

  /** Starts the contestant on the backlog. Gives the time to the last write, and CPU time per item after the first. */
  async drain(): Promise<Record<string, number>> {
    const startedAtMs = performance.now();
    const processes = this.launch();
    const firstAtMs = await this.written(1);
    const cpu = meterCpu(processes);
    const lastAtMs = await this.written(this.#services);
    return { firstWriteMs: firstAtMs - startedAtMs, totalMs: lastAtMs - startedAtMs, ...cpu(this.#services) };
  }

  /** From sending the create of a Service to seeing its Endpoints. */
  async timeChangeMs(): Promise<number> {
    const name = `service-${this.#services++}`;
    const startedAtMs = performance.now();
    const [seenAtMs] = await Promise.all([this.#next(name), this.cluster.create(kinds.Service, service(name))]);
    return seenAtMs - startedAtMs;
  }

  /** The time at which this many had been written. */
  async written(count: number): Promise<number> {
    return this.timesMs[count - 1] ?? this.#next(count);
  }

  #next(what: string | number): Promise<number> {
    return new Promise((resolve, reject) => {
      const fail = (): void => reject(new Error(`Only ${this.timesMs.length} of ${this.#services} Endpoints came.`));
      const timer = setTimeout(fail, CHANGE_LIMIT_MS);
      this.#listeners.set(what, (atMs) => {
        clearTimeout(timer);
        resolve(atMs);
      });
    });
  }

  async #verify(name: string): Promise<void> {
    await waitFor("the rest of the Endpoints", () => this.timesMs.length >= this.#services, PATIENTLY);
    const all = await this.cluster.list(kinds.Endpoints);
    const empty = new Set(all.filter(({ subsets }) => !subsets?.length).map(({ metadata }) => metadata.name));
    const done = Array.from({ length: this.#services }, (_, index) => empty.has(`service-${index}`)).every(Boolean);
    if (!done || all.length !== this.#services || this.timesMs.length !== this.#services) {
      throw new Error(`${name} did not give each of ${this.#services} Services one empty Endpoints object.`);
    }
  }
}
