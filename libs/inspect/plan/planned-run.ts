import { primaryFor, type Plan } from "../../core/controller/plan.js";
import type { EffectCall } from "../../core/run/effects.js";
import type { FlushMode } from "../../core/run/outbox.js";
import type { RunHost } from "../../core/run/run-host.js";
import { Run, type RunReport } from "../../core/run/run.js";
import type { SourceView } from "../../core/view/store.js";
import { digestOf } from "../../core/writes/digest.js";
import type { EffectRecord, Fetch } from "../../protocol/decision.js";
import type { KeptEffect } from "../../protocol/memo.js";
import type { Result } from "../../protocol/result.js";
import type { Source } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { quietLog } from "../replay/quiet-log.js";
import type { EffectResults } from "./effect-results.js";
import type { PlannedServer, Step } from "./planned-server.js";
import type { PlannedViews } from "./planned-views.js";

export interface RunSurroundings {
  readonly plan: Plan;
  readonly views: PlannedViews;
  readonly server: PlannedServer;
  readonly effects: EffectResults;
  onStep(run: PlannedRun, step: Step): void;
}

/** Why a key cannot be followed further. */
export interface Unanswered {
  readonly reason: string;
  /** The effect that it would call, and the key's last call of that name. */
  readonly call?: EffectCall & { readonly last?: KeptEffect };
}

/** Code that waits outside an effect waits in a plan too. */
const PATIENCE_MS = 10_000;
/** A run that polls until an answer changes would get the same one for ever. */
const MOST_CALLS = 1000;

/** One run of one key in the planned cluster. */
export class PlannedRun implements RunHost {
  readonly overlay = [];
  readonly log = quietLog;
  readonly seed: number;
  readonly events: Extract<Write, { verb: "event" }>[] = [];
  /** The calls that recorded results answered. */
  readonly answered: KeptEffect[] = [];
  /** A call whose result is on record, although the key has since made it with another input. */
  reverted: Unanswered | undefined;
  /** It rests on an object that no watch covers being as it was last seen. */
  lastSeen = false;
  /** Its writes changed something. */
  changed = false;
  unanswered: Unanswered | undefined;
  need: RunHost["need"];
  /** The plan itself has failed. That is no verdict on the code. */
  #failure: { readonly error: unknown } | undefined;
  #abort: AbortController | undefined;
  #calls = 0;
  readonly #run: Run;

  /** `count` is how many runs the key has had in this plan. */
  constructor(
    private readonly surroundings: RunSurroundings,
    readonly key: string,
    private readonly count: number,
    readonly attempt: number,
    readonly startedAtMs: number,
    readonly tombstone: RunHost["tombstone"],
  ) {
    // The old code and the new draw the same numbers.
    this.seed = [...`${key} ${count}`].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 7) | 0;
    this.#run = new Run(surroundings.plan, this);
  }

  /** Resolves with the result of its last writes too. */
  async play(): Promise<{ report: RunReport; result: Pick<Result, "status" | "message"> | undefined }> {
    const run = this.#run.start();
    const waitMs = Math.min(PATIENCE_MS, this.surroundings.plan.timeoutMs);
    const timer = run.ended ? undefined : setTimeout(() => this.giveUp("it waits for something outside `ctx`"), waitMs);
    const report = await run.report;
    clearTimeout(timer);
    if ("putOff" in report.outcome) this.unanswered ??= { reason: `it is put off. ${report.outcome.putOff}` };
    this.#abort?.abort();
    const result = report.writes.length > 0 ? await this.flush(report.writes) : report.stopped;
    if (this.#failure) throw this.#failure.error;
    return { report, result };
  }

  readonly view = (source: Source): SourceView => {
    const view = this.surroundings.views.of(source);
    if (typeof view === "string") throw this.giveUp(view);
    return view;
  };

  isAbsent(source: Source): boolean {
    this.view(source);
    return this.surroundings.views.isAbsent(source);
  }

  wideSeed(): string {
    return digestOf([this.key, this.count]);
  }

  signal(): AbortSignal {
    return (this.#abort ??= new AbortController()).signal;
  }

  nowMs(): number {
    return this.startedAtMs;
  }

  async flush(writes: Write[], mode?: FlushMode): Promise<Result> {
    const { plan, server, onStep } = this.surroundings;
    const sending = server.send(plan, writes, mode === "settle", (step) => {
      this.changed ||= step.before !== step.after;
      this.lastSeen ||= step.lastSeen === true;
      onStep(this, step);
    });
    const result = await this.#guarded(sending);
    for (const [index, write] of writes.entries())
      if (write.verb === "event" && result.writes[index]?.status === "applied") this.events.push(write);
    return { ...result, run: "", part: 0, key: this.key };
  }

  async fetch({ target }: Fetch): Promise<Result> {
    const found = this.surroundings.server.fetch(target);
    if (!found) throw this.giveUp(`it fetches a ${target.kind} whose present content is not on record`);
    this.lastSeen ||= found.lastSeen === true;
    return { status: "applied", fetched: found.fetched, run: "", part: 0, key: this.key, writes: [] };
  }

  readonly recordedEffect = async (call: EffectCall): Promise<EffectRecord> => {
    const { name } = call;
    const { plan, effects } = this.surroundings;
    const own = this.view(primaryFor(plan, this.key).source).get(this.key)?.object ?? this.tombstone?.object;
    const { uid, creationTimestamp = "" } = own?.metadata ?? {};
    const caller = { controller: plan.name, key: this.key, uid, createdAtMs: Date.parse(creationTimestamp) || 0 };
    const { same: kept, other: last } = await this.#guarded(effects.find(caller, call));
    if (kept?.ended && !kept.wrote && ++this.#calls <= MOST_CALLS) {
      this.answered.push(kept);
      const reason = `it would call the effect "${name}" with an earlier input again, and is given the result of that time`;
      if (last) this.reverted ??= { reason, call: { ...call, last } };
      return { ...kept, steps: [] };
    }
    const why = !kept?.ended
      ? "no result is on record for that input"
      : kept.wrote
        ? "it writes from inside its function"
        : "it does so again and again";
    this.unanswered ??= { reason: `it would call the effect "${name}", and ${why}`, call: { ...call, last } };
    setImmediate(() => this.#run.abort("timeout", ""));
    // The writes before it are sent however it ends.
    return { name, steps: ["flush"] };
  };

  giveUp(reason: string): Error {
    this.unanswered ??= { reason };
    this.#run.abort("timeout", reason);
    return new Error(`This plan cannot go on: ${reason}.`);
  }

  #guarded<T>(work: Promise<T>): Promise<T> {
    return work.catch((error: unknown) => {
      this.#failure ??= { error };
      throw this.giveUp("the plan has failed");
    });
  }
}
