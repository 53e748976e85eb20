// Formats one change or one run as text. All the history commands share these functions.
import type { LeftOut } from "../../../libs/inspect/history/history.js";
import { NOTHING_CONCEALED } from "../../../libs/inspect/history/mask.js";
import type { Change } from "../../../libs/inspect/history/object-events.js";
import { describeObject, type ObjectRef } from "../../../libs/inspect/history/object-name.js";
import type { FetchSummary, RunSummary, WriteSummary } from "../../../libs/inspect/history/run-summary.js";
import type { ExplainedChange, RunLimit } from "../../../libs/inspect/history/story.js";
import { diffWrite } from "../../../libs/inspect/replay/compare.js";
import type { PendingTimer } from "../../../libs/inspect/history/timeline.js";
import type { Cause, Folded, RunOutcome } from "../../../libs/protocol/decision.js";
import { formatDuration } from "../../../libs/sdk/duration.js";
import { fieldLines, firstOf, valueText, type Detail } from "./fields.js";
import { bold, counted, cyan, dim, green, indent, magenta, red, yellow, type Line, type Span } from "./lines.js";
import { fullTime, relative, roughly } from "./times.js";

const VERBS = { create: "created", update: "updated", delete: "deleted", unselected: "left the watched selector" };
const AFTER_CHANGE = "after a change";
const MOST_WRITES = 10;

type ShownChange = Change & Partial<ExplainedChange>;

export function actorOf({ by, manager }: ShownChange): Span {
  return by ? magenta(by.controller) : manager === undefined ? dim("unknown") : bold(manager);
}

/** `updated by kubectl-edit`. With `namesUnknown` false, it leaves out an actor that is not known. */
export function changeText(change: ShownChange, namesUnknown = true): Line {
  const { type, listed, baseline, deleting, by, manager, finalizedBy } = change;
  if (baseline || (listed && type === "create"))
    return [baseline ? "as the history begins" : "first seen", ...(by ? [", last written by ", actorOf(change)] : [])];
  const verb = deleting ? "marked for deletion" : VERBS[type];
  if (listed && by && type === "update") return [verb, dim(" while no watch was open,"), " last by ", actorOf(change)];
  return [
    verb,
    ...(namesUnknown || (by ?? manager) ? [" by ", actorOf(change)] : []),
    listed && dim(" while no watch was open"),
    finalizedBy && dim(`, once ${finalizedBy.controller} had removed the last finalizer`),
  ];
}

export function changeLines(change: ShownChange, detail: Detail, object?: ObjectRef): Line[] {
  return [
    [
      (change.type === "delete" ? red : cyan)("● "),
      ...(object ? [cyan(describeObject(object)), " "] : []),
      // `tail` does not match changes with the runs that made them, so it cannot say that the actor is unknown.
      ...changeText(change, change.caused !== undefined),
      dim(`  ${change.change}`),
    ],
    ...indent(4, fieldLines(change.fields, detail)),
  ];
}

export function runLimitText({ runs, earlier, sinceMs }: RunLimit): string {
  const rest = `The log has ${earlier.toLocaleString("en")} more: use --until ${fullTime(sinceMs)}`;
  return `Only the latest ${counted(runs, "run")} were read. ${rest}`;
}

export function noteLines({ notes, unnoted = [] }: ExplainedChange): Line[] {
  return [
    ...notes.map(({ controller, verdict, detail }) =>
      verdict === "dropped" ? `no run of ${controller}: dropped by ${detail}` : `${controller} delayed ${detail}`,
    ),
    ...unnoted.map(
      (name) => `not noted whether ${name} dropped or delayed it: there were too many events to note each`,
    ),
  ].map((text) => [dim(text)]);
}

export function quarantineLines({ controller, dueAtMs, error, quarantined }: PendingTimer, nowMs: number): Line[] {
  const when = dueAtMs === undefined ? "" : `, which ${dueAtMs > nowMs ? "is" : "was"} due ${relative(dueAtMs, nowMs)}`;
  return [
    [red("! Quarantined"), ": its last run by ", magenta(controller), " ended a worker, and so has no record."],
    ...indent(4, [
      ...(error === undefined ? [] : [[red(error)]]),
      [`Under revision ${quarantined}, its triggers wait for its timer${when}.`],
      ["`reckon requeue` lifts the quarantine and runs it now."],
    ]),
  ];
}

function foldedLine({ runs, firstAtMs, lastAtMs, varied }: Folded): Line {
  const span = runs > 1 ? ` over ${roughly(Math.max(0, lastAtMs - firstAtMs))}` : "";
  const which = varied ? "on its timer, without writes" : "like it";
  return [dim(`≡ after ${counted(runs, "run")} ${which}${span}, folded and not recorded`)];
}

/** Finishes the sentence "it ran …". `objects` names what the events were about, by position. */
export function causeText(cause: Cause, objects?: ReadonlyMap<number, string>): string {
  switch (cause.type) {
    case "event":
      return `${AFTER_CHANGE} to ${objects?.get(cause.seq) ?? `one of the ${cause.source.replace(/-\w+$/, "")}`}`;
    case "start":
      if (cause.served === undefined) return "on a first start or new code";
      return `after the cluster ${cause.served ? "began" : "ceased"} to serve ${cause.source.replace(/-\w+$/, "")}`;
    case "requeue":
      return cause.resync ? "on its resync" : "on its requeue";
    case "retry":
      return cause.run === "" ? "as a retry after it ended a worker" : "as a retry";
    case "conflict":
      return "again after a conflict";
    case "manual":
      return cause.outside ? "on an outside event" : "on `reckon requeue`";
  }
}

