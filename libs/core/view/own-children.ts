// The children of an `ownOnly` input. A run sees those that its key controls, and no others that its worker may hold.
import { keyOf, partitionOf, placedKey, plainKey } from "../../protocol/key.js";
import type { Source } from "../../protocol/source.js";
import { groupOf } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import { ownerOf } from "../writes/remote-owner.js";
import type { SourceView } from "./store.js";

export type ChildView = Pick<SourceView, "position" | "get" | "keys">;

/** The key of the object's controller owner, if that is of the kind that the source is partitioned by. */
export function ownerKeyIn({ owner }: Source, child: KubeObject): string | undefined {
  const found = owner && ownerOf(child);
  if (!found || found.kind !== owner.kind || groupOf(found.apiVersion) !== owner.group) return undefined;
  if (found.cluster !== undefined || (owner.namespaced && !found.namespace)) return undefined;
  return keyOf({ name: found.name, namespace: owner.namespaced ? found.namespace : undefined });
}

/** The partition of the object's events: its owner's if the source goes by that, and else its own. */
export function partitionFor(source: Source, object: KubeObject): number {
  return partitionOf(ownerKeyIn(source, object) ?? keyOf(object.metadata));
}

/** Whether the runs of this key may see an object of the source. */
export function isShownTo(key: string | undefined, source: Source, object: KubeObject): boolean {
  return !source.owner || (key !== undefined && ownerKeyIn(source, object) === key);
}

/** Whether the source would show both objects to one key. */
export function areShownTogether(source: Source, one: KubeObject, other: KubeObject): boolean {
  return isShownTo(ownerKeyIn(source, one), source, other);
}

/** The name under which the source's cache has an object, if the runs of `ownKey` can see it. */
export function keyFor(ownKey: string, source: Source, key: string): string {
  return source.owner ? placedKey(partitionOf(ownKey), key) : key;
}

/**
 * One key's children, under their plain keys. The test kit, a plan, and a replay on a source that is not partitioned by
 * owner hold them under those already.
 */
export function childrenOf(ownKey: string, source: Source, view: SourceView): ChildView {
  const ownersOf = (object: KubeObject): string[] => [ownerKeyIn(source, object) ?? []].flat();
  return {
    position: view.position,
    get(key) {
      const entry = view.get(keyFor(ownKey, source, key)) ?? view.get(key);
      return entry && isShownTo(ownKey, source, entry.object) ? entry : undefined;
    },
    keys: () => Array.from(view.lookup(`children in ${source.id}`, ownersOf, ownKey), plainKey),
  };
}
