import { isAtLeast } from "../../protocol/key.js";
import type { ObservedState } from "../../protocol/result.js";
import type { Source } from "../../protocol/source.js";
import type { KubeObject } from "../../sdk/object.js";
import { meetsAll } from "../../sdk/selector.js";
import { meetsFields } from "../controller/field-selector.js";
import type { Input } from "../controller/plan.js";

/** For an object that is gone, `through` is the last version that it was seen at. */
export type KnownState = ObservedState & { readonly through?: string };

/** What the API server told one key about the objects that it wrote, by object ID. */
export type Overlay = ReadonlyMap<string, KnownState>;

/** Takes in a later response for an object. */
export function observe(overlay: Map<string, KnownState>, observed: ObservedState): void {
  const before = overlay.get(observed.id);
  if (before && before.incarnation !== observed.incarnation) return void overlay.set(observed.id, observed);
  const through = before && "object" in before ? before.object.metadata.resourceVersion : before?.through;
  overlay.set(observed.id, "goneUid" in observed ? { ...observed, through } : observed);
}

/** `from` is the source that the object was recorded in. It may have left out the fields that it selected by. */
export function inScope(
  { source, requirements, fieldTerms }: Omit<Input, "kind">,
  object: KubeObject,
  from?: Source,
): boolean {
  const { namespace, labels } = object.metadata;
  return (
    (source.namespace ?? namespace) === namespace &&
    meetsAll(requirements, labels) &&
    (source.fields === from?.fields || meetsFields(fieldTerms, object))
  );
}

/** The newer of the log's object and the observed state, as this input would show it. */
export function overlaid(
  input: Input,
  logged: KubeObject | undefined,
  observed: KnownState | undefined,
): KubeObject | undefined {
  if (!observed) return logged;
  if ("goneUid" in observed) {
    // The log may still show an earlier object of the same name, which is gone too.
    const earlier = logged && observed.through && isAtLeast(observed.through, logged.metadata.resourceVersion);
    return earlier || logged?.metadata.uid === observed.goneUid ? undefined : logged;
  }
  if (logged && isAtLeast(logged.metadata.resourceVersion, observed.object.metadata.resourceVersion)) return logged;
  return inScope(input, observed.object) ? observed.object : undefined;
}
