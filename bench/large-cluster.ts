import { randomUUID } from "node:crypto";
import { kinds } from "../libs/sdk/index.js";
import { Cluster, padding } from "./cluster.js";

export const CHILDREN_PER_OWNER = 10;
/** The default cap does not hold these objects. */
export const LARGE_BUS = { maxBytes: "4Gi" } as const;

const numbered = (index: number): string => String(index).padStart(6, "0");
export const objectName = (index: number): string => `object-${numbered(index)}`;
export const ownerName = (index: number): string => `owner-${numbered(index)}`;

/** A ConfigMap of 2 KB that needs no write from the `echo` controller. */
export function childOf(owner: { name: string; uid: string }, name: string): object {
  const ownerReferences = [{ apiVersion: "v1", kind: "ServiceAccount", ...owner, controller: true }];
  return {
    metadata: { name, annotations: { echo: "0" }, ownerReferences },
    data: { value: "0", padding: padding(2000) },
  };
}

/** The names are equally long, so that the objects are equally large. Only in `owned` do their owners exist. */
type Namespace = "empty" | "tenth" | "owned" | "other";

/** One API server for all the large measures of a run, since filling it takes minutes. They leave it as they found it. */
export class LargeCluster {
  static #shared: LargeCluster | undefined;
  readonly #counts = new Map<Namespace, number>();

  static async shared(): Promise<LargeCluster> {
    return (LargeCluster.#shared ??= new LargeCluster(await Cluster.start()));
  }

  static async stop(): Promise<void> {
    await LargeCluster.#shared?.cluster.stop();
    LargeCluster.#shared = undefined;
  }

  private constructor(readonly cluster: Cluster) {}

  /** The objects of all namespaces. */
  get size(): number {
    return [...this.#counts.values()].reduce((total, count) => total + count, 0);
  }

  /** Makes a namespace with this many objects, unless an earlier measure has. */
  async fill(namespace: Namespace, count: number): Promise<void> {
    if (this.#counts.has(namespace)) return;
    const { cluster } = this;
    await cluster.addNamespace(namespace);
    if (namespace === "owned") {
      const make = (index: number): object => {
        const children = String(Math.min(CHILDREN_PER_OWNER, count - index * CHILDREN_PER_OWNER));
        return { metadata: { name: ownerName(index), annotations: { children } } };
      };
      await cluster.populate(kinds.ServiceAccount, Math.ceil(count / CHILDREN_PER_OWNER), make, namespace);
    }
    const owners = await cluster.list(kinds.ServiceAccount, namespace);
    const uids = new Map(owners.map(({ metadata }) => [metadata.name, metadata.uid]));
    const make = (index: number): object => {
      const name = ownerName(Math.floor(index / CHILDREN_PER_OWNER));
      return childOf({ name, uid: uids.get(name) ?? randomUUID() }, objectName(index));
    };
    await cluster.populate(kinds.ConfigMap, count, make, namespace);
    this.#counts.set(namespace, count);
  }
}
