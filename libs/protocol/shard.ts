// A source with `across` is one source to its readers, with one position, and many list-and-watches to the watchers:
// a shard for each cluster, and in a family for each kind there. Its roster says which shards are whole.
import { groupOf } from "../sdk/kind.js";
import type { KubeObject, ObjectKey } from "../sdk/object.js";
import { keyOf } from "./key.js";
import { isRoster } from "./roster.js";
import type { Source } from "./source.js";

export interface KindName {
  readonly apiVersion: string;
  readonly kind: string;
}

const KIND_NAME = /^([a-z0-9][a-z0-9.-]{0,252}\/)?[a-z0-9]{1,63} [A-Za-z][A-Za-z0-9-]{0,62}$/;

/** Whether it is fit to stand in a URL and in a shard's name. */
export const isKindName = ({ apiVersion, kind }: KindName): boolean => KIND_NAME.test(`${apiVersion} ${kind}`);

export const isSharded = (source: Source): boolean => source.across !== undefined && !isRoster(source);

/** The fleet or the cluster that its objects are in, unless that is the reader's own. Such objects say their cluster. */
export function remoteOf({ across, cluster }: Pick<Source, "across" | "cluster">): string | undefined {
  return across === "fleet" || across === "cluster" ? cluster : undefined;
}

export function isInFamily({ groups = [] }: Source, { apiVersion }: Pick<KindName, "apiVersion">): boolean {
  return groups.includes("*") || groups.includes(groupOf(apiVersion));
}

export function hasKind(source: Source, type: KindName): boolean {
  return source.groups ? isInFamily(source, type) : type.kind === source.kind && type.apiVersion === source.apiVersion;
}

/** Whether the object is of the source's kind, and in its place. Of a fleet's objects, the roster says which count. */
export function isPlacedIn(
  source: Source,
  object: KindName & { readonly metadata: Pick<ObjectKey, "cluster"> },
): boolean {
  const { cluster } = object.metadata;
  if (!hasKind(source, object) || isRoster(source)) return false;
  return source.across === "fleet" ? cluster !== undefined : cluster === remoteOf(source);
}

/** `east`, or in a family `east apps:v1 Deployment`. Like a cluster's name, it has no slash. */
export function shardName(source: Source, cluster: string | undefined, { apiVersion, kind }: KindName): string {
  const place = cluster ?? source.cluster;
  return source.groups ? `${place} ${apiVersion.replace("/", ":")} ${kind}` : place;
}

export function parseShard(shard: string): { readonly cluster: string; readonly type?: KindName } {
  const [cluster = "", version, kind] = shard.split(" ");
  return version && kind ? { cluster, type: { apiVersion: version.replace(":", "/"), kind } } : { cluster };
}

export const shardOf = (source: Source, object: KubeObject): string =>
  shardName(source, object.metadata.cluster, object);

/** The key under which a source holds an object. In a sharded one, the shard has the place of the cluster. */
export function storedKey(source: Source, type: KindName, { name, namespace, cluster }: ObjectKey): string {
  return keyOf({ name, namespace, cluster: isSharded(source) ? shardName(source, cluster, type) : undefined });
}
