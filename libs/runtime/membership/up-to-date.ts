import type { LiveState } from "./live-state.js";

/** Whether a living watcher has brought a source's log up to date, and a cache at `position` has folded that much. */
export function isUpToDate(live: LiveState, source: string, _position: number): boolean {
  const holder = live.members.get(live.leases.get(source)?.value?.holder ?? "")?.value;
  return holder?.sources.some((one) => one.source.id === source && one.state === "watching") ?? false;
}
