import { isAtLeast } from "../../protocol/key.js";
import type { ObservedState } from "../../protocol/result.js";
import type { KubeObject } from "../../sdk/object.js";
import { meetsAll } from "../../sdk/selector.js";
import type { Input } from "../controller/plan.js";

/** What the API server told one key about the objects that it wrote, by object ID. */
export type Overlay = ReadonlyMap<string, ObservedState>;

export function inScope({ source, requirements }: Input, { metadata }: KubeObject): boolean {
  return (source.namespace ?? metadata.namespace) === metadata.namespace && meetsAll(requirements, metadata.labels);
}

/** The newer of the log's object and the observed state, as this input would show it. */
export function overlaid(
  input: Input,
  logged: KubeObject | undefined,
  observed: ObservedState | undefined,
): KubeObject | undefined {
  if (!observed) return logged;
  if ("goneUid" in observed) return logged?.metadata.uid === observed.goneUid ? undefined : logged;
  if (logged && isAtLeast(logged.metadata.resourceVersion, observed.object.metadata.resourceVersion)) return logged;
  return inScope(input, observed.object) ? observed.object : undefined;
}
