// Finds the two patterns that keep an object changing for ever: fights between writers, and a controller's own loops.
import { jsonEqual } from "../../sdk/merge-patch.js";
import type { FieldChange } from "./diff.js";
import type { RunSummary } from "./run-summary.js";
import type { ExplainedChange } from "./story.js";

/** Writers that keep undoing each other's change to one field. */
export interface Fight {
  readonly field: string;
  /** `controller` is false for a field manager outside Reckon. `value` is the last one that it wrote. */
  readonly sides: readonly { readonly name: string; readonly controller: boolean; readonly value: unknown }[];
  readonly reversals: number;
  readonly lastAtMs: number;
}

/** Runs in a row that each made the same writes, and were each caused by the writes before. */
export interface Loop {
  readonly controller: string;
  readonly key: string;
  readonly runs: number;
  readonly writes: readonly string[];
  readonly lastAtMs: number;
}

/**
 * An edit that a controller puts back is one reversal, which is normal. Three mean that each side wrote at least twice.
 */
const FEWEST_REVERSALS = 3;
const FEWEST_LOOP_RUNS = 5;

const authorOf = ({ by, manager }: ExplainedChange): string => by?.controller ?? manager ?? "someone outside";

export function findFights(changes: readonly ExplainedChange[]): Fight[] {
  const latest = new Map<string, { change: ExplainedChange; edit: FieldChange }>();
  const fights = new Map<string, Fight>();
  for (const change of changes.filter(({ type }) => type === "update")) {
    for (const edit of change.fields) {
      const { field } = edit;
      const previous = latest.get(field);
      latest.set(field, { change, edit });
      if (!previous || authorOf(previous.change) === authorOf(change) || !(change.by ?? previous.change.by)) continue;
      // A reversal restores the value from before the previous edit. Masked values all compare equal, so for those any
      // two edits by different authors count as one.
      if (!jsonEqual(previous.edit.before, edit.after)) continue;
      const sides = [previous, { change, edit }].map((side) => ({
        name: authorOf(side.change),
        controller: side.change.by !== undefined,
        value: side.edit.after,
      }));
      const known = fights.get(field);
      fights.set(field, {
        field,
        sides: [...new Map([...(known?.sides ?? []), ...sides].map((side) => [side.name, side])).values()],
        reversals: (known?.reversals ?? 0) + 1,
        lastAtMs: change.atMs,
      });
    }
  }
  return [...fights.values()].filter(({ reversals }) => reversals >= FEWEST_REVERSALS);
}

export function findLoops(runs: readonly RunSummary[]): Loop[] {
  const streaks = new Map<string, { loop: Loop; made: Set<string | undefined> }>();
  const longest = new Map<string, Loop>();
  for (const { controller, key, causes, writes: all, atMs } of runs) {
    const applied = all.filter(({ status, write }) => status === "applied" && write.verb !== "event");
    if (applied.length === 0) continue;
    const id = `${controller} ${key}`;
    const writes = [...new Set(applied.map(({ description }) => description))];
    const before = streaks.get(id);
    const goesOn =
      before !== undefined &&
      jsonEqual(before.loop.writes, writes) &&
      causes.some((cause) => cause.type === "event" && before.made.has(cause.change));
    const loop = { controller, key, runs: goesOn ? before.loop.runs + 1 : 1, writes, lastAtMs: atMs };
    const made = goesOn ? before.made : new Set<string | undefined>();
    for (const { change } of applied) made.add(change);
    streaks.set(id, { loop, made });
    if (loop.runs >= (longest.get(id)?.runs ?? FEWEST_LOOP_RUNS)) longest.set(id, loop);
  }
  return [...longest.values()];
}
