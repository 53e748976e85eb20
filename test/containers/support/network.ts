// The addresses of a node. They exist only inside its sandbox, so any number of nodes can have the same.
import type { Sandbox } from "./sandbox.js";

export type Family = "IPv4" | "IPv6";

export interface Network {
  readonly node: string;
  readonly prefixLength: number;
  readonly pods: string;
  readonly services: string;
  /** The address of the `kubernetes` Service. */
  readonly apiServer: string;
  readonly any: string;
  readonly forwarding: string;
}

export const NETWORKS: Record<Family, Network> = {
  IPv4: {
    node: "10.200.0.1",
    prefixLength: 24,
    pods: "10.244.0.0/24",
    services: "10.96.0.0/16",
    apiServer: "10.96.0.1",
    any: "0.0.0.0",
    forwarding: "ipv4/ip_forward",
  },
  IPv6: {
    node: "fd00:200::1",
    prefixLength: 64,
    pods: "fd00:244::/64",
    services: "fd00:96::/112",
    apiServer: "fd00:96::1",
    any: "::",
    forwarding: "ipv6/conf/all/forwarding",
  },
};

/** A bridge is up only while it has a port. The default route leads nowhere, but traffic to a Service needs one. */
export async function setUpNetwork(sandbox: Sandbox, { node, prefixLength, any, forwarding }: Network): Promise<void> {
  const script = `[ ! -d /proc/sys/net/ipv6 ] || echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
ip link add node0 type bridge
ip link add port0 master node0 type veth peer name port1
for link in node0 port0 port1; do ip link set $link up; done
ip address add ${node}/${prefixLength} dev node0
ip route add ${any}/0 dev node0
echo 1 > /proc/sys/net/${forwarding}`;
  await sandbox.run("sh", ["-ec", script]);
}
