import type { KubeObject, ObjectKey } from "../sdk/object.js";

/** Fixed by the format: stored subjects and checkpoints depend on it. */
export const PARTITIONS = 32;

/** `namespace/name`, or `name` alone. In another cluster, `cluster/namespace/name`. Kubernetes allows no slash in any. */
export function keyOf({ name, namespace, cluster }: ObjectKey): string {
  if (cluster !== undefined) return `${cluster}/${namespace ?? ""}/${name}`;
  return namespace ? `${namespace}/${name}` : name;
}

export function parseKey(key: string): ObjectKey {
  const slash = key.indexOf("/");
  if (slash < 0) return { name: key };
  const second = key.indexOf("/", slash + 1);
  if (second < 0) return { namespace: key.slice(0, slash), name: key.slice(slash + 1) };
  const [cluster, namespace, name] = [key.slice(0, slash), key.slice(slash + 1, second), key.slice(second + 1)];
  return namespace ? { cluster, namespace, name } : { cluster, name };
}

/** FNV-1a over UTF-16 code units, folded so that names that differ in one digit spread evenly. */
export function partitionOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  return ((hash ^ (hash >>> 13)) >>> 0) % PARTITIONS;
}

/**
 * In a source that is partitioned by owner, an object has a subject in each partition that it has been in. Each is
 * folded by itself, under this name, so that what one partition shows never depends on another.
 */
export function placedKey(partition: number, key: string): string {
  return `/${partition}/${key}`;
}

const isPlaced = (key: string): boolean => key.startsWith("/");

export function plainKey(key: string): string {
  return isPlaced(key) ? key.slice(key.indexOf("/", 1) + 1) : key;
}

/** The partition of a key in a source's cache, which may be a placed one. */
export function partitionOfCached(key: string): number {
  return isPlaced(key) ? Number.parseInt(key.slice(1), 10) : partitionOf(key);
}

/** Identifies an object among all kinds that one controller sees. */
export function objectId(type: { readonly apiVersion: string; readonly kind: string }, key: string): string {
  return `${type.apiVersion} ${type.kind} ${key}`;
}

/** Names one version of one object. All services log it as `change`. */
export function changeId({ metadata }: KubeObject): string {
  return `${metadata.uid.slice(0, 8)}-${metadata.resourceVersion}`;
}

/** Whether a resourceVersion can be put in order with others. */
export const isOrdered = (version: string): boolean => /^\d+$/.test(version);

/**
 * Whether resourceVersion `a` is `b` or later. Versions of one resource are decimal numbers that rise; anything else
 * can only be compared for equality.
 */
export function isAtLeast(a: string, b: string): boolean {
  if (a === b) return true;
  if (!isOrdered(a) || !isOrdered(b)) return false;
  return a.length === b.length ? a > b : a.length > b.length;
}
