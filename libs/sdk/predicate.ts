import { jsonEqual } from "./merge-patch.js";
import type { KubeObject } from "./object.js";

/** A change to one object. On a first start, and after a change of code or settings, every object is a create. */
export type WatchEvent<T extends KubeObject = KubeObject> =
  | { readonly type: "create"; readonly object: T }
  | { readonly type: "update"; readonly old: T; readonly object: T }
  | { readonly type: "delete"; readonly object: T };

/** Says whether an event should trigger a run. A function's name is what `reckon why` reports when it says no. */
export type Predicate<T extends KubeObject = KubeObject, Settings = unknown> = (
  event: WatchEvent<T>,
  settings: Settings,
) => boolean;

/** Drops updates that leave `metadata.generation` alone, such as status writes. Creates and deletes pass. */
export function generationChanged(event: WatchEvent): boolean {
  return event.type !== "update" || event.old.metadata.generation !== event.object.metadata.generation;
}

/** Drops updates that leave the labels alone. Creates and deletes pass. */
export function labelsChanged(event: WatchEvent): boolean {
  return event.type !== "update" || !jsonEqual(event.old.metadata.labels ?? {}, event.object.metadata.labels ?? {});
}

/** Drops updates that leave the annotations alone. Creates and deletes pass. */
export function annotationsChanged(event: WatchEvent): boolean {
  if (event.type !== "update") return true;
  return !jsonEqual(event.old.metadata.annotations ?? {}, event.object.metadata.annotations ?? {});
}

function combine<T extends KubeObject, Settings>(
  name: string,
  quantifier: "some" | "every",
  predicates: Predicate<T, Settings>[],
): Predicate<T, Settings> {
  const combined: Predicate<T, Settings> = (event, settings) => predicates[quantifier]((one) => one(event, settings));
  const parts = predicates.map((predicate) => predicate.name || "…").join(", ");
  return Object.defineProperty(combined, "name", { value: `${name}(${parts})` });
}

export function anyOf<T extends KubeObject, Settings>(...predicates: Predicate<T, Settings>[]): Predicate<T, Settings> {
  return combine("anyOf", "some", predicates);
}

export function allOf<T extends KubeObject, Settings>(...predicates: Predicate<T, Settings>[]): Predicate<T, Settings> {
  return combine("allOf", "every", predicates);
}
