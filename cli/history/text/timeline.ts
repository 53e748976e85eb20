import { describeObject, sameObject } from "../../../libs/inspect/history/object-name.js";
import type { PendingTimer, Timeline } from "../../../libs/inspect/history/timeline.js";
import { causeText, changeLines, leftOutLines, noteLines, quarantineLines, runLimitText, runLines } from "./entries.js";
import type { Detail } from "./fields.js";
import { bold, counted, dim, indent, magenta, red, type Line } from "./lines.js";
import { fullTime, relative, TimeMargin } from "./times.js";

function timerLines(timer: PendingTimer, nowMs: number): Line[] {
  const { controller, dueAtMs, attempt, cause, error, quarantined, unrecorded } = timer;
  if (quarantined !== undefined) return quarantineLines(timer, nowMs);
  const failure =
    error === undefined
      ? []
      : [["      ", red(attempt > 0 ? `after ${counted(attempt, "failure")}: ${error}` : error)]];
  if (dueAtMs === undefined)
    return [[bold("Next  "), magenta(controller), " gave up, and waits for a change or `reckon requeue`"], ...failure];
  const when = dueAtMs > nowMs ? `runs ${relative(dueAtMs, nowMs)}` : `was due ${relative(dueAtMs, nowMs)}`;
  return [
    [bold("Next  "), magenta(controller), ` ${when}`, dim(` ${causeText(cause)}, at ${fullTime(dueAtMs)}`)],
    ...failure,
    ...(unrecorded
      ? [["      ", dim("The run that set this timer is not shown. Repeated runs are folded, and counted later.")]]
      : []),
  ];
}

/** `triggers` names the objects whose events caused the runs, by position. */
export function timelineLines(
  timeline: Timeline,
  triggers: ReadonlyMap<number, string>,
  nowMs: number,
  detail: Detail,
): Line[] {
  const { object, entries, omitted, runLimit, timers, historyBeginsMs, leftOut } = timeline;
  const margin = new TimeMargin();
  const overLimit = omitted - (runLimit?.earlier ?? 0);
  const remarks = [
    historyBeginsMs !== undefined && `History before ${fullTime(historyBeginsMs)} is no longer kept.`,
    runLimit && runLimitText(runLimit),
    overLimit > 0 && `${counted(overLimit, "earlier entry")} not shown: use --limit or --until.`,
    entries.length === 0 &&
      (leftOut.length > 0 ? "Nothing of it can be read." : "Nothing happened to it in that time."),
  ];
  return [
    [bold(describeObject(object))],
    ...remarks.flatMap((remark) => (remark ? [[dim(remark)]] : [])),
    [],
    ...entries.flatMap((entry) => {
      if (entry.type === "change")
        return margin.stamp(entry.atMs, [...changeLines(entry.change, detail), ...indent(4, noteLines(entry.change))]);
      const other = entry.run.object && !sameObject(entry.run.object, object) ? entry.run.object : undefined;
      return margin.stamp(entry.atMs, runLines(entry.run, detail, triggers, other));
    }),
    ...(entries.length > 0 ? [[]] : []),
    ...(timers.length > 0 ? timers.flatMap((timer) => timerLines(timer, nowMs)) : [[dim("No timer is pending.")]]),
    ...leftOutLines(leftOut),
  ];
}
