// The chain of causes, from a change back to where it began.
import type { Chain, Link, RunLink } from "../../../libs/inspect/history/causes.js";
import type { Fight } from "../../../libs/inspect/history/fights.js";
import type { RunLimit } from "../../../libs/inspect/history/story.js";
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
  lost: "The log does not say what came before that.",
  long: "The chain goes on. Open the last object to follow it further.",
  quarantine: "The run before that ended its worker, and so has no record.",
};

export function runLimitText({ runs, earlier, sinceMs }: RunLimit): Child {
  const rest = [`The log has ${count(earlier, "more run")} from before `, moment(sinceMs), ". "];
  return [
    `Only the latest ${count(runs, "run")} were read. `,
    rest,
    "See them with ",
    h("code", "reckon history --until"),
    ".",
  ];
}

function endText({ origin, gap, runLimit }: Chain): Child {
  if (gap === "encrypted")
    return "What came before may be in an encrypted record. Give the console the key, with --key-file or RECKON_KEY.";
  if (gap === "unanswered") return "A run's write to it has no result yet, and may have made that change.";
  return runLimit ? ["The chain goes on. ", runLimitText(runLimit)] : ORIGINS[origin];
}

/** What was new to the run, but for the change that the chain goes on with, which is the next link. */
function inputLines({ inputs, moreInputs, undecided }: RunLink): Child {
  const others = inputs
    .filter(({ followed }) => !followed)
    .map(({ object, change, woke, perhaps }) =>
      h(
        ".input",
        h(
          "p",
          h("span.dim", woke ? "Also woken by " : `${perhaps ? "Perhaps changed" : "Changed"} since its last run: `),
          objectLink(object, { query: { seq: change.seqs[0] } }),
          [" · ", changeTitle(change)],
        ),
        change.type === "update" && diff(change.fields, undefined, 2),
      ),
    );
  return [
    others,
    moreInputs && h("p.dim", "More may have changed since its last run than is shown."),
    undecided && h("p.doubt", "The log does not say which of these led to the write. The chain follows one of them."),
    inputs.some(({ followed, woke }) => followed && !woke) &&
      h("p.dim", "It read the change below, which did not wake it."),
  ];
}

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
    inputLines(link),
  );
}

function chainOf(chain: Chain): Element {
  const isOpen = chain.origin === "lost" || chain.origin === "long";
  const end = h(isOpen ? "li.origin.open" : "li.origin", h("span", endText(chain)));
  return h("ol.thread.chain", chain.links.map(linkItem), end);
}

export function whyPanel({ chain, lastByRun, unreadable }: Explanation): Child {
  if (!chain && unreadable) return empty("Its changes are not known", `Some of its events are ${unreadable}.`);
  if (!chain) return empty("No change to explain", "The log does not have that change. Choose one in the timeline.");
  return [chainOf(chain), lastByRun && [h("h3", "The last change by a controller"), chainOf(lastByRun)]];
}

function fightNotice({ field, existence, changing, sides, reversals, lastAtMs }: Fight): Element {
  const stand = (value: unknown): string => {
    if (value === undefined) return existence ? "deletes it" : "removes it";
    return existence ? "creates it" : `${changing ? "last wrote" : "sets"} ${valueText(value)}`;
  };
  return notice(
    "warn",
    h("strong", "A fight over ", existence ? "whether it exists" : h("code", field), ". "),
    `${sides.map(({ name, value }) => `${name} ${stand(value)}`).join("; ")}. `,
    [`${changing ? "Overwritten" : "Undone"} ${count(reversals, "time")}, last `, ago(lastAtMs), "."],
  );
}

export function patternNotices({ fights, loops }: Explanation): Child {
  return [
    fights.map(fightNotice),
    loops.map(({ controller, key, runs, writes, lastAtMs }) =>
      notice("warn", h("strong", `${controller} loops on its own writes. `), [
        `${count(runs, "run")} of ${key} in a row made ${writes.join(", ")} without coming to rest, last `,
        ago(lastAtMs),
        ".",
      ]),
    ),
  ];
}
