import type { RawMessage } from "../../bus/message.js";
import type { Plan } from "../../core/controller/plan.js";
import { decisionBatchSchema } from "../../protocol/decision.js";
import { parseKey } from "../../protocol/key.js";
import { recordedSources } from "../history/catalog.js";
import { ownerOf, startingAt, type History, type LeftOut, type TimeRange } from "../history/history.js";
import { refIn, type ObjectRef } from "../history/object-name.js";
import type { RecordedRun } from "../history/recorded-run.js";
import type { Difference } from "./compare.js";
import { livingKeys } from "./living-keys.js";
import { Replayer, type Finding, type SkipReason } from "./replayer.js";

export interface ReplayOptions extends TimeRange {
  readonly wantsKey?: (key: string) => boolean;
  /** Only runs that this revision of the code made. */
  readonly revision?: string;
  /** `fraction` is how much of the log has been read. */
  readonly onProgress?: (progress: { runs: number; different: number; fraction: number }) => void;
}

interface Counts {
  /** The sum of the other three. */
  runs: number;
  same: number;
  different: number;
  unanswerable: number;
}

interface Example {
  readonly run: string;
  readonly revision: string;
  readonly atMs: number;
}

/** An object with a run that was not the same. The first such run of each sort is given in full. */
export interface ObjectFinding {
  readonly controller: string;
  readonly object: ObjectRef;
  different: number;
  unanswerable: number;
  firstDifference?: Example & Difference;
  firstUnanswerable?: Example & { readonly reason: string };
}

export interface ReplayReport extends Counts {
  /** Some runs were replayed, all were the same, and nothing that was asked for was unreadable. */
  readonly ok: boolean;
  readonly skipped: Readonly<Record<SkipReason, number>>;
  /** Runs that have no record to replay, since they only repeated a recorded one. */
  readonly folded: number;
  /** Of the chosen keys whose objects exist, those of which no run was replayed. The replay says nothing of them. */
  readonly uncovered: number;
  readonly controllers: readonly (Counts & {
    readonly name: string;
    readonly recordedRevisions: string[];
    readonly uncovered: number;
  })[];
  readonly objects: readonly ObjectFinding[];
  /** Controllers that have records in the range, and that were not replayed. */
  readonly otherControllers: readonly string[];
  readonly leftOut: readonly LeftOut[];
  readonly elapsedMs: number;
}

const noCounts = (): Counts => ({ runs: 0, same: 0, different: 0, unanswerable: 0 });

/** Runs the recorded runs of these controllers again, and compares the decisions. It writes nothing and runs no effect. */
export async function replay(
  history: History,
  plans: readonly Plan[],
  options: ReplayOptions = {},
): Promise<ReplayReport> {
  const startedAtMs = performance.now();
  const { sinceMs, untilMs, wantsKey, revision, onProgress } = options;
  const total = noCounts();
  const skipped = { aborted: 0, unfinished: 0, expired: 0 };
  const tallies = new Map(
    plans.map((plan) => [
      plan.name,
      { plan, counts: noCounts(), revisions: new Set<string>(), keys: new Set<string>() },
    ]),
  );
  const objects = new Map<string, ObjectFinding>();
  const others = new Set<string>();
  let folded = 0;

  const onRun = (run: RecordedRun, finding: Finding): void => {
    const { controller, key } = run;
    const tally = tallies.get(controller);
    folded += run.folded?.runs ?? 0;
    if (finding.type === "skipped") skipped[finding.reason]++;
    if (finding.type === "skipped" || !tally) return;
    for (const counts of [total, tally.counts]) {
      counts.runs++;
      counts[finding.type]++;
    }
    tally.revisions.add(run.revision);
    tally.keys.add(key);
    if (finding.type === "same") return;
    const object = refIn(tally.plan.primary.source, parseKey(key));
    const found = objects.get(`${controller} ${key}`) ?? { controller, object, different: 0, unanswerable: 0 };
    objects.set(`${controller} ${key}`, found);
    found[finding.type]++;
    const example = { run: run.id, revision: run.revision, atMs: run.record?.startedAtMs ?? run.atMs };
    if (finding.type === "unanswerable") found.firstUnanswerable ??= { ...example, reason: finding.reason };
    else {
      const { type, ...difference } = finding;
      found.firstDifference ??= { ...example, ...difference };
    }
  };
  const wants = (run: RecordedRun): boolean =>
    run.revision === (revision ?? run.revision) && wantsKey?.(run.key) !== false;
  const worth = (message: RawMessage): boolean => tallies.has(ownerOf(message)) || !others.add(ownerOf(message));

  const replayer = new Replayer(history, { plans, wants, onRun });
  try {
    const untilSeq = (await history.log.decisions.last(">"))?.seq ?? 0;
    let firstSeq: number | undefined;
    const range = { from: startingAt(sinceMs), untilSeq, untilMs, worth };
    for await (const batch of history.read("decisions", decisionBatchSchema, range)) {
      await replayer.take(batch);
      firstSeq ??= batch.seq - 1;
      onProgress?.({
        runs: total.runs,
        different: total.different,
        fraction: (batch.seq - firstSeq) / (untilSeq - firstSeq),
      });
    }
    await replayer.finish();
  } finally {
    await replayer.close();
  }

  const sources = await recordedSources(history);
  const controllers = [];
  for (const [name, { plan, counts, revisions, keys }] of tallies) {
    const living = [...(await livingKeys(history, plan, sources))].filter((key) => wantsKey?.(key) !== false);
    const uncovered = living.filter((key) => !keys.has(key)).length;
    controllers.push({ name, ...counts, recordedRevisions: [...revisions], uncovered });
  }
  const { leftOut } = history;
  return {
    ok: total.runs > 0 && total.same === total.runs && !leftOut.some(({ stream }) => stream === "decisions"),
    ...total,
    skipped,
    folded,
    uncovered: controllers.reduce((sum, { uncovered }) => sum + uncovered, 0),
    controllers,
    objects: [...objects].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, finding]) => finding),
    otherControllers: [...others].sort(),
    leftOut,
    elapsedMs: Math.round(performance.now() - startedAtMs),
  };
}
