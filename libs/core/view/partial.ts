// Objects of a `metadataOnly` input. Nothing may be concluded from what they lack.
import type { Kind } from "../../sdk/kind.js";
import type { KubeObject } from "../../sdk/object.js";
import type { Input } from "../controller/plan.js";
import { freeze, typed, type InvalidObjectError } from "./typed.js";

/**
 * kubectl keeps a copy of the whole object in an annotation, and other tools do likewise under other names. OpenShift
 * keeps a copy of a Secret's token.
 */
const COPY =
  /\/last-applied(-configuration)?$|^(kapp\.k14s\.io\/original|objectset\.rio\.cattle\.io\/applied|openshift\.io\/token-secret\.value)$/;

export const isCopy = (annotation: string): boolean => COPY.test(annotation);

const partOf = new WeakMap<KubeObject, KubeObject>();

/** An object's type and metadata, without the annotations that hold a copy of the rest. */
export function metadataOf({ apiVersion, kind, metadata }: KubeObject): KubeObject {
  const { annotations = {}, ...rest } = metadata;
  if (!Object.keys(annotations).some(isCopy)) return { apiVersion, kind, metadata };
  const kept = Object.entries(annotations).filter(([name]) => !isCopy(name));
  return { apiVersion, kind, metadata: kept.length > 0 ? { ...rest, annotations: Object.fromEntries(kept) } : rest };
}

export function isPartial(object: KubeObject): boolean {
  return partOf.get(object) === object;
}

/** As much of the object as this input has. */
export function storedIn({ source }: Input, object: KubeObject): KubeObject {
  if (!source.metadataOnly) return object;
  let part = partOf.get(object);
  if (!part) partOf.set(object, (part = freeze(metadataOf(object)))).set(part, part);
  return part;
}

/** A kind's schemas say nothing about metadata. */
export function typedUnlessPartial(kind: Kind, object: KubeObject): KubeObject | InvalidObjectError {
  return isPartial(object) ? object : typed(kind, object);
}

/** The object as a controller sees it through this input. */
export function shownBy(input: Input, object: KubeObject): KubeObject | InvalidObjectError {
  return typedUnlessPartial(input.kind, storedIn(input, object));
}
