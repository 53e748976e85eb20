// What a key's memo keeps of its runs.
import type { EffectRecord, RunRecord } from "../../protocol/decision.js";
import type { KeptEffect, KeptObject, Memo } from "../../protocol/memo.js";
import type { Result } from "../../protocol/result.js";
import type { Write } from "../../protocol/write.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import { familiesOf } from "../controller/family.js";
import { sameKind, type Plan } from "../controller/plan.js";
import { inScope } from "../view/overlay.js";
import { digestOf } from "../writes/digest.js";
import { leavesOf } from "./redact.js";

const [MOST_EFFECTS, MOST_OBJECTS, LONGEST_JSON] = [100, 1000, 2 ** 20];

/** Equal for calls that one result answers. */
export const callId = ({ name, input }: Pick<EffectRecord, "name" | "input">): string => digestOf({ name, input });

/** A run's effects that ended, the latest first. */
export function keptEffects({ effects, hidden }: Pick<RunRecord, "effects" | "hidden">, atMs: number): KeptEffect[] {
  const kept = effects.flatMap(({ steps, ...effect }): KeptEffect[] => {
    const own = hidden?.length && effect.public ? new Set(leavesOf(effect).map(digestOf)) : undefined;
    const wrote = steps.length > 0 || undefined;
    return effect.ended ? [{ ...effect, atMs, wrote, hidden: hidden?.filter((digest) => own?.has(digest)) }] : [];
  });
  return kept.reverse();
}

/** What the answers to these writes show, and the log will not. */
export function unwatchedIn(plan: Plan, writes: readonly Write[], result: Result, atMs: number): KeptObject[] {
  return writes.flatMap((write, index): KeptObject[] => {
    const { saw } = result.writes[index] ?? {};
    // No later run can ask for a generated name again.
    if (!saw || (write.verb === "create" && fieldOf(write.body.metadata, "generateName"))) return [];
    const state = "object" in saw ? saw : undefined;
    const { target } = write;
    const inputs = [...plan.inputs.filter(({ kind }) => sameKind(kind, target)), ...familiesOf(plan.families, target)];
    const isWatched = inputs.some(
      (input) =>
        !input.source.metadataOnly && input.remote === target.remote && (!state || inScope(input, state.object)),
    );
    return isWatched ? [] : [{ id: saw.id, atMs, object: state?.object, applied: state?.applied }];
  });
}

/** The later memo, with as much of the earlier one as it does not replace and there is room for. */
export function mergeMemos(later: Memo, before: Memo | undefined): Memo {
  const earlier = before?.uid === later.uid ? before : undefined;
  let room = LONGEST_JSON;
  const keep = <T>(items: readonly T[], idOf: (item: T) => string, most: number): T[] => {
    const ids = new Set<string>();
    // An item that has no room still replaces the earlier one, which would be a wrong answer.
    return items.filter((item) => {
      if (ids.size >= most || ids.size === ids.add(idOf(item)).size) return false;
      const { length } = JSON.stringify(item);
      if (length > room) return false;
      room -= length;
      return true;
    });
  };
  const effects = keep([...later.effects, ...(earlier?.effects ?? [])], callId, MOST_EFFECTS);
  const objects = keep([...later.objects, ...(earlier?.objects ?? [])], ({ id }) => id, MOST_OBJECTS);
  return { ...later, effects, objects };
}
