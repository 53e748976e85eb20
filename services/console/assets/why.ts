// The chain of causes, from a change back to where it began.
import type { Chain, Link } from "../../../libs/inspect/history/causes.js";
import type { Explanation } from "../../../libs/inspect/history/why.js";
import { changeTitle, diff, valueText } from "./change.js";
import { h, type Child } from "./dom.js";
import { ago, count, moment } from "./format.js";
import { empty, notice, objectLink } from "./parts.js";
import { readLines, runFacts, runTitle } from "./run.js";

const ORIGINS: Readonly<Record<Chain["origin"], string>> = {
  outside: "It began here, with a change from outside Reckon.",
  start: "It began with a first start or new code, which runs every object once.",
  manual: "It began with reckon requeue.",
  enqueue: "The controller asked for that run itself, with the enqueue that its setup got.",
  kind: "An optional kind came or went, which ran the controller for every object.",
  lost: "The log no longer has what came before, or cannot read it.",
  long: "The chain goes on. Open the last object to follow it further.",
  quarantine: "The run before that ended its worker, and so has no record.",
};

function linkItem(link: Link): Element {
  if (link.type === "change") {
    const { object, change } = link;
    return h(
      "li.change",
      h(".title", h("span", changeTitle(change)), moment(change.atMs)),
      objectLink(object, { query: { seq: change.seqs[0] } }),
      diff(change.fields, undefined, 3),
    );
  }
  const { run, repeats, folded, uncounted } = link;
  return h(
    "li.run",
    h(".title", h("span", runTitle(run)), moment(run.atMs)),
    h("p.dim", runFacts(run), repeats > 0 && ` · ${count(repeats, "earlier run")} like it`),
    folded !== undefined && h("p.dim", `${count(folded, "run")} among those got folded, with no record.`),
    uncounted && h("p.dim", "More runs have no record and no count, as when a worker dies while it folds them."),
    h("ul.reads", readLines(run)),
  );
}

function chainOf({ links, origin }: Chain): Element {
  return h("ol.thread.chain", links.map(linkItem), h("li.origin", ORIGINS[origin]));
}

export function whyPanel({ chain, lastByRun }: Explanation): Child {
  if (!chain) return empty("No change to explain", "The log does not have that change. Choose one in the timeline.");
  return [chainOf(chain), lastByRun && [h("h3", "The last change by a controller"), chainOf(lastByRun)]];
}

export function patternNotices({ fights, loops }: Explanation): Child {
  return [
    fights.map(({ field, sides, reversals, lastAtMs }) =>
      notice(
        "warn",
        h("strong", "A fight over ", h("code", field), ". "),
        `${sides.map(({ name, value }) => `${name} ${value === undefined ? "removes it" : `sets ${valueText(value)}`}`).join("; ")}. `,
        [`Undone ${count(reversals, "time")}, last `, ago(lastAtMs), "."],
      ),
    ),
    loops.map(({ controller, key, runs, writes, lastAtMs }) =>
      notice("warn", h("strong", `${controller} loops on its own writes. `), [
        `${count(runs, "run")} of ${key} in a row made ${writes.join(", ")}, last `,
        ago(lastAtMs),
        ".",
      ]),
    ),
  ];
}
