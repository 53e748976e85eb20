// Faults that cost one controller or one key, as the heartbeats and leases name them.
import type { Blame } from "../../protocol/blame.js";
import type { Member } from "../../protocol/state.js";
import type { LiveState } from "../../runtime/membership/live-state.js";

/** How long a worker's thread that a controller's code ended is shown. */
export const ENDED_SHOWN_MS = 900_000;
const MOST_ENDED = 5;

export interface Stuck {
  readonly reason: string;
  /** The IDs of the members that give this reason. */
  readonly members: readonly string[];
}

export interface EndedWorker extends Pick<Member, "id" | "host" | "pid"> {
  readonly atMs: number;
  readonly blame: Blame;
}

export function stuckOf(controller: string, living: readonly Member[]): Stuck[] {
  const byReason = new Map<string, string[]>();
  for (const { id, stuck = {} } of living) {
    const reason = new Map(Object.entries(stuck)).get(controller);
    if (reason !== undefined) byReason.set(reason, [...(byReason.get(reason) ?? []), id]);
  }
  return [...byReason].map(([reason, members]) => ({ reason, members }));
}

/** Newest first, and only the latest for each task, since a key can end a worker at every try. */
export function endedWorkers(members: LiveState["members"], nowMs: number): EndedWorker[] {
  const ended = [...members.values()]
    .flatMap(({ value, atMs }): EndedWorker[] => {
      if (value?.state !== "left" || !value.blame || nowMs - atMs > ENDED_SHOWN_MS) return [];
      return [{ id: value.id, host: value.host, pid: value.pid, atMs, blame: value.blame }];
    })
    .sort((a, b) => b.atMs - a.atMs);
  const tasks = ended.map(({ blame: { controller, key, seq } }) => JSON.stringify([controller, key, seq]));
  return ended.filter((_, at) => tasks.indexOf(tasks[at] ?? "") === at).slice(0, MOST_ENDED);
}
