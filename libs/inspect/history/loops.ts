// Finds a key that keeps waking itself, and tells it from one that works in steps and comes to rest.
import type { RunSummary } from "./run-summary.js";
import type { ExplainedChange } from "./story.js";

/** Runs in a row that each wrote, were each woken by the writes before, and did not come to rest by themselves. */
export interface Loop {
  readonly controller: string;
  readonly key: string;
  readonly runs: number;
  /** Those that it made more than once, or else the last run's. */
  readonly writes: readonly string[];
  readonly lastAtMs: number;
}

/** Until it ends, work in steps looks just like a loop. Few rollouts have this many steps. */
const FEWEST_RUNS = 20;

interface Streak {
  readonly runs: RunSummary[];
  /** The changes that they made, as the services log them. */
  readonly made: Set<string | undefined>;
  atRest: boolean;
}

const writesOf = ({ writes }: RunSummary): RunSummary["writes"] =>
  writes.filter(({ status, write }) => status === "applied" && write.verb !== "event");

function loopOf({ runs, atRest }: Streak): Loop[] {
  const last = runs.at(-1);
  if (!last || atRest || runs.length < FEWEST_RUNS) return [];
  const namesIn = (run: RunSummary): string[] => [...new Set(writesOf(run).map(({ description }) => description))];
  const seen = new Set<string>();
  const repeated = new Set(runs.flatMap(namesIn).filter((name) => seen.has(name) || !seen.add(name)));
  const { controller, key, atMs: lastAtMs } = last;
  return [{ controller, key, runs: runs.length, writes: repeated.size > 0 ? [...repeated] : namesIn(last), lastAtMs }];
}

/** The longest loop of each key. */
export function findLoops(changes: readonly ExplainedChange[], runs: readonly RunSummary[]): Loop[] {
  const madeBy = new Map<string, ExplainedChange[]>();
  for (const change of changes) if (change.by) madeBy.set(change.by.id, [...(madeBy.get(change.by.id) ?? []), change]);
  const [current, streaks] = [new Map<string, Streak>(), new Array<Streak>()];

  for (const run of runs.toSorted((a, b) => a.atMs - b.atMs)) {
    const id = `${run.controller} ${run.key}`;
    let streak = current.get(id);
    const isOwn = run.causes.map((cause) => cause.type === "event" && streak?.made.has(cause.change) === true);
    const applied = writesOf(run);
    if (applied.length === 0) {
      // Only its own writes woke it, and it has found nothing left to do.
      const isIdle = run.writes.every(({ write }) => write.verb === "event") && !("message" in (run.outcome ?? {}));
      if (streak && isIdle && isOwn.length > 0 && isOwn.every(Boolean)) streak.atRest = true;
      continue;
    }
    if (!streak || !isOwn.includes(true)) {
      current.set(id, (streak = { runs: [], made: new Set(), atRest: false }));
      streaks.push(streak);
    }
    const own = madeBy.get(run.id) ?? [];
    streak.runs.push(run);
    for (const { change } of [...applied, ...own]) streak.made.add(change);
    // A last write that a filter drops wakes no run to find that out.
    const isDropped = ({ caused, notes }: ExplainedChange): boolean =>
      caused.length === 0 && notes.some((note) => note.controller === run.controller && note.verdict === "dropped");
    streak.atRest = own.length >= applied.length && own.every(isDropped);
  }
  const loops = streaks.flatMap(loopOf).sort((a, b) => a.runs - b.runs);
  return [...new Map(loops.map((loop) => [`${loop.controller} ${loop.key}`, loop])).values()];
}
