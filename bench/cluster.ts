import { randomBytes } from "node:crypto";
import { KubeClient } from "../libs/cluster/client.js";
import { listPages, watch, type WatchNotice } from "../libs/cluster/list-watch.js";
import type { Source } from "../libs/protocol/source.js";
import type { Kind, KubeObject } from "../libs/sdk/index.js";
import { KubeApiError, startKube, type LocalKube } from "../libs/tooling/stack/index.js";
import { inParallel } from "./in-parallel.js";
import { progress } from "./measure.js";

export const NAMESPACE = "bench";
const WATCH_MS = 600_000;

/** Hears of a change, with the `performance.now()` at which it arrived. */
export type Listener = (notice: WatchNotice, atMs: number) => void;

export const configMap = (
  name: string,
  data: Record<string, string>,
  annotations?: Record<string, string>,
): object => ({
  metadata: { name, annotations },
  data,
});

/** Text that does not compress away. */
export const padding = (bytes: number): string => randomBytes(bytes * 0.75).toString("base64");

/** A fresh API server, as the benchmark sees it from outside. */
export class Cluster {
  readonly #client: KubeClient;
  readonly #stopped = new AbortController();

  static async with<T>(use: (cluster: Cluster) => Promise<T>): Promise<T> {
    const cluster = new Cluster(await startKube());
    try {
      await cluster.addNamespace(NAMESPACE);
      return await use(cluster);
    } finally {
      cluster.#stopped.abort();
      await cluster.kube.stop();
    }
  }

  private constructor(readonly kube: LocalKube) {
    this.#client = new KubeClient("default", { kubeconfig: kube.kubeconfig });
  }

  async addNamespace(name: string): Promise<void> {
    await this.#call("POST", "/api/v1/namespaces", { metadata: { name } });
  }

  create({ plural }: Kind, body: object, namespace = NAMESPACE): Promise<unknown> {
    return this.#call("POST", `/api/v1/namespaces/${namespace}/${plural}`, body);
  }

  patch({ plural }: Kind, name: string, body: object, namespace = NAMESPACE): Promise<unknown> {
    return this.#call("PATCH", `/api/v1/namespaces/${namespace}/${plural}/${name}`, body);
  }

  delete({ plural }: Kind, name: string): Promise<unknown> {
    return this.#call("DELETE", `/api/v1/namespaces/${NAMESPACE}/${plural}/${name}`);
  }

  async populate(kind: Kind, count: number, make: (index: number) => object, namespace = NAMESPACE): Promise<void> {
    await inParallel(count, 32, (index) => {
      if (index % 10_000 === 0 && count >= 10_000) progress(`  creating ${kind.plural}: ${index} of ${count}`);
      return this.create(kind, make(index), namespace);
    });
  }

  async list<T extends KubeObject>(kind: Kind<T>): Promise<T[]> {
    const all: KubeObject[] = [];
    for await (const { objects } of listPages(this.#client, sourceOf(kind), WATCH_MS, this.#stopped.signal))
      all.push(...objects);
    return all as T[];
  }

  /** Follows changes from now on with one watch. If that fails, so does the benchmark. */
  async follow(kind: Kind, listener: Listener): Promise<void> {
    const { signal } = this.#stopped;
    const path = `/api/v1/namespaces/${NAMESPACE}/${kind.plural}?limit=1`;
    let version = ((await this.#call("GET", path)) as KubeObject).metadata.resourceVersion;
    const run = async (): Promise<void> => {
      for (;;) {
        for await (const notices of watch(this.#client, sourceOf(kind), version, WATCH_MS, signal)) {
          const atMs = performance.now();
          for (const notice of notices) {
            version = notice.object.metadata.resourceVersion;
            if (notice.type !== "BOOKMARK") listener(notice, atMs);
          }
        }
      }
    };
    void run().catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
  }

  /** How many such requests the API server has answered, by its own metrics. */
  async requests({ plural }: Kind, verbs: readonly string[]): Promise<number> {
    return String(await this.#call("GET", "/metrics"))
      .split("\n")
      .filter((line) => line.startsWith("apiserver_request_total{") && line.includes(`,resource="${plural}"`))
      .filter((line) => verbs.some((verb) => line.includes(`verb="${verb}"`)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }

  async #call(method: string, path: string, body?: object): Promise<unknown> {
    const response = await this.kube.request(method, path, body);
    if (response.status >= 300) throw new KubeApiError(`${method} ${path}`, response.status, response.body);
    return response.body;
  }
}

const sourceOf = ({ apiVersion, kind, plural, namespaced }: Kind): Source => ({
  id: plural,
  cluster: "default",
  apiVersion,
  kind,
  plural,
  namespaced,
  namespace: NAMESPACE,
});
