import type { RunReport } from "../../core/run/run.js";
import type { EffectRecord, RunOutcome, RunRecord } from "../../protocol/decision.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import { fieldOf, jsonEqual } from "../../sdk/merge-patch.js";
import { diffValues, withoutDigest, type FieldChange } from "../history/diff.js";
import { concealedIn, hidesIn, hidesInEffect, type Concealed, type Hides } from "../history/mask.js";
import { ungrouped } from "./regrouped.js";
import type { Rerun } from "./rerun.js";

export interface WriteDifference {
  /** `moved`: the same write, at another place in the order. */
  readonly type: "added" | "removed" | "changed" | "moved";
  readonly description: string;
  /** Of the body, masked. The write's own options, such as its guard, are in parentheses. */
  readonly fields: readonly FieldChange[];
}

export interface Difference {
  readonly writes: readonly WriteDifference[];
  /** Present if they differ. */
  readonly outcome?: { readonly before: RunOutcome; readonly after: RunOutcome };
  /** Effects that the recorded run called, and the new code does not. */
  readonly droppedEffects?: readonly string[];
  /** Effects that the new code calls with another input. It was given the recorded result all the same. */
  readonly changedEffects?: readonly { readonly name: string; readonly fields: readonly FieldChange[] }[];
  /** The new code flushed other writes, so the comparison ends at that flush. */
  readonly partial?: true;
}

export type Verdict =
  | { readonly type: "same" }
  | ({ readonly type: "different" } & Difference)
  | { readonly type: "unanswerable"; readonly reason: string };

const SAME: Verdict = { type: "same" };

function partsOf(write: Write | undefined): { body?: unknown; options?: object } {
  if (!write) return {};
  if (write.verb === "event")
    return { body: { type: write.type, message: write.message }, options: { uid: write.uid } };
  const { verb, target, ...rest } = write;
  const { body, ...options } = { body: undefined, ...rest };
  return { body, options: { ...options, apiVersion: target.apiVersion } };
}

/** The fields of a write that was added, removed or changed. */
export function diffWrite(before: Write | undefined, after: Write | undefined, concealed: Concealed): FieldChange[] {
  const [old, now] = [partsOf(before), partsOf(after)];
  const rules = [before, after].flatMap((write) => (write ? [hidesIn(write, concealed)] : []));
  const hides: Hides = (path, value) => rules.some((rule) => rule(path, value));
  const fields = withoutDigest(diffValues(old.body, now.body, hides));
  // The description already names the object.
  if (!before || !after) return fields.filter(({ field }) => !/^(apiVersion|kind|metadata\.name(space)?)$/.test(field));
  return [...fields, ...diffValues(old.options, now.options).map((one) => ({ ...one, field: `(${one.field})` }))];
}

/** Pairs each new write with an equal old one, or else with the first of the same verb and target. */
export function diffWrites(before: readonly Write[], after: readonly Write[], concealed: Concealed): WriteDifference[] {
  const unpaired = new Map(before.map((write, index) => [index, { write, description: describeWrite(write) }]));
  const take = (write: Write, exact: boolean): number | undefined => {
    const description = describeWrite(write);
    for (const [index, old] of unpaired)
      if (old.description === description && (!exact || jsonEqual(old.write, write)) && unpaired.delete(index))
        return index;
    return undefined;
  };
  const equals = after.map((write) => take(write, true));
  let latest = -1;
  const differences = after.flatMap((write, position): WriteDifference[] => {
    const index = equals[position] ?? take(write, false);
    const [description, old] = [describeWrite(write), index === undefined ? undefined : before[index]];
    const moved = index !== undefined && index < latest;
    latest = Math.max(latest, index ?? -1);
    if (equals[position] !== undefined) return moved ? [{ type: "moved", description, fields: [] }] : [];
    return [{ type: old ? "changed" : "added", description, fields: diffWrite(old, write, concealed) }];
  });
  for (const { write, description } of unpaired.values())
    differences.push({ type: "removed", description, fields: diffWrite(write, undefined, concealed) });
  return differences;
}

/** An error's wording is not part of the decision: the key is retried all the same. */
export function sameOutcome(a: RunOutcome, b: RunOutcome): boolean {
  return a.type === b.type && fieldOf(a, "afterMs") === fieldOf(b, "afterMs");
}

/** Pairs each recorded effect with the new code's call, if it made one. Calls of one name pair up in order. */
function pairEffects(report: RunReport, record: RunRecord): [EffectRecord, EffectRecord | undefined][] {
  const unpaired = [...report.effects];
  return record.effects.map((effect) => {
    const index = unpaired.findIndex(({ name }) => name === effect.name);
    return [effect, index < 0 ? undefined : unpaired.splice(index, 1)[0]];
  });
}

export function judge(rerun: Rerun, report: RunReport): Verdict {
  const verdict = compare(rerun, report);
  return verdict.type === "different" && rerun.record.redacted
    ? { type: "unanswerable", reason: "the export has stand-ins in place of what the run took in" }
    : verdict;
}

function compare(rerun: Rerun, report: RunReport): Verdict {
  const { recorded, record, flushed, unanswered, diverged, stoppedEarly, plan } = rerun;
  const sealed = recorded.sealed || plan.sensitive;
  const lists = [...(recorded.sealed ? [record.hidden] : []), ...(plan.sensitive ? [report.hidden] : [])];
  const concealed = concealedIn(sealed, ...lists);
  const pairs = pairEffects(report, record);
  // Code that begins or ceases to state an input makes the same call as before.
  const changedEffects = pairs.flatMap(([old, now]) => {
    if (old.input === undefined || now?.input === undefined) return [];
    const hides = hidesInEffect({ public: old.public && now.public }, sealed, concealed);
    const fields = diffValues({ input: old.input }, { input: now.input }, hides);
    return fields.length > 0 ? [{ name: old.name, fields }] : [];
  });
  const changed = changedEffects.length > 0 && { changedEffects };
  const before = recorded.parts.flatMap(({ writes }) => writes);
  if (unanswered !== undefined) {
    const sofar = before.slice(0, flushed.length);
    // The replay stopped at this flush, so only the writes up to it are compared: the new code might have gone on to
    // make the same later writes as the old.
    if (diverged && !jsonEqual(sofar, flushed))
      return { type: "different", writes: diffWrites(sofar, flushed, concealed), ...changed, partial: true };
    return changed ? { type: "different", writes: [], ...changed } : { type: "unanswerable", reason: unanswered };
  }
  const after = [...flushed, ...report.writes];
  // The recorded run's later writes were never sent either, and its key was run again all the same.
  const endsAtFlush =
    report.writes.length === 0 && report.outcome.type === (stoppedEarly === "failed" ? "error" : stoppedEarly);
  if (endsAtFlush && !changed) return SAME;
  const isRegrouped =
    rerun.regrouped || recorded.parts.slice(0, -1).flatMap(({ writes }) => writes).length !== flushed.length;
  const writesAgree = jsonEqual(before, after) || (isRegrouped && jsonEqual(ungrouped(before), ungrouped(after)));
  const outcomesAgree = sameOutcome(record.outcome, report.outcome);
  const droppedEffects = pairs.flatMap(([{ name }, call]) => (call ? [] : name));
  if (writesAgree && outcomesAgree && droppedEffects.length === 0 && !changed) return SAME;
  return {
    type: "different",
    writes: writesAgree ? [] : diffWrites(before, after, concealed),
    ...(droppedEffects.length > 0 && { droppedEffects }),
    ...changed,
    ...(!outcomesAgree && { outcome: { before: record.outcome, after: report.outcome } }),
  };
}
