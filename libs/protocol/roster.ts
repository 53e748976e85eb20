// Which clusters a fleet has, and how far each can be trusted. A roster is a source like any other, so it is ordered with
// the events that it vouches for, and is replayed with them. It holds no credential.
import { z } from "zod";
import { fieldOf } from "../sdk/merge-patch.js";
import type { KubeObject } from "../sdk/object.js";
import { defineSource, type Source } from "./source.js";

export const ROSTER_KIND = {
  apiVersion: "kube-reckon/v1",
  kind: "FleetCluster",
  plural: "fleetclusters",
  namespaced: false,
} as const;

const shardStateSchema = z.object({
  /** `stale`: whole, but its watch is not open. `absent`: the cluster does not serve the kind. */
  state: z.enum(["unlisted", "current", "stale", "absent"]),
  problem: z.string().optional(),
  /** In a family: what discovery said of the kind. */
  kind: z.object({ plural: z.string(), namespaced: z.boolean(), statusSubresource: z.boolean() }).optional(),
});
export type ShardState = z.infer<typeof shardStateSchema>;

const clusterStatusSchema = z.object({
  /** Of the installation. */
  generation: z.string(),
  /** The hash of its address, a dash, and a part that changes when another cluster is found there. */
  incarnation: z.string().optional(),
  /** Why it cannot be used at all. */
  problem: z.string().optional(),
  /** By `stateName`. */
  shards: z.record(z.string(), shardStateSchema),
});
export type ClusterStatus = z.infer<typeof clusterStatusSchema>;

export const isRoster = ({ apiVersion }: Pick<Source, "apiVersion">): boolean => apiVersion === ROSTER_KIND.apiVersion;

/** The roster that vouches for this source's shards. */
export function rosterOf({ cluster, across }: Pick<Source, "cluster" | "across">): Source {
  return defineSource({ cluster, across, ...ROSTER_KIND });
}

export const stateName = (source: Pick<Source, "id">, shard: string): string => `${source.id} ${shard}`;

export function parseStateName(name: string): readonly [source: string, shard: string] {
  const space = name.indexOf(" ");
  return [name.slice(0, space), name.slice(space + 1)];
}

export const addressIn = (incarnation: string | undefined): string | undefined => incarnation?.split("-")[0];

const parsed = new WeakMap<KubeObject, ClusterStatus>();
const UNREADABLE: ClusterStatus = { generation: "", problem: "Its entry in the log cannot be read.", shards: {} };

export function statusIn(entry: KubeObject): ClusterStatus {
  const status = parsed.get(entry) ?? clusterStatusSchema.safeParse(fieldOf(entry, "status")).data ?? UNREADABLE;
  parsed.set(entry, status);
  return status;
}

export function rosterEntry(
  metadata: Pick<KubeObject["metadata"], "name" | "uid" | "resourceVersion" | "labels">,
  status: ClusterStatus,
): KubeObject {
  return { apiVersion: ROSTER_KIND.apiVersion, kind: ROSTER_KIND.kind, metadata, ...{ status } };
}
