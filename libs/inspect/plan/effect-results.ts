import { callId, keptEffects } from "../../core/run/memo.js";
import { decisionBatchSchema } from "../../protocol/decision.js";
import type { KeptEffect } from "../../protocol/memo.js";
import { subjects } from "../../protocol/subjects.js";
import type { History } from "../history/history.js";
import type { Snapshot } from "./snapshot.js";

export interface Caller {
  readonly controller: string;
  readonly key: string;
  /** Of the key's object, if it has one. What an earlier object of the same name was told is no answer. */
  readonly uid?: string;
  readonly createdAtMs: number;
}

export interface Answer {
  /** The latest call with this name and input. */
  readonly same?: KeptEffect;
  /** The latest call with this name, if that was in a later run and had another input. */
  readonly other?: KeptEffect;
}

/** The latest recorded result of each effect: from the keys' memos, and else from the runs that history still has. */
export class EffectResults {
  /** By controller, then by key and by call. */
  readonly #scans = new Map<string, Promise<Map<string, Map<string, KeptEffect>>>>();

  constructor(
    private readonly history: History,
    private readonly memos: Snapshot["memos"],
  ) {}

  async find(caller: Caller, call: Pick<KeptEffect, "name" | "input">): Promise<Answer> {
    const { controller, key, uid, createdAtMs } = caller;
    const [memo, id] = [this.memos.get(controller)?.get(key), callId(call)];
    let known = memo && memo.uid === (uid ?? memo.uid) ? memo.effects : [];
    if (known.every((one) => callId(one) !== id)) {
      // The first release kept no memos.
      const scan = this.#scans.get(controller) ?? this.#scan(controller);
      this.#scans.set(controller, scan);
      const recorded = [...((await scan).get(key)?.values() ?? [])].filter(({ atMs }) => atMs >= createdAtMs);
      known = [...known, ...recorded].sort((a, b) => b.atMs - a.atMs);
    }
    const same = known.find((one) => callId(one) === id);
    return { same, other: known.find(({ name, atMs }) => name === call.name && atMs > (same?.atMs ?? 0)) };
  }

  async #scan(controller: string): Promise<Map<string, Map<string, KeptEffect>>> {
    const results = new Map<string, Map<string, KeptEffect>>();
    const options = { filter: subjects.controller(controller) };
    for await (const { value } of this.history.read("decisions", decisionBatchSchema, options))
      for (const { key, record } of value.decisions)
        for (const effect of record ? keptEffects(record, record.startedAtMs).reverse() : [])
          results.set(key, (results.get(key) ?? new Map<string, KeptEffect>()).set(callId(effect), effect));
    return results;
  }
}
