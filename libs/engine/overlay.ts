import { isAtLeast } from "../protocol/key.js";
import type { Sighting } from "../protocol/result.js";
import type { KubeObject } from "../sdk/object.js";
import { meetsAll } from "../sdk/selector.js";
import type { Input } from "./plan.js";

/** What the API server told one key about the objects that it wrote, by object ID. */
export type Overlay = ReadonlyMap<string, Sighting>;

export function inScope({ source, requirements }: Input, { metadata }: KubeObject): boolean {
  return (source.namespace ?? metadata.namespace) === metadata.namespace && meetsAll(requirements, metadata.labels);
}

/** The newer of the log's object and the sighting, as this input would show it. */
export function overlaid(
  input: Input,
  logged: KubeObject | undefined,
  sighting: Sighting | undefined,
): KubeObject | undefined {
  if (!sighting) return logged;
  if ("goneUid" in sighting) return logged?.metadata.uid === sighting.goneUid ? undefined : logged;
  if (logged && isAtLeast(logged.metadata.resourceVersion, sighting.object.metadata.resourceVersion)) return logged;
  return inScope(input, sighting.object) ? sighting.object : undefined;
}
