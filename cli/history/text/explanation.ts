import type { Chain, Link } from "../../../libs/inspect/history/causes.js";
import { describeObject } from "../../../libs/inspect/history/object-name.js";
import type { Fight, Loop } from "../../../libs/inspect/history/patterns.js";
import type { ReadSummary } from "../../../libs/inspect/history/run-summary.js";
import type { ExplainedChange } from "../../../libs/inspect/history/story.js";
import type { Explanation } from "../../../libs/inspect/history/why.js";
import { causeText, changeLines, leftOutLines, noteLines, quarantineLines, runBody, runHeading } from "./entries.js";
import { firstOf, valueText, type Detail } from "./fields.js";
import { bold, counted, dim, green, indent, magenta, yellow, type Line } from "./lines.js";
import { relative, TimeMargin, timeOfDay } from "./times.js";

const MOST_READS = 6;

const ORIGINS: Record<Chain["origin"], string> = {
  outside: "That change came from outside Reckon.",
  start: "A first start, or new code or settings, ran the controller for every object.",
  manual: "Someone asked for that run with `reckon requeue`.",
  enqueue: "The controller asked for that run itself, with the `enqueue` that its `setup` got.",
  kind: "An optional kind came or went, which ran the controller for every object.",
  lost: "The log does not say what came before that.",
  long: "The chain goes on. Follow it further with --until.",
  quarantine: "The run before that ended its worker, and so has no record.",
};

function readText({ what, from, object, found }: ReadSummary): string {
  if (object) return `${describeObject(object)}${found === 0 ? " (not found)" : ""}`;
  const query = what.replace(/^list ?(\{\})?/, "");
  return `${from}${query && ` ${query}`} (${found} found)`;
}

function linkLines(link: Link, detail: Detail): Line[] {
  if (link.type === "change") {
    const [heading = [], ...fields] = changeLines(link.change, detail, link.object);
    return [
      heading,
      ...indent(
        [dim("│")],
        fields.map(([, ...rest]) => ["   ", ...rest]),
      ),
    ];
  }
  const { run, cause, repeats, folded, uncounted } = link;
  const own = run.ownResults > 0 ? [`the results of its own last writes, to ${counted(run.ownResults, "object")}`] : [];
  const reads = [...new Set(run.reads.map(readText)), ...own].map((text) => [[dim("· "), `read ${text}`]]);
  const gaps = [
    folded && `of the runs before it, ${folded.toLocaleString("en")} wrote nothing and got folded, with no record`,
    uncounted && "more runs before it have no record and no count, as when a worker dies while it folds them",
  ].flatMap((text): Line[] => (text ? [[dim(`≡ ${text}`)]] : []));
  return [
    [
      ...runHeading(run, run.object),
      cause && cause.type !== "event" && dim(` ${causeText(cause)}`),
      repeats > 0 && dim(`, like ${counted(repeats, "run")} before it`),
    ],
    ...indent([dim("│"), "   "], [...gaps, ...firstOf(reads, MOST_READS, "read", detail), ...runBody(run, detail)]),
  ];
}

function chainLines({ links, origin }: Chain, margin: TimeMargin, detail: Detail): Line[] {
  return links.flatMap((link, index) => {
    const next = links[index + 1];
    const joint: Line = next
      ? [dim(next.type === "run" && link.type === "change" ? "│ written when" : "│ because")]
      : [dim("└ "), green(ORIGINS[origin])];
    return margin.stamp(link.type === "change" ? link.change.atMs : link.run.atMs, [...linkLines(link, detail), joint]);
  });
}

/** The answer in one sentence. */
function verdict({ object, field, chain }: Explanation, nowMs: number): Line {
  const subject = bold(`${field === undefined ? "" : `${field} of `}${describeObject(object)}`);
  const [first, last] = [chain?.links[0], chain?.links.at(-1)];
  if (first?.type !== "change") return [subject, " did not change in the time that the log covers."];
  const { by, manager, atMs, baseline } = first.change;
  if (baseline) return [subject, " has not changed since the history begins."];
  const root = by && last?.type === "change" && chain?.origin === "outside" ? last : undefined;
  const did =
    root && { create: "created", update: "changed", delete: "deleted", unselected: "relabelled" }[root.change.type];
  return [
    subject,
    ` was ${first.change.type === "delete" ? "deleted" : "last changed"} ${relative(atMs, nowMs)}`,
    ...(by ? [" by ", magenta(by.controller)] : manager ? [" by ", bold(manager)] : []),
    root && `, because ${root.change.manager ?? "someone"} ${did} ${describeObject(root.object)}`,
    ".",
  ];
}

function fightLines({ field, sides, reversals, lastAtMs }: Fight): Line[] {
  return [
    [],
    [
      yellow("! A fight"),
      ` over ${field}: it was put back ${counted(reversals, "time")}, last at ${timeOfDay(lastAtMs)}.`,
    ],
    ...sides.map(({ name, controller, value }) => [
      "    ",
      (controller ? magenta : bold)(name),
      ` wants ${valueText(value)}`,
    ]),
  ];
}

function loopLines({ controller, key, runs, writes, lastAtMs }: Loop): Line[] {
  return [
    [],
    [
      yellow("! A loop"),
      ": ",
      magenta(controller),
      ` ran ${runs} times in a row for ${key} on its own writes, last at ${timeOfDay(lastAtMs)}.`,
    ],
    ...writes.map((write) => [`    each time: ${write}`]),
    [dim("    Write only what differs, or filter the trigger with `when`, such as generationChanged.")],
  ];
}

export function explanationLines(explanation: Explanation, nowMs: number, detail: Detail): Line[] {
  const { chain, lastByRun, dropped, unnoted, quarantined, fights, loops, leftOut } = explanation;
  const margin = new TimeMargin();
  const section = (title: string, lines: Line[]): Line[] => (lines.length > 0 ? [[], [bold(title)], ...lines] : []);
  const idleLines = (change: ExplainedChange): Line[] => {
    const fields = change.fields.map(({ field }) => field);
    const [heading = []] = changeLines(change, detail);
    const which = `${fields.slice(0, 2).join(", ")}${fields.length > 2 ? `, and ${fields.length - 2} more` : ""}`;
    return margin.stamp(change.atMs, [heading, ...indent(4, [...(which ? [[which]] : []), ...noteLines(change)])]);
  };
  return [
    verdict(explanation, nowMs),
    ...quarantined.flatMap((timer) => [[], ...quarantineLines(timer, nowMs)]),
    ...(chain ? [[], ...chainLines(chain, margin, detail)] : []),
    ...section("The last change that a run made", lastByRun ? chainLines(lastByRun, margin, detail) : []),
    ...section("Changes that caused no run", dropped.flatMap(idleLines)),
    ...section("Changes with no recorded run, and no note of why", unnoted.flatMap(idleLines)),
    ...fights.flatMap(fightLines),
    ...loops.flatMap(loopLines),
    ...leftOutLines(leftOut),
  ];
}
