import type { Call, Cluster } from "../../cluster/cluster.js";
import { hasStatus } from "../../cluster/errors.js";
import type { Resource } from "../../cluster/resource.js";

export const SILENCE_MS = 5000;

/** All that the checks ask of a cluster. None of it stores anything. */
export class ClusterReader {
  readonly #got = new Map<string, Promise<unknown>>();

  constructor(readonly client: Cluster) {}

  /** `undefined` if it is not there. Each object is asked for once. */
  get<T>(resource: Resource | undefined): Promise<T | undefined> {
    const key = JSON.stringify(resource ?? null);
    const asking =
      this.#got.get(key) ??
      this.#call({ verb: "get", resource }).catch((error: unknown) => {
        if (!hasStatus(error, 404)) throw error;
      });
    this.#got.set(key, asking);
    return asking as Promise<T | undefined>;
  }

  async list<T>(resource: Resource, query: Call["query"]): Promise<T[]> {
    return (await this.#call<{ items: T[] | null }>({ verb: "list", resource, query })).items ?? [];
  }

  /** A question that is put by creating an object which the server does not keep. Resolves to its `status`. */
  async review<T>(apiVersion: string, plural: string, spec?: object): Promise<T> {
    return (await this.#call<{ status: T }>({ verb: "create", resource: { apiVersion, plural }, body: { spec } }))
      .status;
  }

  /** A write that passes through admission, and is then dropped. */
  async dryRun(verb: "create" | "patch", resource: Resource, body: object, silenceMs: number): Promise<void> {
    const contentType = verb === "patch" ? "application/merge-patch+json" : undefined;
    await this.#call({ verb, resource, body, contentType, silenceMs, query: { dryRun: "All" } });
  }

  /** Has the API server ask a Service for `/`. */
  async proxy(namespace: string, service: string, port: number): Promise<void> {
    const name = `https:${service}:${port}`;
    const resource = { apiVersion: "v1", plural: "services", namespace, name, subresource: "proxy", path: "" };
    await this.client.text({ verb: "get", resource, silenceMs: SILENCE_MS });
  }

  #call<T>(call: Call): Promise<T> {
    return this.client.call<T>({ silenceMs: SILENCE_MS, ...call });
  }
}
