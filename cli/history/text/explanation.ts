import type { Chain, Link, RunLink } from "../../../libs/inspect/history/causes.js";
import type { Fight } from "../../../libs/inspect/history/fights.js";
import type { Loop } from "../../../libs/inspect/history/loops.js";
import { describeObject } from "../../../libs/inspect/history/object-name.js";
import type { ReadSummary } from "../../../libs/inspect/history/run-summary.js";
import type { ExplainedChange } from "../../../libs/inspect/history/story.js";
import type { Explanation } from "../../../libs/inspect/history/why.js";
import {
  actorOf,
  causeText,
  changeLines,
  changeText,
  leftOutLines,
  noteLines,
  quarantineLines,
  runBody,
  runHeading,
  runLimitText,
} from "./entries.js";
import { fieldLines, firstOf, valueText, type Detail } from "./fields.js";
import { bold, counted, dim, green, indent, magenta, yellow, type Line } from "./lines.js";
import { relative, TimeMargin, timeOfDay } from "./times.js";

const MOST_READS = 6;
const MOST_INPUTS = 16;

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

function endText({ origin, gap, runLimit }: Chain): string {
  if (gap === "encrypted") return "What came before may be in an encrypted record. Give the key with --key-file.";
  if (gap === "unanswered") return "A run's write to it has no result yet, and may have made that change.";
  return runLimit ? `The chain goes on. ${runLimitText(runLimit)}` : ORIGINS[origin];
}

/** What was new to the run, but for the change that the chain goes on with, which has a link of its own. */
function inputLines({ inputs, moreInputs }: RunLink, detail: Detail): Line[] {
  const items = inputs
    .filter(({ followed }) => !followed)
    .map(({ object, change, woke, perhaps }): Line[] => [
      [
        dim("◦ "),
        woke ? "also woken by " : `${perhaps ? "perhaps " : ""}changed since its last run: `,
        `${describeObject(object)} `,
        ...changeText(change),
        dim(`  ${timeOfDay(change.atMs)}`),
      ],
      ...indent(4, change.type === "update" ? fieldLines(change.fields, detail) : []),
    ]);
  const more: Line[] = moreInputs ? [[dim("◦ more may have changed since its last run than is shown")]] : [];
  return [...firstOf(items, MOST_INPUTS, "change", detail), ...more];
}

function jointText(link: Link, next: Link | undefined): string | undefined {
  if (link.type === "change") return next && "written when";
  if (link.undecided) return "The log does not say which of these led to the write. One of them:";
  const followed = link.inputs.find((input) => input.followed);
  return next && (followed && !followed.woke ? "because it read what had changed since its last run" : "because");
}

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
  const { run, repeats, folded, uncounted } = link;
  const timers = new Set(run.causes.filter(({ type }) => type !== "event").map((cause) => causeText(cause)));
  const own = run.ownResults > 0 ? [`the results of its own last writes, to ${counted(run.ownResults, "object")}`] : [];
  const reads = [...new Set(run.reads.map(readText)), ...own].map((text) => [[dim("· "), `read ${text}`]]);
  const gaps = [
    folded && `of the runs before it, ${folded.toLocaleString("en")} wrote nothing and got folded, with no record`,
    uncounted && "more runs before it have no record and no count, as when a worker dies while it folds them",
  ].flatMap((text): Line[] => (text ? [[dim(`≡ ${text}`)]] : []));
  return [
    [
      ...runHeading(run, run.object),
      timers.size > 0 && dim(` ${[...timers].join(", ")}`),
      repeats > 0 && dim(`, like ${counted(repeats, "run")} before it`),
    ],
    ...indent(
      [dim("│"), "   "],
      [...gaps, ...firstOf(reads, MOST_READS, "read", detail), ...inputLines(link, detail), ...runBody(run, detail)],
    ),
  ];
}

