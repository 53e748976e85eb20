import type { Plan } from "../../core/controller/plan.js";
import type { EffectCall } from "../../core/run/effects.js";
import type { FlushMode } from "../../core/run/outbox.js";
import type { RunHost } from "../../core/run/run-host.js";
import { Run, type RunReport } from "../../core/run/run.js";
import { keyFor } from "../../core/view/own-children.js";
import { Store, type SourceView } from "../../core/view/store.js";
import type { WriteRules } from "../../core/writes/write-rules.js";
import { isOn } from "../../core/view/standing.js";
import type { EffectRecord, Fetch, Read, RunRecord } from "../../protocol/decision.js";
import type { Result, ObservedState, WriteResult } from "../../protocol/result.js";
import { describeSource, type Source } from "../../protocol/source.js";
import { keyOf } from "../../protocol/key.js";
import type { Write } from "../../protocol/write.js";
import { jsonEqual } from "../../sdk/merge-patch.js";
import type { RecordedPart, RecordedRun } from "../history/recorded-run.js";
import { narrowed, rosterTranslator } from "./cover.js";
import { assumedApplied } from "./imagined-run.js";
import { quietLog } from "./quiet-log.js";
import type { Binding } from "./recorded-state.js";
import { resultFrom, ungrouped } from "./regrouped.js";
import type { ResultWindow } from "./result-window.js";
import type { SourceHistory } from "./source-history.js";
import { WRITE_RULES_1 } from "./write-rules-1.js";

export interface RerunInputs {
  readonly bindings: ReadonlyMap<string, Binding>;
  readonly overlay: readonly ObservedState[];
  readonly tombstone: RunHost["tombstone"];
  readonly results: ResultWindow;
}

const NOTHING = new Store();
/** Code that waits outside an effect waits in a replay too, so it gets its recorded time and this much more. */
const PATIENCE_MS = 10_000;

/** One run of new code, in the world that a recorded run had. */
export class Rerun implements RunHost {
  readonly key: string;
  readonly attempt: number;
  readonly seed: number;
  readonly startedAtMs: number;
  readonly overlay: readonly ObservedState[];
  readonly tombstone: RunHost["tombstone"];
  readonly log = quietLog;
  readonly rules: WriteRules | undefined;
  readonly recordedNeedless: readonly string[] | undefined;

  readonly flushed: Write[] = [];
  /**
   * Why the replay first had to give up, such as an effect that the record lacks. It counts even if the controller
   * caught the error.
   */
  unanswered: string | undefined;
  /** It flushed other writes than the recorded run, so what it would have done next is not known. */
  diverged = false;
  /** It flushed the same writes as the recorded run, at other points. */
  regrouped = false;
  /** A flush has met the conflict or the failure that the recorded run's last writes met. */
  stoppedEarly: Result["status"] | undefined;
  /** The histories that no longer had a version that the run asked for. Rewind them, then make the run again. */
  readonly forgotten = new Set<SourceHistory>();
  readonly doubts: RunRecord["doubts"];
  /** The log could not be read. That is no verdict on the code. */
  failure: unknown;

  readonly #run: Run;
  readonly #asked = new Map<string, number>();
  readonly #seen = new Map<string, number>();
  #readsByQuestion: Map<string, Read[]> | undefined;
  #abort: AbortController | undefined;
  #clockReads = 0;
  #flushes = 0;

  constructor(
    readonly plan: Plan,
    readonly recorded: RecordedRun,
    readonly record: RunRecord,
    private readonly inputs: RerunInputs,
  ) {
    this.key = recorded.key;
    ({ attempt: this.attempt, seed: this.seed, startedAtMs: this.startedAtMs, doubts: this.doubts } = record);
    ({ overlay: this.overlay, tombstone: this.tombstone } = inputs);
    this.rules = (record.rules ?? 1) === 1 ? WRITE_RULES_1 : undefined;
    this.recordedNeedless = record.needless;
    this.#run = new Run(plan, this);
  }

  /** Whether one of the run's source histories has since been discarded, because compaction overtook it. */
  get outdated(): boolean {
    for (const { sourceHistory } of this.inputs.bindings.values()) if (sourceHistory.overtaken) return true;
    return false;
  }

  start(): Promise<RunReport> {
    if (this.#run.start().ended) return this.#run.report;
    const waitMs = Math.min(this.record.durationMs + PATIENCE_MS, this.plan.timeoutMs);
    const timer = setTimeout(() => this.#giveUp("it waits for something that the record does not have"), waitMs);
    return this.#run.report.finally(() => {
      clearTimeout(timer);
      this.#abort?.abort();
    });
  }

