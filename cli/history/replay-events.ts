import type { Plan } from "../../libs/core/controller/plan.js";
import { historyFloor, recordedSources } from "../../libs/inspect/history/catalog.js";
import { describeObject } from "../../libs/inspect/history/object-name.js";
import { EventReplay, obstacleTo } from "../../libs/inspect/replay/event-replay.js";
import type { SimulatedRun } from "../../libs/inspect/replay/replay-worker.js";
import type { ViewFlags } from "./flags.js";
import type { OpenLog } from "./open-log.js";
import { Progress } from "./progress.js";
import { leftOutLines, outcomeText } from "./text/entries.js";
import { fieldLines, type Detail } from "./text/fields.js";
import { bold, counted, cyan, dim, indent, magenta, print, printJson, red, yellow, type Line } from "./text/lines.js";
import { TimeMargin } from "./text/times.js";

export interface Selection {
  readonly plans: readonly Plan[];
  readonly wantsKey?: (key: string) => boolean;
}

const CAUSES = {
  event: "after a change",
  start: "on its start",
  requeue: "on its requeue",
  retry: "as a retry",
  conflict: "",
  manual: "",
};

function simulatedLines(
  { controller, object, cause, writes, outcome, unanswerable }: SimulatedRun,
  detail: Detail,
): Line[] {
  return [
    [magenta(`▶ ${controller}`), " would run for ", cyan(describeObject(object)), dim(` ${CAUSES[cause]}`)],
    ...indent(4, [
      ...writes.flatMap(({ description, fields }) => [[description], ...indent(4, fieldLines(fields, detail))]),
      outcome ? [dim("→ "), outcomeText(outcome)] : [yellow(`? no answer from here on: ${unanswerable}`)],
    ]),
  ];
}

/** Prints what the controllers would have written. It fails only if the log cannot drive one of them. */
export async function replayEvents(
  { history, range, nowMs }: OpenLog,
  { plans, wantsKey }: Selection,
  flags: ViewFlags,
): Promise<void> {
  const sources = await recordedSources(history);
  const problems: string[] = [];
  const fed = plans.filter((plan) => {
    const obstacle = obstacleTo(history, plan, sources);
    return obstacle === undefined || !problems.push(`${plan.name} cannot be fed: ${obstacle}.`);
  });
  const sinceMs = Math.max(range.sinceMs ?? 0, (await historyFloor(history))?.atMs ?? 0);
  const lastSeq = (await history.log.events.last(">"))?.seq ?? 0;
  const [progress, margin] = [new Progress(), new TimeMargin()];
  const total = { runs: 0, writes: 0, unanswerable: 0, hidden: 0 };
  const onProgress = (seq: number): void => progress.update(seq / lastSeq, () => counted(total.runs, "run"));
  const replay = new EventReplay(history, fed, sources, { sinceMs, wantsKey, onProgress });
  try {
    for await (const run of replay.runUntil(range.untilMs ?? nowMs)) {
      total.runs++;
      total.writes += run.writes.length;
      if (!run.outcome) total.unanswerable++;
      const quiet =
        run.repeat || (run.writes.length === 0 && (run.outcome?.type === "done" || run.outcome?.type === "requeue"));
      if (quiet && !flags.full && !flags.json && ++total.hidden) continue;
      progress.clear();
      if (flags.json) printJson({ type: "run", ...run }, { oneLine: true });
      else print(margin.stamp(run.atMs, simulatedLines(run, flags)));
    }
  } finally {
    progress.clear();
    await replay.close();
  }
  problems.push(...replay.waiting.map((name) => `${name} never started: its kinds were not all listed in that time.`));
  if (problems.length > 0) process.exitCode = 1;
  const { hidden, ...counts } = total;
  if (flags.json)
    return printJson({ type: "summary", ...counts, problems, leftOut: history.leftOut }, { oneLine: true });
  const remarks = [
    hidden > 0 && `Not shown: ${counted(hidden, "run")} that wrote nothing, or the same as the run before (--full).`,
    total.unanswerable > 0 && `Stopped at an effect or a flush: ${counted(total.unanswerable, "run")}.`,
    total.writes > 0 && "These writes do not feed back: later runs see the cluster as it was recorded.",
  ];
  print([
    ...(total.runs > hidden ? [[]] : []),
    ...remarks.flatMap((remark) => (remark ? [[dim(remark)]] : [])),
    ...leftOutLines(history.leftOut),
    ...problems.map((problem) => [red("✗ "), problem]),
    [bold(`${counted(total.runs, "run")} would have made ${counted(total.writes, "write")}.`)],
  ]);
}