function chainLines(chain: Chain, margin: TimeMargin, detail: Detail): Line[] {
  return chain.links.flatMap((link, index) => {
    const next = chain.links[index + 1];
    const joint = jointText(link, next);
    return margin.stamp(link.type === "change" ? link.change.atMs : link.run.atMs, [
      ...linkLines(link, detail),
      ...(joint ? [[dim(`│ ${joint}`)]] : []),
      ...(next ? [] : [[dim("└ "), (chain.gap || chain.origin === "lost" ? yellow : green)(endText(chain))]]),
    ]);
  });
}

const DEEDS = { create: "created", update: "changed", delete: "deleted", unselected: "relabelled" };

/** `, because someone changed website/home`, if the chain leads without doubt to a change from outside. */
function rootText({ links, origin }: Chain): string | undefined {
  const root = links.at(-1);
  if (links.length === 1 || root?.type !== "change" || origin !== "outside") return undefined;
  if (links.some((link) => link.type === "run" && link.undecided)) return ", after several changes";
  const { manager = "someone", deleting, type } = root.change;
  return `, because ${manager} ${DEEDS[deleting ? "delete" : type]} ${describeObject(root.object)}`;
}

/** The answer in one sentence. */
function verdict({ object, field, chain, unreadable }: Explanation, nowMs: number): Line {
  const subject = bold(`${field === undefined ? "" : `${field} of `}${describeObject(object)}`);
  const first = chain?.links[0];
  if (unreadable) return ["What last changed ", subject, ` is not known: some of its events are ${unreadable}.`];
  if (!chain || first?.type !== "change") return [subject, " did not change in the time that the log covers."];
  const { type, by, atMs, baseline, listed, deleting } = first.change;
  const when = relative(atMs, nowMs);
  if (baseline) return [subject, " has not changed since the history begins."];
  if (listed && type === "create") return [subject, ` has not changed since it was first seen, ${when}.`];
  const what = ` was ${type === "delete" ? "deleted" : deleting ? "marked for deletion" : "last changed"}`;
  if (!listed) return [subject, `${what} ${when} by `, actorOf(first.change), rootText(chain), "."];
  const whose = by && type === "update" ? ". The last write in that time was by " : ", by ";
  return [subject, `${what} while no watch was open, ${when} or earlier`, whose, actorOf(first.change), "."];
}

function fightLines({ field, existence, changing, sides, reversals, lastAtMs }: Fight): Line[] {
  const what = existence
    ? "whether it exists: that was undone"
    : `${field}: it was ${changing ? "overwritten" : "put back"}`;
  const stand = (value: unknown): string => {
    if (value === undefined) return existence ? "deletes it" : "removes it";
    return existence ? "creates it" : `${changing ? "last wrote" : "wants"} ${valueText(value)}`;
  };
  return [
    [],
    [yellow("! A fight"), ` over ${what} ${counted(reversals, "time")}, last at ${timeOfDay(lastAtMs)}.`],
    ...sides.map(({ name, controller, value }) => ["    ", (controller ? magenta : bold)(name), ` ${stand(value)}`]),
  ];
}

function loopLines({ controller, key, runs, writes, lastAtMs }: Loop): Line[] {
  return [
    [],
    [
      yellow("! A loop"),
      ": ",
      magenta(controller),
      ` ran ${runs} times in a row for ${key} on its own writes without coming to rest, last at ${timeOfDay(lastAtMs)}.`,
    ],
    ...writes.map((write) => [`    again and again: ${write}`]),
    [dim("    Write only what differs, or filter the trigger with `when`, such as generationChanged.")],
  ];
}

export function explanationLines(explanation: Explanation, nowMs: number, detail: Detail): Line[] {
  const { chain, lastByRun, dropped, unnoted, quarantined, fights, loops, runLimit, leftOut } = explanation;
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
    ...(runLimit ? [[], [dim(`Earlier fights and loops are not shown. ${runLimitText(runLimit)}`)]] : []),
    ...leftOutLines(leftOut),
  ];
}
