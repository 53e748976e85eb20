import { rosterOf } from "../../protocol/roster.js";
import type { Source } from "../../protocol/source.js";
import { HEARTBEAT_MS, type Member, type SourceState } from "../../protocol/state.js";
import type { LiveState } from "./live-state.js";

/** A watcher that has missed a heartbeat may be dead, though it keeps its leases until it is evicted. */
const SILENT_MS = 1.5 * HEARTBEAT_MS;

function reportOf(live: LiveState, id: string | undefined, source: Source): [Member, SourceState] | [] {
  const { value: holder, atMs = 0 } = live.members.get(id ?? "") ?? {};
  const held = holder?.sources.find((one) => one.source.id === source.id);
  if (!holder || holder.state === "left" || !held) return [];
  for (const other of live.members.values()) if (other.atMs - atMs > SILENT_MS) return [];
  return [holder, held];
}

/** A cluster that is down does not count against it, once the roster says so. */
function isSettled(live: LiveState, source: Source, position: number): boolean {
  const { clusters } = live.leases.get(rosterOf(source).id)?.value ?? {};
  const vouches = (id: string | undefined, epoch: number): boolean => {
    const [, { settled = -1, upToDateAt = 0 } = {}] = reportOf(live, id, source);
    return settled >= epoch && position >= upToDateAt;
  };
  if (!clusters?.length) return clusters !== undefined && live.present("watcher").some(({ id }) => vouches(id, 0));
  return clusters.every(({ holder, epoch }) => vouches(holder, epoch));
}

/**
 * Whether a living watcher has brought a source's log up to date, and a cache at `position` has folded that much.
 * It can be false for a moment whenever a heartbeat is late, so it decides when work starts, not when it stops.
 */
export function isUpToDate(live: LiveState, source: Source, position: number): boolean {
  if (source.across) return isSettled(live, source, position);
  const [holder, held] = reportOf(live, live.leases.get(source.id)?.value?.holder, source);
  if (!holder || !held) return false;
  // A watcher of the first release says no more than that its watch is open.
  if (holder.protocol === undefined) return held.state === "watching";
  return held.upToDateAt !== undefined && position >= held.upToDateAt;
}