export function outcomeText(outcome: RunOutcome): Span {
  switch (outcome.type) {
    case "done":
      return dim("done");
    case "requeue":
      if (outcome.putOff !== undefined) return yellow(`put off: ${outcome.putOff}`);
      return dim(outcome.afterMs > 0 ? `requeue after ${delayText(outcome.afterMs)}` : "requeue at once");
    case "conflict":
      return yellow(`conflict: ${outcome.message}`);
    case "error":
      return red(
        `error${outcome.afterMs === undefined ? "" : `, retry after ${delayText(outcome.afterMs)}`}: ${outcome.message}`,
      );
    case "terminal":
      return red(`terminal error: ${outcome.message}`);
    case "aborted":
      return yellow(`stopped (${outcome.reason}): ${outcome.message}`);
  }
}

/** Exact, since a replay may differ by little: `10m`, `1h0m5s`. */
const delayText = (ms: number): string =>
  formatDuration(ms)
    .replace(/(?<=m)0s$/, "")
    .replace(/(?<=h)0m$/, "");

const STATUSES: Record<WriteSummary["status"], [mark: Span, words?: string]> = {
  applied: [green("✓ ")],
  conflict: [yellow("✗ "), "conflict"],
  failed: [red("✗ "), "failed"],
  skipped: [dim("· "), "not sent, after an earlier failure"],
  fenced: [dim("· "), "not sent: the worker had lost the key"],
  pending: [dim("… "), "no result"],
};

function writeLines({ description, write, status, message, warnings = [] }: WriteSummary, detail: Detail): Line[] {
  const [mark, words] = STATUSES[status];
  // The writer's message begins by naming the write.
  const reason = message?.split(`"${description}": `).at(-1);
  // A write that was held back has a reason of its own.
  const text = status === "skipped" ? (reason ?? words) : words && `${words}${reason ? `: ${reason}` : ""}`;
  const result = text && { ...mark, text: `  ${text}` };
  const isEvent = write.verb === "event";
  return [
    [mark, description, isEvent && dim(`  ${valueText(write.message, detail)}`), result],
    ...indent(
      4,
      warnings.map((warning): Line => [yellow(`warning: ${warning}`)]),
    ),
    ...(detail.full && !isEvent ? indent(4, fieldLines(diffWrite(undefined, write, NOTHING_CONCEALED), detail)) : []),
  ];
}

export function runHeading(run: RunSummary, object?: ObjectRef): Line {
  const { controller, phase, attempt } = run;
  const verb = phase === "cleanup" ? "cleaned up" : phase === "add-finalizer" ? "added its finalizer" : "ran";
  return [
    magenta(`▶ ${controller}`),
    ` ${verb}`,
    ...(object ? [" for ", cyan(describeObject(object))] : []),
    !!attempt && yellow(` (attempt ${attempt + 1})`),
  ];
}

const FETCHES = { found: "", absent: " (not found)", failed: " failed", pending: " (no result)" };

function fetchLine({ object, status, message }: FetchSummary): Line {
  const told = `${FETCHES[status]}${message === undefined ? "" : `: ${message}`}`;
  return [dim("· "), `fetched ${describeObject(object)}`, (status === "failed" ? red : dim)(told)];
}

/** A run's fetches, effects, writes and outcome. */
export function runBody(
  { fetches = [], effects, writes, outcome, durationMs = 0 }: RunSummary,
  detail: Detail,
): Line[] {
  return [
    ...firstOf(
      fetches.map((one) => [fetchLine(one)]),
      MOST_WRITES,
      "read",
      detail,
    ),
    ...effects.map(({ name, input, ended, value }): Line => {
      const told = ended === "returned" && value === undefined ? "" : ` ${ended} ${valueText(value, detail)}`;
      return [
        dim("ƒ "),
        `effect ${name}`,
        input !== undefined && dim(` with ${valueText(input, detail)}`),
        (ended === "threw" ? red : dim)(ended === "unfinished" ? " did not end" : told),
      ];
    }),
    ...firstOf(
      writes.map((write) => writeLines(write, detail)),
      MOST_WRITES,
      "write",
      detail,
    ),
    outcome
      ? [
          dim("→ "),
          ...(writes.length === 0 && outcome.type === "done" ? [dim("nothing to do")] : [outcomeText(outcome)]),
          writes.length === 0 && outcome.type === "requeue" && !outcome.putOff && dim(", with nothing to write"),
          durationMs >= 100 && dim(` (took ${roughly(durationMs)})`),
        ]
      : [yellow("→ no end recorded: it is still going, or its worker died")],
  ];
}

export function runLines(
  run: RunSummary,
  detail: Detail,
  objects: ReadonlyMap<number, string>,
  object?: ObjectRef,
): Line[] {
  const texts = (events: boolean): string[] => [
    ...new Set(run.causes.filter(({ type }) => (type === "event") === events).map((one) => causeText(one, objects))),
  ];
  const itself = object && `${AFTER_CHANGE} to ${describeObject(object)}`;
  const [first, ...more] = texts(true).map((text) => (text === itself ? `${AFTER_CHANGE} to it` : text));
  const others = more.length > 1 ? ` and to ${more.length} others` : (more[0]?.replace(AFTER_CHANGE, " and") ?? "");
  const told = [...texts(false), ...(first ? [first + others] : [])].join(", ");
  return [
    [...runHeading(run, object), dim(` ${told}`)],
    ...indent(4, [...(run.folded ? [foldedLine(run.folded)] : []), ...runBody(run, detail)]),
  ];
}

export function leftOutLines(leftOut: readonly LeftOut[]): Line[] {
  return leftOut.map(({ stream, name, why, detail }) => [
    yellow("! "),
    `Some ${stream} of ${stream === "events" ? name.replace(/-\w+$/, "") : name} are left out`,
    why === "encrypted" ? `. ${detail}` : `: ${detail}.`,
  ]);
}
