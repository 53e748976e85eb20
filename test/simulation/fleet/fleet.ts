import type { Call } from "../../../libs/cluster/cluster.js";
import type { Connect, FleetSettings } from "../../../libs/cluster/fleet-secrets.js";
import { MemoryApiServer, type ClusterChange } from "../../../libs/cluster/memory/memory-api-server.js";
import { MemoryClient } from "../../../libs/cluster/memory/memory-client.js";
import type { ObjectStore, TestObject } from "../../../libs/cluster/memory/object-store.js";
import type { Clock } from "../../../libs/platform/clock.js";
import { kinds, type Kind } from "../../../libs/sdk/index.js";
import { NAMESPACE } from "../../chaos/kinds.js";
import { ANCHOR_LABEL } from "../world/controllers.js";
import type { SimNetwork } from "../world/network.js";
import { Apple, Census, Pear } from "./controllers.js";

export const FLEET_SETTINGS: FleetSettings = {
  namespace: "fleet",
  selector: "",
  key: "value",
  suffix: "",
  reserved: ["default"],
};
/** Of each kind in each cluster. More than the first page of a list. */
export const SPOKE_ANCHORS = 18;

export const refOf = ({ apiVersion, kind }: Kind, name: string, namespace = NAMESPACE): TestObject => ({
  apiVersion,
  kind,
  metadata: { name, namespace },
});

export interface Spoke {
  readonly name: string;
  server: MemoryApiServer;
  address: string;
  /** The rest of its kubeconfig. `bad` is refused. */
  token: string;
  isMember: boolean;
  /** It has left the fleet before, or another cluster has taken its name. Earlier writes are then not waited for. */
  hasStrayed: boolean;
  /** How many faults keep it down. */
  down: number;
  /** Requests that it has answered, by verb. */
  readonly requests: Record<string, number>;
}

export interface FleetOptions {
  readonly clock: Clock;
  readonly hub: ObjectStore;
  readonly onChange: (spoke: string, change: ClusterChange) => void;
}

/** Further API servers in memory, and their Secrets in the hub. */
export class Fleet {
  readonly spokes = new Map<string, Spoke>();
  /** By address. */
  readonly #servers = new Map<string, MemoryApiServer>();
  readonly #networks: { readonly address: string; readonly network: SimNetwork }[] = [];
  #serial = 0;

  constructor(private readonly options: FleetOptions) {}

  /** Makes it, if it is new. That does not put it into the fleet. */
  spoke(name: string): Spoke {
    const known = this.spokes.get(name);
    if (known) return known;
    const server = this.#newServer(name);
    const spoke = {
      name,
      server,
      address: name,
      token: "first",
      isMember: false,
      hasStrayed: false,
      down: 0,
      requests: {},
    };
    this.spokes.set(name, spoke);
    this.#servers.set(spoke.address, server);
    return spoke;
  }

  /** Makes its Secret agree with it. */
  update(name: string, change: Partial<Pick<Spoke, "isMember" | "token">>): void {
    const { address, token, isMember } = Object.assign(this.spoke(name), change);
    const { hub } = this.options;
    const ref = refOf(kinds.Secret, name, FLEET_SETTINGS.namespace);
    const stored = hub.get(ref);
    if (isMember) hub.put({ ...ref, ...{ data: { value: btoa(`${address} ${token}`) } } });
    else if (stored) hub.delete(stored);
    this.spoke(name).hasStrayed ||= !isMember;
  }

  /** Another cluster takes its name. At the same address, only what it holds can tell. */
  replace(name: string, where: "same-address" | "new-address"): void {
    const spoke = this.spoke(name);
    if (where === "same-address") spoke.server.stop();
    [spoke.server, spoke.hasStrayed] = [this.#newServer(name), true];
    if (spoke.down > 0) spoke.server.stop();
    if (where === "new-address") spoke.address = `${name}-${this.#serial}`;
    this.#servers.set(spoke.address, spoke.server);
    this.update(name, {});
  }

  /** What lies between each service and the cluster. */
  networksTo(name: string): SimNetwork[] {
    return this.#networks.flatMap(({ address, network }) => (address === this.spoke(name).address ? network : []));
  }

  /** For one process. */
  connector(networkFor: (address: string) => SimNetwork, onSend: (call: Call) => void): Connect {
    const own = new Map<string, SimNetwork>();
    return (_, name, kubeconfig) => {
      const [address = "", token] = kubeconfig.split(" ");
      if (token === "bad") throw new Error("Its kubeconfig is refused.");
      const network = own.get(address) ?? networkFor(address);
      if (!own.has(address)) this.#networks.push({ address, network });
      own.set(address, network);
      const { requests } = this.spoke(name);
      const behind: Pick<MemoryApiServer, "handle" | "hangUp"> = {
        handle: (call, responder) => {
          requests[call.verb] = (requests[call.verb] ?? 0) + 1;
          this.#servers.get(address)?.handle(call, responder);
        },
        hangUp: (responder) => this.#servers.get(address)?.hangUp(responder),
      };
      return new MemoryClient(behind, network, onSend, name, new URL(`memory://${address}`));
    };
  }

  #newServer(name: string): MemoryApiServer {
    const { clock, onChange } = this.options;
    const served = [kinds.ConfigMap, Census, Apple, Pear];
    const server = new MemoryApiServer({
      clock,
      kinds: served,
      serial: ++this.#serial,
      onChange: (change) => onChange(name, change),
    });
    for (const kind of [kinds.ConfigMap, Apple, Pear]) {
      for (let index = 0; index < SPOKE_ANCHORS; index++) {
        const ref = refOf(kind, `anchor${index}`);
        server.store.put({ ...ref, metadata: { ...ref.metadata, labels: { [ANCHOR_LABEL]: "yes" } } });
      }
    }
    return server;
  }
}
