import { createHash } from "node:crypto";
import { DEFAULT_BACKOFF, nextStep, type Timing } from "../../libs/core/keys/next-step.js";
import type { Decision, Folded, RunRecord } from "../../libs/protocol/decision.js";

/** The time between two records of a series grows with its age, within these bounds. */
const [SHORTEST_GAP_MS, LONGEST_GAP_MS, GAP_PER_AGE] = [1000, 3_600_000, 3];
/** Delays count as alike within this factor, so that jitter does not defeat folding. */
const ALIKE_FACTOR = 4;
/** A key that ends differently every time could fill the log too, so it gets this many such records, then one a minute. */
const [MOST_DIFFERENCES, DIFFERENCE_EVERY_MS] = [32, 60_000];
const OVERDUE_AFTER_MS = 30_000;

export interface FoldLimits {
  /** How many keys are folded at once. The runs of the others are all recorded. */
  readonly keys: number;
  /** The total length of the records that are held back. Beyond it, runs are only counted. */
  readonly heldLength: number;
}

const LIMITS: FoldLimits = { keys: 50_000, heldLength: 16 * 2 ** 20 };

/** One key's unbroken series of timer runs without writes, under one lease. Its own times are monotonic. */
interface Series {
  readonly token: string;
  readonly beganAtMs: number;
  lastRunAtMs: number;
  /** How long the key takes from one run to the next, waits in the queue included. */
  periodMs: number;
  /** The last run that was recorded, how it ended, and when the next record is due. */
  recorded: { readonly run: string; readonly ending: string; readonly delayMs: number; readonly nextAtMs: number };
  differencesLeft: number;
  /** All the runs since `recorded`. */
  folded?: Folded;
  /** The latest of them as JSON, with the others as its `folded`. */
  held?: string;
}

/** `undefined` unless only the key's own timer caused the run, and the run sets it again. */
function nextDelayMs({ causes, phase, outcome, attempt }: RunRecord, timing: Timing): number | undefined {
  if (!causes.every((cause) => (cause.type === "requeue" || cause.type === "retry") && cause.run !== "")) return;
  const step = nextStep(outcome, undefined, { attempt, conflicts: 0 }, timing);
  if (step.type === "rest" || step.type === "give-up") return phase === "reconcile" ? timing.resyncMs : undefined;
  return "delayMs" in step ? step.delayMs : outcome.type === "requeue" ? 0 : undefined;
}

/** What must be equal in runs that are alike. What they read, and what their effects returned, may differ. */
function endingOf({ phase, outcome, effects }: RunRecord): string {
  const calls = effects.map(({ name, ended }) => [name, ended?.type]);
  const text = JSON.stringify([phase, outcome.type, "message" in outcome && outcome.message, calls]);
  return text.length > 80 ? createHash("sha256").update(text).digest("base64") : text;
}

function areClose(aMs: number, bMs: number): boolean {
  return Math.max(aMs, bMs) <= ALIKE_FACTOR * Math.max(SHORTEST_GAP_MS, Math.min(aMs, bMs));
}

/**
 * Leaves out the records of a key that runs on its timer again and again, writes nothing and ends alike. The first such
 * run is recorded, then ever fewer, then the last; each record counts the runs left out before it.
 */
export class RunFolder {
  readonly #series = new Map<string, Series>();
  #heldLength = 0;
  /** Goes round the series, to find one that a faster key may replace. */
  #hand: Iterator<[string, Series], undefined> | undefined;

  constructor(
    private readonly emit: (decision: Decision) => void,
    private readonly limits = LIMITS,
    private readonly timing = DEFAULT_BACKOFF,
  ) {}

  get size(): number {
    return this.#series.size;
  }

