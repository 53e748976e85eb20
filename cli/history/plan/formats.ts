import type { PlanReport } from "../../../libs/inspect/plan/report.js";
import { leftOutLines } from "../text/entries.js";
import type { Detail } from "../text/fields.js";
import { bold, counted, dim, green, indent, red, render, type Line } from "../text/lines.js";
import { roughly } from "../text/times.js";
import { sectionsOf } from "./sections.js";
import { remarksOf, verdictOf, warningsOf } from "./summary.js";

/** GitHub takes 65,536 characters in a comment. */
const LONGEST_MARKDOWN = 60_000;

export function planLines(report: PlanReport, detail: Detail): Line[] {
  return [
    ...sectionsOf(report, detail).flatMap(({ title, body }) => [title, ...indent(4, body), []]),
    ...remarksOf(report).map((remark) => [dim(remark)]),
    ...leftOutLines(report.leftOut),
    ...warningsOf(report).map((warning) => [red("! "), warning]),
    [report.ok ? green("✓ ") : red("✗ "), bold(verdictOf(report)), dim(`  (${roughly(report.elapsedMs)})`)],
  ];
}

/** Whatever comes from an object or from the code stands in a fence that it cannot close. */
function fenced(language: string, lines: readonly Line[]): string {
  const text = render(lines, false);
  const longest = (text.match(/`+/g) ?? []).reduce((most, { length }) => Math.max(most, length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}${language}\n${text}${fence}\n\n`;
}

export function planMarkdown(report: PlanReport, detail: Detail): string {
  const warnings = warningsOf(report).map((warning) => `- **${warning.replace(/[^\w ,.:-]/g, "")}**\n`);
  const remarks = fenced("text", [...remarksOf(report).map((remark) => [remark]), ...leftOutLines(report.leftOut)]);
  let text = `### reckon plan\n\n${verdictOf(report)}\n\n${warnings.length > 0 ? `${warnings.join("")}\n` : ""}`;
  let omitted = 0;
  for (const { title, body } of sectionsOf(report, detail)) {
    const block = fenced("diff", [title, ...body]);
    if (detail.full || text.length + block.length + remarks.length <= LONGEST_MARKDOWN) text += block;
    else omitted++;
  }
  if (omitted > 0) text += `Left out for length: ${counted(omitted, "group")}. Use \`--full\` or \`--json\`.\n\n`;
  return `${text}<details><summary>What this plan rests on</summary>\n\n${remarks}</details>\n`;
}
