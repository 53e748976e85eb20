import { homeOf, type Decision, type DecisionBatch, type Folded, type RunRecord } from "../../protocol/decision.js";
import type { Result } from "../../protocol/result.js";
import { primaryIdFor } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import type { Decoded } from "./history.js";

export interface RecordedPart extends Pick<Decision, "settle" | "fetch"> {
  readonly part: number;
  readonly writes: readonly Write[];
  /** When the bus stored it. */
  readonly atMs: number;
  readonly resultsAfter: number;
  result?: Result;
}

/** One run, put together from its parts. Nothing in it is masked. */
export interface RecordedRun extends Pick<
  DecisionBatch,
  "controller" | "revision" | "cluster" | "primary" | "worker" | "generation"
> {
  readonly id: string;
  readonly key: string;
  readonly sealed: boolean;
  /** Where its first part is in DECISIONS, and when that was stored. */
  readonly seq: number;
  readonly atMs: number;
  /** In order. */
  readonly parts: RecordedPart[];
  /** Absent if the run is still going, or its worker died. */
  record?: RunRecord;
  /** The runs of its key just before it that have no record. */
  folded?: Folded;
}

/** Adds a decision to its run in `runs`, and returns that run. */
export function addPart(
  runs: Map<string, RecordedRun>,
  batch: Decoded<DecisionBatch>,
  decision: Decision,
): RecordedRun {
  const { seq, atMs, sealed, value } = batch;
  const { controller, revision, worker, generation, resultsAfter } = value;
  const { run: id, key, part, writes, settle, fetch, record, folded } = decision;
  let run = runs.get(id);
  if (!run) {
    const [primary, cluster] = [primaryIdFor(value, key), homeOf(value)];
    run = { id, key, controller, revision, cluster, primary, worker, generation, sealed, seq, atMs, parts: [] };
    runs.set(id, run);
  }
  const isNew = run.parts.every((known) => known.part !== part);
  if (isNew && run.parts.push({ part, writes, settle, fetch, atMs, resultsAfter }) > 1)
    run.parts.sort((a, b) => a.part - b.part);
  run.record ??= record;
  if (folded) run.folded = folded;
  return run;
}

export function isWhole(run: RecordedRun): run is RecordedRun & { record: RunRecord } {
  return run.record !== undefined && run.parts.every(({ part }, index) => part === index);
}
