import { addressOf, type Call, type Cluster } from "../../libs/cluster/cluster.js";
import { notReady } from "../../libs/core/writes/answers.js";
import type { Clock } from "../../libs/platform/clock.js";
import { objectSchema } from "../../libs/protocol/format.js";
import { addressIn } from "../../libs/protocol/roster.js";
import type { Target } from "../../libs/protocol/write.js";
import type { Fleets } from "../../libs/runtime/host/fleets.js";
import { ClusterDownError, RemoteCluster } from "./remote-cluster.js";

/** The watcher that told of a cluster has a watch of its own on the Secrets, and may be a little ahead. */
const [PATIENCE_MS, LOOK_EVERY_MS] = [2000, 20];

/** The same cluster, whose answers hold no fleet's credentials. */
export function concealing(client: Cluster, fleets: Fleets): Cluster {
  return {
    cluster: client.cluster,
    server: client.server,
    text: (call) => client.text(call),
    stream: (call) => client.stream(call),
    async call<T>(call: Call): Promise<T> {
      const answer = await client.call<T>(call);
      const object = call.resource?.plural === "secrets" ? objectSchema.safeParse(answer).data : undefined;
      if (object) fleets.conceal(object, client.cluster);
      return answer;
    },
  };
}

/** Finds the cluster that a run meant. */
export class Remotes {
  readonly #known = new WeakMap<Cluster, { readonly address: string; readonly client: Cluster }>();

  constructor(
    private readonly fleets: Fleets,
    private readonly clock: Clock,
    private readonly stopping: AbortSignal,
  ) {}

  /** Throws `ClusterDownError`. */
  async clientFor(target: Target): Promise<Cluster> {
    const { cluster = "", remote = "", incarnation } = target;
    if (incarnation === undefined) throw new ClusterDownError(notReady(target).message);
    const set = this.fleets.setOf(remote);
    for (let waitedMs = 0; ; waitedMs += LOOK_EVERY_MS) {
      const { client, problem = set?.problem } = set?.clusters.get(cluster) ?? {};
      const found = client && this.#wrap(client);
      // Each process has its own kubeconfig for a configured cluster, and may know it by another address.
      if (found && (remote === cluster || found.address === addressIn(incarnation))) return found.client;
      const why = found ? "Its Secret names another address now." : (problem ?? `It is not in ${remote} any more.`);
      if (waitedMs >= PATIENCE_MS) throw new ClusterDownError(`Cluster "${cluster}" cannot be used. ${why}`);
      await this.clock.pause(LOOK_EVERY_MS, this.stopping);
    }
  }

  #wrap(client: Cluster): { readonly address: string; readonly client: Cluster } {
    const known = this.#known.get(client) ?? {
      address: addressOf(client),
      client: concealing(new RemoteCluster(client, this.clock, this.stopping), this.fleets),
    };
    this.#known.set(client, known);
    return known;
  }
}
