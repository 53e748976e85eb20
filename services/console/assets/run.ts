// One run of a controller: how it ended, and what it read and wrote.
import type { RunSummary, WriteSummary } from "../../../libs/inspect/history/run-summary.js";
import { valueText } from "./change.js";
import { h, type Child } from "./dom.js";
import { count, duration } from "./format.js";
import { causeText } from "./keys.js";
import { badge, objectLink, type Tone } from "./parts.js";

const WRITE_TONES: Readonly<Record<WriteSummary["status"], Tone>> = {
  applied: "good",
  conflict: "warn",
  failed: "bad",
  skipped: "plain",
  pending: "info",
  fenced: "warn",
};

export function hasFailed({ outcome, writes }: RunSummary): boolean {
  return ["error", "terminal"].includes(outcome?.type ?? "") || writes.some(({ status }) => status === "failed");
}

function outcomeBadge(run: RunSummary): Element {
  const { outcome } = run;
  if (!outcome) return badge("info", "unfinished");
  if ("message" in outcome) return badge(hasFailed(run) ? "bad" : "warn", outcome.type);
  if (hasFailed(run)) return badge("bad", "write failed");
  return badge("plain", outcome.type === "requeue" ? `requeue after ${duration(outcome.afterMs)}` : "done");
}

export function runTitle(run: RunSummary): Child {
  return [h("span.controller", run.controller), " ran ", outcomeBadge(run)];
}

export function foldedNote({ folded }: RunSummary): Child {
  if (!folded) return undefined;
  const { runs, firstAtMs, lastAtMs, varied } = folded;
  const span = runs > 1 ? ` over ${duration(Math.max(0, lastAtMs - firstAtMs))}` : "";
  const which = varied ? "on its timer, without writes" : "like it";
  return h("p.dim", `After ${count(runs, "run")} ${which}${span}, folded and not recorded.`);
}

export function runFacts({ causes, phase, attempt, durationMs }: RunSummary): string {
  const reasons = [...new Set(causes.map(causeText))].join(" and ");
  return [
    reasons && `Woken by ${reasons}`,
    phase !== "reconcile" && phase,
    attempt && `after ${count(attempt, "failure")}`,
    durationMs !== undefined && `took ${duration(durationMs)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function writeLine({ description, status, message, warnings = [], write }: WriteSummary): Child {
  const { target, verb, ...rest } = write;
  return [
    h(
      "details.write",
      h("summary", h("span.mono", description), " ", badge(WRITE_TONES[status], status)),
      h("pre", JSON.stringify("body" in write ? write.body : rest, null, 2)),
    ),
    message && h("p.error", message),
    ...warnings.map((warning) => h("p.error", `Warning: ${warning}`)),
  ];
}

export function readLines({ reads, fetches = [], effects }: RunSummary): Element[] {
  const distinct = new Map(reads.map((read) => [`${read.source} ${read.what} ${read.found}`, read]));
  return [
    ...[...distinct.values()].map(({ object, what, from, found }) =>
      object
        ? h(
            "li",
            "get ",
            found > 0 ? objectLink(object, { query: { seq: found } }) : [objectLink(object), ": not in the log"],
          )
        : h("li", `list ${from} `, h("span.dim", `${what.slice("list ".length)}: ${found} found`)),
    ),
    ...fetches.map(({ object, status, message }) =>
      h("li", "fetch ", objectLink(object), h("span.dim", `: ${message ?? status}`)),
    ),
    ...effects.map(({ name, input, ended, value }) =>
      h(
        "li",
        `effect ${name} `,
        h(
          "span.dim",
          input !== undefined && `with ${valueText(input)} `,
          ended,
          value !== undefined && ` ${valueText(value)}`,
        ),
      ),
    ),
  ];
}

export function runBody(run: RunSummary): Child {
  const { outcome, writes, id, worker, revision } = run;
  const inputs = readLines(run);
  return [
    outcome && "message" in outcome && h("p.error", outcome.message),
    writes.map(writeLine),
    h(
      "details",
      h("summary.dim", `${writes.length === 0 ? "No writes, " : ""}${count(inputs.length, "input")}`),
      h("ul.reads", inputs),
      h("p.dim", `Run ${id} on ${worker}, revision ${revision}`),
    ),
  ];
}
