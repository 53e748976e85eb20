// How the tour shows what it reads from the log.
import type { FieldChange } from "../libs/inspect/history/diff.js";
import type { Change } from "../libs/inspect/history/object-events.js";
import type { ObjectRef } from "../libs/inspect/history/object-name.js";
import type { RunSummary, WriteSummary } from "../libs/inspect/history/run-summary.js";
import { printable } from "../libs/runtime/host/logger.js";
import { paint, type Style } from "../libs/runtime/host/paint.js";
import { formatDuration } from "../libs/sdk/duration.js";

const INDENT = " ".repeat(15);
/** With the indent, a line fits 120 columns. */
const LONGEST_LINE = 94;
const BOOKKEEPING = /Time$|observedGeneration$|\.type$|ownerReferences|kube-reckon\/|\.reason$/;
/** The field that names a list item, which comes or goes only with the whole item. */
const ITEM_KEY = /(?<=\[key=.*\])\.key$/;

function fieldLine({ field, before, after }: FieldChange): string {
  if (ITEM_KEY.test(field) || after === undefined)
    return `${field.replace(ITEM_KEY, "")} ${after === undefined ? "removed" : "added"}`;
  const both = `${field}: ${JSON.stringify(before)} → ${JSON.stringify(after)}`;
  const line = before === undefined || both.length > LONGEST_LINE ? `${field}: ${JSON.stringify(after)}` : both;
  return line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE - 1)}…` : line;
}

/** The few that say most: a description, then changed values, then added ones. */
function fieldLines(fields: readonly FieldChange[], most = 2): string[] {
  const items = fields.filter(({ field }) => ITEM_KEY.test(field)).map(({ field }) => field.replace(ITEM_KEY, ""));
  const rank = ({ field, before }: FieldChange): number =>
    field.endsWith(".description") ? 0 : before === undefined ? 2 : 1;
  const telling = fields
    .filter(({ field, after }) => after !== "" && !BOOKKEEPING.test(field))
    .filter(({ field }) => ITEM_KEY.test(field) || !items.some((item) => field.startsWith(item)))
    .sort((a, b) => rank(a) - rank(b));
  const lines = telling.slice(0, most).map(fieldLine);
  if (telling.length > most) lines.push(`${lines.pop()}  (+${telling.length - most} more)`);
  return lines.map((line) => INDENT + paint("dim", printable(line)));
}

const row = (style: Style, label: string, text: string): string =>
  `   ${paint(style, label.padEnd(9))} ${printable(text)}`;
const nameOf = ({ kind, name }: Pick<ObjectRef, "kind" | "name">): string => `${kind.toLowerCase()}/${name}`;

export function eventLines(object: ObjectRef, { type, fields }: Change): string[] {
  return [
    row("cyan", "event", `${nameOf(object)} ${type.replace(/e?d?$/, "ed")}`),
    ...(type === "update" ? fieldLines(fields) : []),
  ];
}

export function decisionLine({ controller, object, key, writes, outcome, causes }: RunSummary): string {
  const timed = causes.some(({ type }) => type === "requeue") ? ", on its timer" : "";
  const parts = [
    `${writes.length || "no"} write${writes.length === 1 ? "" : "s"}`,
    outcome?.type === "requeue" && `again in ${formatDuration(outcome.afterMs).replace(/(?<=[hm])(0m)?0s$/, "")}`,
    outcome && "message" in outcome && outcome.message,
  ];
  return row(
    "magenta",
    "decision",
    `${controller} ran on ${object ? nameOf(object) : key}${timed}: ${parts.filter(Boolean).join(", ")}`,
  );
}

/** `made` is the change that the write caused, if the log has one. */
export function writeLines({ description, status }: WriteSummary, made: Change | undefined, most: number): string[] {
  const text = description.replace(/ -n \S+$/, "") + (status === "applied" ? "" : ` (${status})`);
  return [row("yellow", "write", text), ...fieldLines(made?.fields ?? [], most)];
}
