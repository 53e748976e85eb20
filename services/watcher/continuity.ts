// Tells whether the cluster still has the history that a source's log was made from. A cluster that was made anew at
// the same address, or restored from a backup, does not refuse a watch from a version that it never issued.
import type { Stream } from "../../libs/bus/stream.js";
import { hasStatus } from "../../libs/cluster/errors.js";
import { firstObject } from "../../libs/cluster/list-watch.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { isAtLeast, isOrdered } from "../../libs/protocol/key.js";
import type { KubeObject } from "../../libs/sdk/object.js";
import type { MirrorOptions } from "./mirror.js";
import { eventAt } from "./source-index.js";

/**
 * `unknown`: the cluster no longer has the versions that would tell, so only a list can be trusted. If the history is
 * the same, `reached` is the version that the cluster has got to.
 */
export type Continuity = { readonly reached: string } | "replaced" | "unknown";

function agrees(event: ObjectEvent | undefined, found: KubeObject | undefined): boolean {
  if (!event) return !found;
  const { uid, resourceVersion } = event.object.metadata;
  if (event.type === "delete") return found?.metadata.uid !== uid;
  return found?.metadata.uid === uid && found.metadata.resourceVersion === resourceVersion;
}

/**
 * The cluster must have got as far as `version`, where the watch would resume, and must bear out the log's newest
 * events, or that it shows no object. That takes a read of one object for each, and another if it has changed since.
 */
export async function checkContinuity(
  events: Stream,
  { client, source, publisher, signal }: MirrorOptions,
  version: string,
): Promise<Continuity> {
  const { living, deleted } = publisher.newest();
  const [last, lastDelete] = await Promise.all([living, deleted].map(async (one) => one && eventAt(events, one)));
  if (!isOrdered(version) || (living && !last)) return "unknown";
  let reached = version;
  // An object that has moved is still there. The watcher may have stopped before it could publish where.
  for (const event of lastDelete && !lastDelete.moved ? [last, lastDelete] : [last]) {
    const key = event?.object.metadata;
    const at = key && isAtLeast(key.resourceVersion, version) ? key.resourceVersion : version;
    const now = await firstObject(client, source, { key }, signal);
    if (!isAtLeast(now.resourceVersion, at)) return isOrdered(now.resourceVersion) ? "replaced" : "unknown";
    reached = now.resourceVersion;
    if (agrees(event, now.object)) continue;
    const then = await firstObject(client, source, { key, at }, signal).catch((error: unknown) => {
      if (!hasStatus(error, 400, 410, 422)) throw error;
    });
    // An aggregated API may answer with another version than the one asked for.
    if (!then || then.resourceVersion !== at) return "unknown";
    // The log can be ahead of `version`, so an object that it does not show may be one that it saw deleted.
    if (!agrees(event, then.object)) return event ? "replaced" : "unknown";
  }
  return { reached };
}
