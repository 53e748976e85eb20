import { watchedBy, type Input, type Plan } from "../../core/controller/plan.js";
import type { RunRecord } from "../../protocol/decision.js";
import type { Horizon } from "../../protocol/retention.js";
import type { Source } from "../../protocol/source.js";
import type { History } from "../history/history.js";
import type { RecordedRun } from "../history/recorded-run.js";
import { coversOf } from "./cover.js";
import { SourceHistory } from "./source-history.js";
import type { Moment } from "./source-past.js";

/** Where one run gets one of the new code's sources from. */
export interface Binding {
  /** Absent for a roster. */
  readonly input?: Omit<Input, "kind">;
  /** The input's own source, or one that covers it. */
  readonly id: string;
  readonly source: Source | undefined;
  readonly sourceHistory: SourceHistory;
  /** As the run began. */
  readonly start: Moment;
}

/** The state of every source that replays have asked for. */
export class RecordedState {
  sources: ReadonlyMap<string, Source> = new Map();
  floor: Horizon | undefined;
  readonly #histories = new Map<string, SourceHistory>();
  readonly #covers = new Map<string, { among: unknown; ids: string[] }>();

  constructor(private readonly history: History) {}

  /**
   * Loads each input's history as far as the run read. A source whose state at that time is unknown gets no binding.
   */
  async bind(plan: Plan, run: RecordedRun, record: RunRecord): Promise<Map<string, Binding>> {
    const bindings = new Map<string, Binding>();
    for (const source of plan.sources) {
      const wanted = source.id;
      const input = watchedBy(plan).find((one) => one.source.id === wanted);
      const candidates = wanted in record.positions ? [wanted] : this.#coversFor(source, record);
      for (const id of candidates) {
        const sourceHistory = this.sourceHistory(id);
        const { start, from, until } = spanOf(id, run, record);
        if (!sourceHistory.hasReached(until)) await sourceHistory.advance(from, until);
        if (sourceHistory.incomplete || !(id in record.positions || this.#vouchesFor(id, sourceHistory, start)))
          continue;
        bindings.set(wanted, { input, id, source: this.sources.get(id), sourceHistory, start });
        break;
      }
    }
    return bindings;
  }

  /**
   * Takes in a new start of history. If compaction removed events that a `SourceHistory` had not read yet, it may have
   * missed a delete, so it is discarded, and built again when it is next needed.
   */
  async followFloor(floor: Horizon | undefined): Promise<void> {
    for (const [id, sourceHistory] of this.#histories) {
      const seq = floor?.events[id] ?? 0;
      if (seq <= (this.floor?.events[id] ?? 0) || sourceHistory.hasReached({ seq, atMs: 0 })) continue;
      sourceHistory.overtaken = true;
      this.#histories.delete(id);
      await sourceHistory.close();
    }
    this.floor = floor;
  }

  sourceHistory(id: string): SourceHistory {
    let sourceHistory = this.#histories.get(id);
    if (!sourceHistory) this.#histories.set(id, (sourceHistory = new SourceHistory(this.history, id)));
    return sourceHistory;
  }

  async close(): Promise<void> {
    for (const sourceHistory of this.#histories.values()) await sourceHistory.close();
  }

  /**
   * The recorded sources that hold every object of `source`. Those that the recorded run had as inputs come first,
   * since its record gives their exact positions.
   */
  #coversFor(source: Source, { positions }: RunRecord): string[] {
    let covers = this.#covers.get(source.id);
    if (covers?.among !== this.sources) {
      covers = { among: this.sources, ids: coversOf(source, this.sources.values()).map(({ id }) => id) };
      this.#covers.set(source.id, covers);
    }
    return covers.ids.toSorted((a, b) => Number(b in positions) - Number(a in positions));
  }

  #vouchesFor(id: string, sourceHistory: SourceHistory, moment: Moment): boolean {
    const { floor } = this;
    const kept = !floor || moment.seq >= (floor.events[id] ?? 0) || moment.atMs >= floor.atMs;
    return kept && sourceHistory.isListedAt(moment);
  }
}

function spanOf(id: string, run: RecordedRun, record: RunRecord): { start: Moment; from: Moment; until: Moment } {
  const position = record.positions[id];
  if (position === undefined) {
    // The record has no position for this source. Its positions in the other sources may be old if those were quiet, so
    // the moment also takes in every event that was stored before the run began.
    const atMs = Math.min(record.startedAtMs, run.atMs) - 1;
    const moment = { seq: Math.max(0, ...Object.values(record.positions)), atMs };
    return { start: moment, from: moment, until: moment };
  }
  let [first, last] = [position, position];
  for (const { source, at } of record.reads)
    if (source === id) [first, last] = [Math.min(first, at), Math.max(last, at)];
  return { start: { seq: position, atMs: 0 }, from: { seq: first, atMs: 0 }, until: { seq: last, atMs: 0 } };
}