  /** Takes a run's last part, if that has no writes. */
  add(decision: Decision, nowMs: number): void {
    const { key, run, token, part, record } = decision;
    const delayMs = record && part === 0 ? nextDelayMs(record, this.timing) : undefined;
    if (delayMs === undefined || this.#series.get(key)?.token !== token) this.interrupt(decision);
    if (!record || delayMs === undefined) return this.emit(decision);

    const ending = endingOf(record);
    const series = this.#series.get(key);
    const recorded = (ageMs: number): Series["recorded"] => {
      const gapMs = Math.max(SHORTEST_GAP_MS, GAP_PER_AGE * ageMs, ALIKE_FACTOR * delayMs);
      return { run, ending, delayMs, nextAtMs: nowMs + Math.min(gapMs, LONGEST_GAP_MS) };
    };
    if (!series) {
      if (2 * delayMs < LONGEST_GAP_MS && this.#makeRoom(delayMs, nowMs)) {
        const times = { beganAtMs: nowMs, lastRunAtMs: nowMs, periodMs: delayMs };
        this.#series.set(key, { token, ...times, recorded: recorded(0), differencesLeft: MOST_DIFFERENCES });
      }
      return this.emit(decision);
    }

    const sinceLastMs = nowMs - series.lastRunAtMs;
    series.lastRunAtMs = nowMs;
    series.periodMs = Math.max(delayMs, sinceLastMs);
    series.differencesLeft = Math.min(MOST_DIFFERENCES, series.differencesLeft + sinceLastMs / DIFFERENCE_EVERY_MS);
    // A backoff doubles by itself, so its delay tells nothing new.
    const alike =
      ending === series.recorded.ending &&
      (record.outcome.type !== "requeue" || areClose(delayMs, series.recorded.delayMs));
    if (!alike && series.differencesLeft >= 1) {
      series.differencesLeft--;
      this.#release(series);
    } else if (nowMs + delayMs < series.recorded.nextAtMs) return this.#fold(series, decision, record, alike);

    const folded = series.folded && { ...series.folded, ...(!alike && { varied: true as const }) };
    this.emit(folded ? { ...decision, folded } : decision);
    this.#hold(series, undefined);
    series.folded = undefined;
    series.recorded = recorded(nowMs - series.beganAtMs);
  }

  /** Ends the key's series before this decision. If the last run's record was not held, the decision gets the count. */
  interrupt(decision: Decision): void {
    const series = this.#series.get(decision.key);
    if (!series) return;
    this.#end(decision.key, series);
    if (series.folded && series.token === decision.token) decision.folded = { ...series.folded, varied: true };
  }

  /** Records the last run of each key that has stopped running here, as when its partition has moved. */
  sweep(nowMs: number): void {
    this.#hand = undefined;
    for (const [key, series] of this.#series) {
      const idleMs = nowMs - series.lastRunAtMs;
      if (idleMs > LONGEST_GAP_MS) this.#end(key, series);
      else if (idleMs > Math.max(OVERDUE_AFTER_MS, 2 * series.periodMs)) this.#release(series);
    }
  }

  endAll(): void {
    for (const [key, series] of this.#series) this.#end(key, series);
  }

  #fold(series: Series, decision: Decision, { startedAtMs }: RunRecord, alike: boolean): void {
    const { folded: before, recorded } = series;
    const varied = before?.varied ?? (alike ? undefined : true);
    this.#hold(series, JSON.stringify({ ...decision, folded: before && { ...before, varied } }));
    const [runs, firstAtMs] = [(before?.runs ?? 0) + 1, before?.firstAtMs ?? startedAtMs];
    series.folded = { runs, firstAtMs, lastAtMs: startedAtMs, after: recorded.run, varied };
  }

  #hold(series: Series, text: string | undefined): void {
    this.#heldLength -= series.held?.length ?? 0;
    series.held = text !== undefined && this.#heldLength + text.length <= this.limits.heldLength ? text : undefined;
    this.#heldLength += series.held?.length ?? 0;
  }

  #release(series: Series): void {
    if (series.held === undefined) return;
    const decision = JSON.parse(series.held) as Decision;
    this.#hold(series, undefined);
    series.folded = undefined;
    const ending = decision.record ? endingOf(decision.record) : series.recorded.ending;
    series.recorded = { ...series.recorded, run: decision.run, ending };
    this.emit(decision);
  }

  #end(key: string, series: Series): void {
    this.#release(series);
    this.#series.delete(key);
  }

  /** Only a much slower key gives way. If equals did, more keys than there is room for would all push each other out. */
  #makeRoom(delayMs: number, nowMs: number): boolean {
    if (this.#series.size < this.limits.keys) return true;
    const entry = this.#hand?.next().value ?? (this.#hand = this.#series.entries()).next().value;
    if (!entry) return false;
    const [key, series] = entry;
    if (Math.max(series.recorded.delayMs, nowMs - series.lastRunAtMs) <= 2 * delayMs) return false;
    this.#end(key, series);
    return true;
  }
}
