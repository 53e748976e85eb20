import { ObjectStore, refOf } from "../../cluster/memory/object-store.js";
import { isAtLeast, keyOf, objectId } from "../../protocol/key.js";
import type { KeptObject } from "../../protocol/memo.js";
import { isRoster } from "../../protocol/roster.js";
import { isPlacedIn, remoteOf } from "../../protocol/shard.js";
import { isSelective, type Source } from "../../protocol/source.js";
import { targetId, type Target } from "../../protocol/write.js";
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { wouldShow } from "../replay/cover.js";
import type { Snapshot } from "./snapshot.js";

/**
 * How well an object, or its absence, is known. `watched`: as the cluster has it. `last-seen`: as a fetch or a write
 * last showed it. `metadata`: only that much of it.
 */
export type Knowledge = "watched" | "last-seen" | "metadata" | "unknown";

export const idOf = (object: KubeObject): string => objectId(object, keyOf(object.metadata));

/** The objects of one cluster that the log has, and what it does not know of them. */
export class KnownCluster {
  readonly store: ObjectStore;
  readonly #sources: readonly Source[];
  /** Of the objects that are not simply watched, by ID. */
  readonly #knowledge = new Map<string, Knowledge>();
  readonly #seenAbsent = new Set<string>();

  constructor(name: string, { sources: all, memos }: Snapshot, kinds: readonly Kind[], nowMs: () => number) {
    const store = (this.store = new ObjectStore({ kinds, nowMs, onChange: () => undefined }));
    // An object in another cluster says so, and has an ID of its own.
    const sources = all.filter(({ source }) => !isRoster(source) && (source.cluster === name || remoteOf(source)));
    this.#sources = sources.map(({ source }) => source);
    for (const metadataOnly of [undefined, true]) {
      for (const { objects } of sources.filter(({ source }) => source.metadataOnly === metadataOnly)) {
        for (const { object, applied } of objects.values()) {
          const known = store.get(object)?.metadata.resourceVersion;
          if (known && (metadataOnly || isAtLeast(known, object.metadata.resourceVersion))) continue;
          store.adopt(object, applied);
          if (metadataOnly) this.#knowledge.set(idOf(object), "metadata");
        }
      }
    }
    const latest = new Map<string, KeptObject>();
    for (const { cluster, objects } of [...memos.values()].flatMap((byKey) => [...byKey.values()]))
      for (const kept of cluster === name ? objects : [])
        if (kept.atMs >= (latest.get(kept.id)?.atMs ?? 0)) latest.set(kept.id, kept);
    for (const kept of latest.values()) this.#remember(kept);
  }

  /** `draft` is what the object would be if it were made. Not finding it among its like counts as its absence. */
  knowledgeOf(target: Target, draft?: KubeObject): Knowledge {
    const [noted, exists] = [this.#knowledge.get(targetId(target)), this.store.get(refOf(target)) !== undefined];
    if (exists) return noted ?? "watched";
    const rulesOut = (source: Source): boolean =>
      isPlacedIn(source, refOf(target)) &&
      (isSelective(source)
        ? draft !== undefined && wouldShow(source, draft)
        : (source.namespace ?? target.namespace) === target.namespace);
    if (noted === "watched" || this.#sources.some(rulesOut)) return "watched";
    return this.#seenAbsent.has(targetId(target)) ? "last-seen" : "unknown";
  }

  /** The plan itself has made or removed the object. */
  learn(target: Target, knowledge: Knowledge): void {
    this.#knowledge.set(targetId(target), knowledge);
  }

  isPartial(object: KubeObject): boolean {
    const knowledge = this.#knowledge.get(idOf(object));
    return knowledge === "metadata" || knowledge === "unknown";
  }

  #remember({ id, object, applied }: KeptObject): void {
    const [watched, noted] = [object && this.store.get(object), this.#knowledge.get(id)];
    if (!object) return void this.#seenAbsent.add(id);
    if (watched && (noted !== "metadata" || watched.metadata.resourceVersion !== object.metadata.resourceVersion))
      return;
    if (!watched && this.#sources.some((source) => isPlacedIn(source, object) && wouldShow(source, object))) return;
    this.store.adopt(object, applied);
    this.#knowledge.set(id, watched ? "watched" : "last-seen");
  }
}
