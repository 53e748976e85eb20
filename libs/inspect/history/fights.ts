// Finds writers that keep undoing each other, and tells them from writers that hand work to each other.
import { jsonEqual } from "../../sdk/merge-patch.js";
import type { FieldChange } from "./diff.js";
import type { RunSummary } from "./run-summary.js";
import type { ExplainedChange } from "./story.js";

export interface Fight {
  /** Empty with `existence`. */
  readonly field: string;
  /** One side creates the object, and has the value `true`. The other deletes it. */
  readonly existence?: true;
  /** The sides write new values, and do not put old ones back. */
  readonly changing?: true;
  /** `controller` is false for a field manager outside Reckon. `value` is the last one that it wrote. */
  readonly sides: readonly { readonly name: string; readonly controller: boolean; readonly value: unknown }[];
  readonly reversals: number;
  readonly lastAtMs: number;
}

interface Edit extends FieldChange {
  readonly change: ExplainedChange;
  /** Absent for an edit from outside. */
  readonly run?: RunSummary;
}

/** An edit that a controller puts back is one reversal, which is normal. Three mean that each side wrote twice. */
const FEWEST_REVERSALS = 3;
/** One side adds what the other removes. That is also how requests are made, so it takes five additions. */
const FEWEST_RETURNS = 4;
/** New values by turns are also how work is handed on, so each side must have written four times. */
const FEWEST_OVERWRITES = 7;
/** Someone outside who writes again later than this is not taken to be answering. */
const PROMPT_MS = 60_000;

const EXISTENCE = "";

/** Outside Reckon, one writer can have a name for one edit and none for the next, so all of them are one side. */
const sideOf = ({ run }: Edit): string => (run ? `${run.controller} ${run.key}` : "");
const wokeBy = ({ run }: Edit, { change }: Edit): boolean => change.caused.some(({ id }) => id === run?.id);
const onTimer = ({ run }: Edit): boolean => run?.causes.every(({ type }) => type !== "event") ?? false;

/** Whether the edit's run did more than make it, as when it carries out the request that it removes. */
const didMore = ({ run }: Edit): boolean =>
  run !== undefined && (run.effects.length > 0 || run.writes.filter(({ write }) => write.verb !== "event").length > 1);

function editsByField(changes: readonly ExplainedChange[], runs: ReadonlyMap<string, RunSummary>): Map<string, Edit[]> {
  const edits = new Map<string, Edit[]>();
  for (const change of changes) {
    const { type, fields, by } = change;
    const own = {
      create: [{ field: EXISTENCE, after: true }],
      delete: [{ field: EXISTENCE, before: true }],
      update: fields,
      unselected: [],
    }[type];
    for (const edit of own) {
      const earlier = edits.get(edit.field) ?? [];
      earlier.push({ ...edit, change, run: by && runs.get(by.id) });
      edits.set(edit.field, earlier);
    }
  }
  return edits;
}

/** What an edit is to the other side's edit before it. */
function turnOf(previous: Edit, edit: Edit): "reversal" | "comeback" | "return" | "overwrite" | undefined {
  const existence = edit.field === EXISTENCE;
  if (!existence && previous.change.uid !== edit.change.uid) return undefined;
  // A removal is judged by what follows it.
  if (edit.after === undefined) return undefined;
  if (previous.after === undefined) {
    if (wokeBy(edit, previous)) return "comeback";
    // A controller that adds something on another event has a new reason, such as a new owner for a child.
    const repeats = !edit.run || (onTimer(edit) && (existence || previous.run));
    return repeats && !didMore(previous) ? "return" : undefined;
  }
  // Masked values cannot be compared.
  if (!edit.masked && jsonEqual(previous.before, edit.after)) return "reversal";
  const answers = edit.run
    ? wokeBy(edit, previous) || onTimer(edit)
    : edit.change.atMs - previous.change.atMs <= PROMPT_MS;
  return answers ? "overwrite" : undefined;
}

function fightOf(edits: readonly Edit[], reversals: number, changing?: true): Fight[] {
  const last = edits.at(-1);
  if (!last) return [];
  const latest = [...new Map(edits.map((edit) => [sideOf(edit), edit])).values()];
  const sides = latest.map(({ run, change, after }) => {
    const shared = latest.some((other) => other.run !== run && other.run?.controller === run?.controller);
    const name = run ? `${run.controller}${shared ? ` (${run.key})` : ""}` : (change.manager ?? "someone outside");
    return { name, controller: run !== undefined, value: after };
  });
  const { field, change } = last;
  const kind = { ...(field === EXISTENCE && { existence: true as const }), ...(changing && { changing }) };
  return [{ field, ...kind, sides, reversals, lastAtMs: change.atMs }];
}

function fightsOver(edits: readonly Edit[], runs: ReadonlyMap<string, RunSummary>): Fight[] {
  const [undone, returned]: [Edit[], Edit[]] = [[], []];
  let reversals = 0;
  let [streak, longest]: [Edit[], Edit[]] = [[], []];
  const endStreak = (): void => {
    // A third side that has the last word has stopped the fight, and was no part of it.
    const [third, last] = [streak.at(-3), streak.at(-1)];
    const stopped = third && last && sideOf(third) !== sideOf(last);
    if (stopped) streak.pop();
    // The side that was overwritten last has seen that and nothing else, and has let it stand.
    const loser = streak.at(-2)?.run;
    const made = new Set(streak.map(({ change }) => change.change));
    const accepts = (run: RunSummary | undefined): boolean =>
      run !== undefined &&
      run.controller === loser?.controller &&
      run.key === loser.key &&
      run.writes.length === 0 &&
      run.causes.every((cause) => cause.type !== "event" || made.has(cause.change));
    const accepted = !stopped && last?.change.caused.some(({ id }) => accepts(runs.get(id)));
    if (!accepted && streak.length >= longest.length) longest = streak;
    streak = [];
  };

  for (const [index, edit] of edits.entries()) {
    const previous = edits[index - 1];
    // A side that writes twice in a row changes nothing about whose turn it is.
    if (!previous || sideOf(previous) === sideOf(edit)) continue;
    const turn = turnOf(previous, edit);
    if (turn === "reversal" || turn === "comeback") {
      undone.push(previous, edit);
      reversals += turn === "comeback" ? 2 : 1;
    } else if (turn === "return") returned.push(previous, edit);
    if (turn !== "overwrite" && turn !== "reversal") endStreak();
    else streak.push(...(streak.length === 0 ? [previous, edit] : [edit]));
  }
  endStreak();

  if (reversals >= FEWEST_REVERSALS) return fightOf(undone, reversals);
  if (returned.length >= 2 * FEWEST_RETURNS) return fightOf(returned, returned.length);
  return longest.length > FEWEST_OVERWRITES ? fightOf(longest, longest.length - 1, true) : [];
}

/** `changes` must be ones whose runs, if a run made them, are among `runs`. */
export function findFights(changes: readonly ExplainedChange[], runs: readonly RunSummary[]): Fight[] {
  const byId = new Map(runs.map((run) => [run.id, run]));
  return [...editsByField(changes, byId).values()].flatMap((edits) => fightsOver(edits, byId));
}
