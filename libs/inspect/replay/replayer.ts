import type { Plan } from "../../core/controller/plan.js";
import type { RunReport } from "../../core/run/run.js";
import type { DecisionBatch, RunRecord } from "../../protocol/decision.js";
import type { ObservedState } from "../../protocol/result.js";
import type { Horizon } from "../../protocol/retention.js";
import { historyFloor, recordedGeneration, recordedSources } from "../history/catalog.js";
import type { Decoded, History } from "../history/history.js";
import { addPart, isWhole, type RecordedRun } from "../history/recorded-run.js";
import { judge, type Verdict } from "./compare.js";
import { RecordedState } from "./recorded-state.js";
import { Rerun } from "./rerun.js";
import { ResultWindow } from "./result-window.js";

/**
 * `aborted`: it was stopped from outside. `unfinished`: part of its record is missing. `expired`: it is from before the
 * history window, or from before the bus lost data.
 */
export type SkipReason = "aborted" | "unfinished" | "expired";
export type Finding = Verdict | { readonly type: "skipped"; readonly reason: SkipReason };

export interface ReplayerOptions {
  readonly plans: readonly Plan[];
  readonly wants?: (run: RecordedRun) => boolean;
  readonly onRun: (run: RecordedRun, finding: Finding) => void;
}

/** Runs that wait for something are replayed side by side, up to this many. */
const MOST_AT_ONCE = 64;

/** Takes decision batches in the log's order, and runs each recorded run again with the given code. */
export class Replayer {
  readonly #plans: ReadonlyMap<string, Plan>;
  readonly #state: RecordedState;
  readonly #results: ResultWindow;
  readonly #open = new Map<string, RecordedRun>();
  #started: { rerun: Rerun; report: Promise<RunReport> }[] = [];
  #generation: string | undefined;
  #refreshed = false;

  constructor(
    private readonly history: History,
    private readonly options: ReplayerOptions,
  ) {
    this.#plans = new Map(options.plans.map((plan) => [plan.name, plan]));
    this.#state = new RecordedState(history);
    this.#results = new ResultWindow(history);
  }

  /** Reads again what can change under a live log: its sources, and where its history begins. */
  async refresh(): Promise<void> {
    this.#state.sources = await recordedSources(this.history);
    await this.#state.followFloor(await historyFloor(this.history));
    this.#generation = await recordedGeneration(this.history);
    this.#refreshed = true;
  }

  async take(batch: Decoded<DecisionBatch>): Promise<void> {
    const plan = this.#plans.get(batch.value.controller);
    if (!plan) return;
    if (!this.#refreshed) await this.refresh();
    for (const decision of batch.value.decisions) {
      const run = addPart(this.#open, batch, decision);
      if (!run.record) continue;
      this.#open.delete(run.id);
      if (this.options.wants?.(run) === false) continue;
      if (this.#isExpired(run)) this.#skip(run, "expired");
      else if (!isWhole(run)) this.#skip(run, "unfinished");
      else if (run.record.outcome.type === "aborted") this.#skip(run, "aborted");
      else {
        const rerun = await this.#prepare(plan, run, run.record);
        if (rerun) this.#started.push({ rerun, report: rerun.start() });
        if (this.#started.length >= MOST_AT_ONCE) await this.settle();
      }
    }
  }

  /** Waits until every run taken so far has been reported. */
  async settle(): Promise<void> {
    const started = this.#started;
    this.#started = [];
    // All runs must end first: the loop below may rewind a `SourceHistory` that one of them is still reading.
    const reports = await Promise.all(started.map(({ report }) => report));
    let checkedFloor = false;
    for (const [index, { rerun: first }] of started.entries()) {
      let [rerun, report]: [Rerun | undefined, RunReport | undefined] = [first, reports[index]];
      let verdict = report && judge(first, report);
      if (verdict?.type !== "same" && !checkedFloor) {
        await this.#checkFloor();
        checkedFloor = true;
      }
      // A run that missed a version is made again. The first retry does not rewind, since a rewind for an earlier run
      // may already have brought the version back.
      for (let tries = 0; rerun && (rerun.forgotten.size > 0 || rerun.outdated); tries++) {
        if (tries > 0) for (const sourceHistory of rerun.forgotten) await sourceHistory.rewind();
        rerun = await this.#prepare(first.plan, first.recorded, first.record);
        report = await rerun?.start();
        verdict = rerun && report && judge(rerun, report);
      }
      if (rerun?.failure) throw rerun.failure;
      if (verdict) this.#report(first.recorded, verdict);
    }
  }

  /** At the end of the log: reports the runs whose last part never came. */
  async finish(): Promise<void> {
    await this.settle();
    for (const run of this.#open.values()) if (this.options.wants?.(run) !== false) this.#skip(run, "unfinished");
    this.#open.clear();
  }

  async close(): Promise<void> {
    await this.#state.close();
    await this.#results.close();
  }

  async #prepare(plan: Plan, run: RecordedRun, record: RunRecord): Promise<Rerun | undefined> {
    const lacks = async (what: string, isCompacted: (floor: Horizon) => boolean): Promise<undefined> => {
      await this.#checkFloor();
      if (this.#state.floor && isCompacted(this.#state.floor)) return void this.#skip(run, "expired");
      return void this.#report(run, { type: "unanswerable", reason: `the log no longer has ${what}` });
    };
    const bindings = await this.#state.bind(plan, run, record);
    const overlay: ObservedState[] = [];
    for (const ref of record.overlay) {
      const observed = await this.#results.observed(ref);
      if (!observed)
        return lacks("the result of an earlier write that the run saw", ({ results }) => ref.seq <= results);
      overlay.push(observed);
    }
    const tombstone = record.tombstone
      ? await this.#state.sourceHistory(run.primary).tombstone(record.tombstone)
      : undefined;
    if (record.tombstone && !tombstone)
      return lacks(
        "the last state of the deleted object",
        ({ events }) => (record.tombstone ?? 0) <= (events[run.primary] ?? 0),
      );
    return new Rerun(plan, run, record, { bindings, overlay, tombstone, results: this.#results });
  }

  /** Compaction goes on during a replay, and what it takes away must not be blamed on the code. */
  async #checkFloor(): Promise<void> {
    if (this.history.log.events.follow) await this.#state.followFloor(await historyFloor(this.history));
  }

  #report(run: RecordedRun, verdict: Verdict): void {
    if (verdict.type !== "same" && (this.#isExpired(run) || this.#readBeforeFloor(run))) this.#skip(run, "expired");
    else this.options.onRun(run, verdict);
  }

  #isExpired({ seq, generation }: RecordedRun): boolean {
    return seq <= (this.#state.floor?.replayableAfter ?? 0) || generation !== (this.#generation ?? generation);
  }

  /** A record that had to wait for room in DECISIONS can be stored after compaction has passed the state that it read. */
  #readBeforeFloor({ record }: RecordedRun): boolean {
    const { events = {} } = this.#state.floor ?? {};
    return Object.entries(record?.positions ?? {}).some(([source, seq]) => seq < (events[source] ?? 0));
  }

  #skip(run: RecordedRun, reason: SkipReason): void {
    this.options.onRun(run, { type: "skipped", reason });
  }
}
