import type { RunReport } from "../../core/run/run.js";
import type { RunOutcome, RunRecord } from "../../protocol/decision.js";
import { describeWrite, type Write } from "../../protocol/write.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import { diffValues, withoutDigest, type FieldChange } from "../history/diff.js";
import { hidesBody } from "../history/mask.js";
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
export function diffWrite(before: Write | undefined, after: Write | undefined, sealed: boolean): FieldChange[] {
  const [old, now] = [partsOf(before), partsOf(after)];
  const hidden = [before, after].some((write) => write && hidesBody(write, sealed));
  const fields = withoutDigest(diffValues(old.body, now.body, () => hidden));
  // The description already names the object.
  if (!before || !after) return fields.filter(({ field }) => !/^(apiVersion|kind|metadata\.name(space)?)$/.test(field));
  return [...fields, ...diffValues(old.options, now.options).map((one) => ({ ...one, field: `(${one.field})` }))];
}

/** Pairs each new write with an equal old one, or else with the first of the same verb and target. */
export function diffWrites(before: readonly Write[], after: readonly Write[], sealed: boolean): WriteDifference[] {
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
    return [{ type: old ? "changed" : "added", description, fields: diffWrite(old, write, sealed) }];
  });
  for (const { write, description } of unpaired.values())
    differences.push({ type: "removed", description, fields: diffWrite(write, undefined, sealed) });
  return differences;
}

/** An error's wording is not part of the decision: the key is retried all the same. */
export function sameOutcome(a: RunOutcome, b: RunOutcome): boolean {
  return a.type === "requeue" && b.type === "requeue" ? a.afterMs === b.afterMs : a.type === b.type;
}

/** Whether the new code made the call that is the record's effect at `index`. Calls of one name pair up in order. */
function calls(report: RunReport, record: RunRecord, name: string, index: number): boolean {
  const named = (effect: { name: string }): boolean => effect.name === name;
  return report.effects.filter(named).length > record.effects.slice(0, index).filter(named).length;
}

export function judge(rerun: Rerun, report: RunReport): Verdict {
  const { recorded, record, flushed, unanswered, diverged, plan } = rerun;
  const sealed = recorded.sealed || plan.sensitive;
  const before = recorded.parts.flatMap(({ writes }) => writes);
  if (unanswered !== undefined) {
    const sofar = before.slice(0, flushed.length);
    if (!diverged || jsonEqual(sofar, flushed)) return { type: "unanswerable", reason: unanswered };
    // The replay stopped at this flush, so only the writes up to it are compared: the new code might have gone on to
    // make the same later writes as the old.
    const writes = diffWrites(sofar, flushed, sealed);
    return { type: "different", writes, partial: true };
  }
  const after = [...flushed, ...report.writes];
  const [writesAgree, outcomesAgree] = [jsonEqual(before, after), sameOutcome(record.outcome, report.outcome)];
  const droppedEffects = record.effects.filter((effect, index) => !calls(report, record, effect.name, index));
  if (writesAgree && outcomesAgree && droppedEffects.length === 0) return SAME;
  return {
    type: "different",
    writes: writesAgree ? [] : diffWrites(before, after, sealed),
    ...(droppedEffects.length > 0 && { droppedEffects: droppedEffects.map(({ name }) => name) }),
    ...(!outcomesAgree && { outcome: { before: record.outcome, after: report.outcome } }),
  };
}