  readonly view = (source: Source, what: string, unrecorded = false): SourceView => {
    const binding = this.inputs.bindings.get(source.id);
    if (!binding) throw this.#lacks(source);
    const { id, sourceHistory, start, input } = binding;
    const read = unrecorded ? undefined : this.#recordedRead(id, what);
    if (read) this.#seen.set(id, read.at);
    const key = what.startsWith("get ") ? what.slice("get ".length) : undefined;
    if (key !== undefined && read?.found === 0) return NOTHING;

    const moment = { seq: this.#seen.get(id) ?? start.seq, atMs: start.atMs };
    const view = sourceHistory.past.view(moment, this.plan.name, () => this.forgotten.add(sourceHistory));
    const stored = key === undefined ? undefined : keyFor(this.key, binding.source ?? source, key);
    if (stored !== undefined && read && (view.get(stored)?.seq ?? 0) < read.found)
      throw this.#giveUp(`the log no longer has the version of ${source.kind} ${key} that the run read`);
    if (!input) return this.#translated(source, view);
    return id === source.id ? view : narrowed(view, input, binding.source);
  };

  /** The recorded roster vouches for the recorded sources only. */
  #translated(roster: Source, view: SourceView): SourceView {
    const from = new Map<string, string>();
    for (const { source } of this.plan.inputs.filter((input) => isOn(roster, input.source))) {
      const binding = this.inputs.bindings.get(source.id);
      if (!binding) throw this.#lacks(source);
      if (binding.id !== source.id) from.set(source.id, binding.id);
    }
    const translate = rosterTranslator(from);
    const get: SourceView["get"] = (name) => {
      const entry = view.get(name);
      return entry && { ...entry, object: translate(entry.object) };
    };
    return { ...view, get };
  }

  isAbsent(source: Source): boolean {
    const binding = this.inputs.bindings.get(source.id);
    const absent = this.record.absent?.includes(binding?.id ?? source.id) === true;
    if (!absent && !binding) throw this.#lacks(source);
    return absent;
  }

  wideSeed(): string | undefined {
    return this.record.wideSeed;
  }

  signal(): AbortSignal {
    return (this.#abort ??= new AbortController()).signal;
  }

  /** Past the recorded readings, the clock stands still. */
  nowMs(): number {
    const { clock } = this.record;
    return this.startedAtMs + (clock[this.#clockReads++] ?? clock.at(-1) ?? 0);
  }

  readonly recordedEffect = ({ name }: EffectCall): EffectRecord => {
    const effect = this.record.effects.filter((one) => one.name === name)[this.#count(`effect ${name}`)];
    if (!effect) throw this.#giveUp(`it calls the effect "${name}", and the record has no result for that call`);
    return effect;
  };

  async flush(writes: Write[], mode?: FlushMode): Promise<Result> {
    if (this.unanswered !== undefined) throw new Error(this.unanswered);
    const [parts, from] = [this.recorded.parts.filter(({ fetch }) => !fetch), this.flushed.length];
    const part = parts[this.#flushes++];
    this.flushed.push(...writes);
    if (part && !this.regrouped && jsonEqual(part.writes, writes)) {
      const result = await this.#resultOf(part, "the writes that it flushes");
      if ((mode === "settle") === (part.settle ?? false) || result.writes.every(({ status }) => status === "applied"))
        return result;
      throw this.#giveUp("a write failed, and only one of the two runs flushes it with `settle`");
    }

    const recorded = parts
      .flatMap((one) => one.writes.map((write, index) => ({ part: one, write, index })))
      .slice(0, this.flushed.length);
    this.diverged = !jsonEqual(ungrouped(recorded.map(({ write }) => write)), ungrouped(this.flushed));
    // These are the run's last writes, which are compared as those of a run without `onError` are.
    if (this.diverged && mode === "closing") return assumedApplied(writes);
    if (this.diverged) throw this.#giveUp("it flushes writes that the recorded run did not make");
    this.regrouped = true;
    const answers: WriteResult[] = [];
    for (const one of recorded.slice(from)) {
      const { writes: all } = await this.#resultOf(one.part, "the writes that it flushes");
      answers.push(all[one.index] ?? { status: "skipped" });
    }
    const result = resultFrom(writes, answers, mode === "settle");
    if (!result) throw this.#giveUp("it flushes a write that the recorded run never got to send");
    if (result.status !== "applied" && recorded.at(-1)?.part === parts.at(-1)) this.stoppedEarly = result.status;
    return { ...result, run: this.recorded.id, part: 0, key: this.key };
  }

  async fetch({ target }: Fetch): Promise<Result> {
    const what = `${target.kind} ${keyOf(target)}`;
    const parts = this.recorded.parts.filter(({ fetch }) => !fetch?.inEffect && jsonEqual(fetch?.target, target));
    const part = parts[this.#count(`fetch ${target.apiVersion} ${what}`)];
    if (!part) throw this.#giveUp(`it fetches ${what}, and the record has no result for that call`);
    return this.#resultOf(part, `its fetch of ${what}`);
  }

  async #resultOf(part: RecordedPart, what: string): Promise<Result> {
    const result = await this.inputs.results.resultOf(this.recorded.id, part).catch((error: unknown) => {
      this.failure = error;
    });
    if (!result) throw this.#giveUp(`the log has no result for ${what}`);
    return result;
  }

  #lacks(source: Source): Error {
    return this.#giveUp(`it reads ${describeSource(source)}, which the log does not have for that time`);
  }

  /** How often this was asked before. */
  #count(question: string): number {
    const before = this.#asked.get(question) ?? 0;
    this.#asked.set(question, before + 1);
    return before;
  }

  #recordedRead(source: string, what: string): Read | undefined {
    if (!this.#readsByQuestion) {
      this.#readsByQuestion = new Map();
      for (const read of this.record.reads) {
        const question = `${read.source} ${read.what}`;
        if (!this.#readsByQuestion.get(question)?.push(read)) this.#readsByQuestion.set(question, [read]);
      }
    }
    const question = `${source} ${what}`;
    return this.#readsByQuestion.get(question)?.[this.#count(question)];
  }

  #giveUp(reason: string): Error {
    this.unanswered ??= reason;
    this.#run.abort("timeout", reason);
    return new Error(`This replay cannot go on: ${reason}.`);
  }
}
