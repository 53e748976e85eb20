import { describeObject } from "../../../libs/inspect/history/object-name.js";
import type { Difference } from "../../../libs/inspect/replay/compare.js";
import type { ObjectFinding, ReplayReport } from "../../../libs/inspect/replay/replay.js";
import type { SkipReason } from "../../../libs/inspect/replay/replayer.js";
import { leftOutLines, outcomeText } from "./entries.js";
import { fieldLines, type Detail } from "./fields.js";
import { bold, counted, cyan, dim, green, indent, magenta, red, yellow, type Line } from "./lines.js";
import { fullTime, roughly } from "./times.js";

const MOST_OBJECTS = 20;

const WRITES = {
  added: green("new write      "),
  removed: red("dropped write  "),
  changed: yellow("changed write  "),
  moved: yellow("moved write    "),
};

const SKIPS: Record<SkipReason, string> = {
  aborted: "stopped by a time limit or a handover",
  unfinished: "without a whole record, as when a worker dies",
  expired: "from before the history window, a loss of the bus's data or a replaced cluster",
};

function differenceLines(difference: Difference, detail: Detail): Line[] {
  const { writes, droppedEffects = [], changedEffects = [], outcome, partial } = difference;
  return [
    ...writes.flatMap(({ type, description, fields }) => [
      [WRITES[type], description],
      ...indent(4, fieldLines(fields, detail)),
    ]),
    ...droppedEffects.map((name) => [red("dropped effect "), name]),
    ...changedEffects.flatMap(({ name, fields }) => [
      [yellow("changed effect "), name],
      ...indent(4, fieldLines(fields, detail)),
    ]),
    ...(outcome
      ? [
          [
            yellow("outcome        "),
            red(outcomeText(outcome.before).text),
            " → ",
            green(outcomeText(outcome.after).text),
          ],
        ]
      : []),
    ...(partial ? [[dim("The comparison ends at this flush, since nothing recorded its result.")]] : []),
  ];
}

function findingLines(finding: ObjectFinding, detail: Detail): Line[] {
  const { controller, object, different, unanswerable, firstDifference, firstUnanswerable } = finding;
  const tally = (count: number, words: string, atMs: number): Line => [
    dim(`${counted(count, "run")} ${words}${count > 1 ? "; the first was" : ","} at ${fullTime(atMs)}`),
  ];
  return [
    [different > 0 ? red("✗ ") : yellow("? "), cyan(describeObject(object)), "  ", magenta(controller)],
    ...indent(4, [
      ...(firstDifference
        ? [
            tally(different, different > 1 ? "differ" : "differs", firstDifference.atMs),
            ...differenceLines(firstDifference, detail),
          ]
        : []),
      ...(firstUnanswerable
        ? [
            tally(unanswerable, "cannot be answered", firstUnanswerable.atMs),
            [yellow("no answer      "), firstUnanswerable.reason],
          ]
        : []),
    ]),
    [],
  ];
}

function tableLines({ controllers }: ReplayReport): Line[] {
  const width = Math.max("CONTROLLER".length, ...controllers.map(({ name }) => name.length));
  const cell = (value: number | string): string => value.toLocaleString("en").padStart(12);
  return [
    [dim("CONTROLLER".padEnd(width) + ["RUNS", "SAME", "DIFFERENT", "NO ANSWER"].map(cell).join(""))],
    ...controllers.map(({ name, runs, same, different, unanswerable }) => [
      magenta(name.padEnd(width)),
      cell(runs),
      cell(same),
      (different > 0 ? red : dim)(cell(different)),
      (unanswerable > 0 ? yellow : dim)(cell(unanswerable)),
    ]),
  ];
}

function conclusion({ ok, runs, different, unanswerable, uncovered, objects, elapsedMs }: ReplayReport): Line {
  const took = dim(`  (${roughly(elapsedMs)})`);
  if (ok) return [uncovered > 0 ? yellow("? ") : green("✓ "), bold(`No difference in ${counted(runs, "run")}.`), took];
  if (runs === 0)
    return [
      red("✗ "),
      bold("No recorded run was replayed."),
      " To try a controller that never ran, use --events or reckon plan.",
    ];
  const affected = objects.filter((one) => one.different > 0).length;
  const problems = [
    different > 0 &&
      `${counted(different, "run")} of ${runs.toLocaleString("en")} would decide otherwise, on ${counted(affected, "object")}.`,
    unanswerable > 0 && `The record cannot answer ${counted(unanswerable, "run")}.`,
  ].filter(Boolean);
  return [red("✗ "), bold(problems.join(" ") || "Some runs could not be read."), took];
}

export function reportLines(report: ReplayReport, detail: Detail): Line[] {
  const { objects, skipped, folded, controllers, otherControllers, leftOut } = report;
  const shown = detail.full
    ? objects
    : objects.toSorted((a, b) => Number(b.different > 0) - Number(a.different > 0)).slice(0, MOST_OBJECTS);
  const remarks = [
    ...Object.entries(skipped).map(
      ([reason, count]) => count > 0 && `Skipped ${counted(count, "run")} ${SKIPS[reason as SkipReason]}.`,
    ),
    folded > 0 && `Not replayed: ${counted(folded, "folded run")}. Repeated timer runs without writes have no record.`,
    ...controllers.map(
      ({ name, recordedRevisions: all }) =>
        all.length > 1 &&
        `The runs of ${name} are from ${all.length} revisions: ${all.join(", ")}. Choose one with --revision.`,
    ),
    ...controllers.map(
      ({ name, runs }) =>
        runs === 0 && report.runs > 0 && `No run of ${name} was replayed. If it is new, try --events.`,
    ),
    otherControllers.length > 0 && `Also in the log, and not replayed: ${otherControllers.join(", ")}.`,
  ];
  return [
    ...shown.flatMap((finding) => findingLines(finding, detail)),
    ...(shown.length < objects.length
      ? [[dim(`… and ${counted(objects.length - shown.length, "more object")} (--full)`)], []]
      : []),
    ...tableLines(report),
    [],
    ...remarks.flatMap((remark) => (remark ? [[dim(remark)]] : [])),
    ...leftOutLines(leftOut),
    conclusion(report),
    ...(report.uncovered > 0
      ? [
          [
            yellow("! "),
            `Not covered: ${counted(report.uncovered, "living key")}, with no run in this replay. To try the code on every key, use: reckon plan`,
          ],
        ]
      : []),
  ];
}
