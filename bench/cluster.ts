import { randomBytes } from "node:crypto";
import { KubeClient } from "../libs/cluster/client.js";
import { listPages, watch, type WatchNotice } from "../libs/cluster/list-watch.js";
import { linkedAbort } from "../libs/platform/abort.js";
import type { Source } from "../libs/protocol/source.js";
import type { Kind, KubeObject } from "../libs/sdk/index.js";
import { KubeApiError, startKube, waitFor, type LocalKube } from "../libs/tooling/stack/index.js";
import { inParallel } from "./in-parallel.js";
import { progress } from "./measure.js";

export const NAMESPACE = "bench";
export const WRITE_VERBS = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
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

function pathOf({ apiVersion, plural }: Kind, namespace: string): string {
  return `/${apiVersion === "v1" ? "api" : "apis"}/${apiVersion}/namespaces/${namespace}/${plural}`;
}

/** A fresh API server, as the benchmark sees it from outside. */
export class Cluster {
  readonly #client: KubeClient;
  readonly #stopped = new AbortController();

  static async with<T>(use: (cluster: Cluster) => Promise<T>): Promise<T> {
    const cluster = await Cluster.start();
    try {
      await cluster.addNamespace(NAMESPACE);
      return await use(cluster);
    } finally {
      await cluster.stop();
    }
  }

  static async start(): Promise<Cluster> {
    return new Cluster(await startKube());
  }

  private constructor(readonly kube: LocalKube) {
    this.#client = new KubeClient("default", { kubeconfig: kube.kubeconfig });
  }

  stop(): Promise<void> {
    this.#stopped.abort();
    return this.kube.stop();
  }

  async addNamespace(name: string): Promise<void> {
    await this.#call("POST", "/api/v1/namespaces", { metadata: { name } });
  }

  create(kind: Kind, body: object, namespace = NAMESPACE): Promise<unknown> {
    return this.#call("POST", pathOf(kind, namespace), body);
  }

  patch(kind: Kind, name: string, body: object, namespace = NAMESPACE): Promise<unknown> {
    return this.#call("PATCH", `${pathOf(kind, namespace)}/${name}`, body);
  }

  delete(kind: Kind, name: string, namespace = NAMESPACE): Promise<unknown> {
    return this.#call("DELETE", `${pathOf(kind, namespace)}/${name}`);
  }

  deleteAll(kind: Kind, labelSelector: string): Promise<unknown> {
    return this.#call("DELETE", `${pathOf(kind, NAMESPACE)}?labelSelector=${labelSelector}`);
  }

  async populate(kind: Kind, count: number, make: (index: number) => object, namespace = NAMESPACE): Promise<void> {
    await inParallel(count, 32, (index) => {
      if (index % 10_000 === 0 && count >= 10_000) progress(`  creating ${kind.plural}: ${index} of ${count}`);
      return this.create(kind, make(index), namespace);
    });
  }

  /** Until the API server has filled its cache of a kind, it refuses a list with a selector. */
  async cached(kind: Kind): Promise<void> {
    const path = `${pathOf(kind, NAMESPACE)}?resourceVersion=0&labelSelector=none`;
    await waitFor(`the API server's cache of ${kind.plural}`, () => this.#call("GET", path));
  }

  async list<T extends KubeObject>(kind: Kind<T>, namespace = NAMESPACE): Promise<T[]> {
    const all: KubeObject[] = [];
    for await (const { objects } of listPages(this.#client, sourceOf(kind, namespace), WATCH_MS, this.#stopped.signal))
      all.push(...objects);
    return all as T[];
  }

  /** Follows changes from now on with one watch, until the result is called. If that fails, so does the benchmark. */
  async follow(kind: Kind, listener: Listener, namespace = NAMESPACE): Promise<() => void> {
    const ended = linkedAbort(this.#stopped.signal);
    const { signal } = ended;
    const path = `${pathOf(kind, namespace)}?limit=1`;
    let version = ((await this.#call("GET", path)) as KubeObject).metadata.resourceVersion;
    const run = async (): Promise<void> => {
      for (;;) {
        for await (const notices of watch(this.#client, sourceOf(kind, namespace), version, WATCH_MS, signal)) {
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
    return () => ended.abort();
  }

  /** How many such requests the API server has answered, by its own metrics. */
  requests(kind: Kind, verbs: readonly string[]): Promise<number> {
    return this.#metric("apiserver_request_total", kind, verbs);
  }

  /** The size of its answers to lists. */
  listedBytes(kind: Kind): Promise<number> {
    return this.#metric("apiserver_response_sizes_sum", kind, ["LIST"]);
  }

  async #metric(name: string, { plural }: Kind, verbs: readonly string[]): Promise<number> {
    return String(await this.#call("GET", "/metrics"))
      .split("\n")
      .filter((line) => line.startsWith(`${name}{`) && line.includes(`,resource="${plural}"`))
      .filter((line) => verbs.some((verb) => line.includes(`verb="${verb}"`)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }

  async #call(method: string, path: string, body?: object): Promise<unknown> {
    const response = await this.kube.request(method, path, body);
    if (response.status >= 300) throw new KubeApiError(`${method} ${path}`, response.status, response.body);
    return response.body;
  }
}

const sourceOf = ({ apiVersion, kind, plural, namespaced }: Kind, namespace: string): Source => ({
  id: plural,
  cluster: "default",
  apiVersion,
  kind,
  plural,
  namespaced,
  namespace,
});
