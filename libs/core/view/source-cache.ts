import { cacheKeyOf, hasPassed, type Marker, type ObjectEvent } from "../../protocol/event.js";
import { parseKey } from "../../protocol/key.js";
import type { KubeObject } from "../../sdk/object.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import { Store, type Entry } from "./store.js";

export type CachedEvent = Pick<ObjectEvent, "type" | "object" | "applied" | "listed" | "key" | "partition">;
type Scope = (object: KubeObject) => boolean;

const EVERYTHING: Scope = () => true;

/** What an event leaves under its object's key. */
export function entryAfter(
  { type, object, applied }: CachedEvent,
  seq: number,
  inScope = EVERYTHING,
): Entry | undefined {
  return type !== "delete" && inScope(object) ? { object, seq, applied } : undefined;
}

/** What a controller's triggers are told of an event, given the state that it replaced. */
export function changeOf(
  event: CachedEvent,
  old: KubeObject | undefined,
  inScope = EVERYTHING,
): WatchEvent | undefined {
  const { type, object, listed } = event;
  // As on a watch, an object that leaves the scope is deleted in the last state that was inside it.
  if (!inScope(object)) return old && { type: "delete", object: old };
  if (type === "delete") return { type, object };
  if (old?.metadata.uid !== object.metadata.uid) return { type: "create", object };
  // A list stores an unchanged object again to encrypt it with a new key, or to cover garbage.
  const unchanged = listed && old.metadata.resourceVersion === object.metadata.resourceVersion;
  return unchanged ? undefined : { type: "update", old, object };
}

export interface SourceCacheOptions {
  /** Narrows the events of a wider source. */
  readonly inScope?: Scope;
  /** If given, markers of other generations do not count. */
  readonly generation?: string;
}

/** One source's current objects, folded from its events. */
export class SourceCache {
  readonly store = new Store();
  /** Recent deletions. They tell a late response, or a state that is still being loaded, that it is out of date. */
  readonly deletions = new Map<string, { readonly seq: number; readonly resourceVersion: string }>();
  marker: Marker | undefined;
  /** By shard. */
  readonly shardMarkers = new Map<string, Marker>();

  constructor(private readonly options: SourceCacheOptions = {}) {}

  /** Whether the store shows the whole source. */
  get listed(): boolean {
    const { marker } = this;
    return marker?.listed === true && marker.generation === (this.options.generation ?? marker.generation);
  }

  /** Whether the cluster lacks the kind. The store may still hold objects that it once had. */
  get absent(): boolean {
    const { marker } = this;
    return marker?.absent === true && marker.generation === (this.options.generation ?? marker.generation);
  }

  /** Whether keys may run on it: it is listed, or the cluster lacks a kind that they can do without. */
  isKnown(optional: boolean): boolean {
    return this.listed || (optional && this.absent);
  }

  /** Takes in the marker of one of its shards. */
  markShard(marker: Marker): void {
    const { shard = "" } = marker.source;
    if (!marker.dropped) return void this.shardMarkers.set(shard, marker);
    this.shardMarkers.delete(shard);
    for (const key of this.deletions.keys()) if (parseKey(key).cluster === shard) this.deletions.delete(key);
  }

  /** Every change to this object up to this resourceVersion has been folded. */
  versionFor(key: string): string {
    return this.#markerFor(key)?.resourceVersion ?? "";
  }

  /** Folds an event, unless a later one of its object is in already. Returns what the triggers are to be told. */
  apply(event: CachedEvent, seq: number): WatchEvent | undefined {
    const { inScope } = this.options;
    const { metadata } = event.object;
    const key = cacheKeyOf(event);
    const old = this.store.get(key);
    if (seq <= (old?.seq ?? this.deletions.get(key)?.seq ?? 0)) return undefined;
    const entry = entryAfter(event, seq, inScope);
    if (entry) {
      this.store.set(key, entry);
      this.deletions.delete(key);
    } else {
      this.store.delete(key);
      this.deletions.set(key, { seq, resourceVersion: metadata.resourceVersion });
    }
    return changeOf(event, old?.object, inScope);
  }

  /** Forgets the deletions that the marker has passed. */
  forgetDeletions(): void {
    for (const [key, deletion] of this.deletions) {
      const marker = this.#markerFor(key);
      if (marker && hasPassed(marker, deletion)) this.deletions.delete(key);
    }
  }

  #markerFor(key: string): Marker | undefined {
    const shard = this.shardMarkers.size > 0 ? parseKey(key).cluster : undefined;
    const marker = shard === undefined ? this.marker : this.shardMarkers.get(shard);
    return this.listed && marker?.listed ? marker : undefined;
  }
}
