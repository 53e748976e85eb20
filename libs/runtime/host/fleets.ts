import { EventEmitter } from "node:events";
import type { Cluster } from "../../cluster/cluster.js";
import { FleetSecrets, type ClusterSet, type Connect } from "../../cluster/fleet-secrets.js";
import type { KubeObject } from "../../sdk/object.js";
import type { ServiceContext } from "./service.js";

const UNAVAILABLE: Connect = () => {
  throw new Error("This process cannot reach a fleet.");
};

/** The clusters that one watcher or writer can reach: those of the configuration, and those of its fleets. */
export class Fleets extends EventEmitter<{ change: [] }> {
  readonly #fleets = new Map<string, FleetSecrets>();
  readonly #sets = new Map<string, ClusterSet>();

  constructor(
    private readonly context: ServiceContext,
    clients: readonly Cluster[],
    connect = UNAVAILABLE,
  ) {
    super();
    this.setMaxListeners(0);
    const { config, platform } = context;
    for (const client of clients) {
      const clusters = new Map([[client.cluster, { client }]]);
      this.#sets.set(client.cluster, { clusters, listed: true, has: async (name) => clusters.has(name) });
    }
    const hub = clients.find(({ cluster }) => cluster === "default");
    for (const [name, settings] of config.fleets ?? []) {
      if (!hub) throw new Error(`There is no client for the cluster that has the Secrets of the fleet ${name}.`);
      const [{ clock }, { watchTimeoutMs }] = [platform, config];
      const onChange = (): void => void this.emit("change");
      const secrets = new FleetSecrets({ name, settings, hub, connect, clock, watchTimeoutMs, onChange });
      for (const sets of [this.#fleets, this.#sets]) sets.set(name, secrets);
    }
  }

  /** Follows the Secrets for as long as `work` goes on. */
  async during(work: () => Promise<void>): Promise<void> {
    const over = new AbortController();
    const following = [...this.#fleets.values()].map((secrets) => secrets.run(over.signal));
    await work().finally(() => over.abort());
    await Promise.all(following);
  }

  /** By the name of a fleet, or of a configured cluster. */
  setOf(name: string): ClusterSet | undefined {
    return this.#sets.get(name);
  }

  /** Its own watches, one for each fleet. */
  get watches(): Pick<FleetSecrets, "source" | "heardAtMs">[] {
    return [...this.#fleets.values()];
  }

  /** Call it at each heartbeat. */
  reportReadiness(): void {
    const { readiness } = this.context;
    for (const [name, { listed, problem }] of this.#fleets) {
      const topic = `the Secrets of the fleet ${name}`;
      if (listed && problem === undefined) readiness.clear(topic);
      else readiness.pending(topic, problem ?? `Loading ${topic}`);
    }
  }

  /** Call it on every object before it goes on the bus. */
  conceal(object: KubeObject, cluster: string): void {
    for (const secrets of this.#fleets.values()) secrets.conceal(object, cluster === "default");
  }
}
