import { HEARTBEAT_MS } from "../../protocol/state.js";
import type { LiveState } from "./live-state.js";

/** A watcher that has missed a heartbeat may be dead, though it keeps its leases until it is evicted. */
const SILENT_MS = 1.5 * HEARTBEAT_MS;

/**
 * Whether a living watcher has brought a source's log up to date, and a cache at `position` has folded that much.
 * It can be false for a moment whenever a heartbeat is late, so it decides when work starts, not when it stops.
 */
export function isUpToDate(live: LiveState, source: string, position: number): boolean {
  const { value: holder, atMs = 0 } = live.members.get(live.leases.get(source)?.value?.holder ?? "") ?? {};
  const held = holder?.sources.find((one) => one.source.id === source);
  if (!holder || holder.state === "left" || !held) return false;
  for (const other of live.members.values()) if (other.atMs - atMs > SILENT_MS) return false;
  // A watcher of the first release says no more than that its watch is open.
  if (holder.protocol === undefined) return held.state === "watching";
  return held.upToDateAt !== undefined && position >= held.upToDateAt;
}
