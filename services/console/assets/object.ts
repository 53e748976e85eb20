import type { ObjectRef } from "../../../libs/inspect/history/object-name.js";
import type { PendingTimer, Timeline, TimelineEntry } from "../../../libs/inspect/history/timeline.js";
import { here, objectAddress, param, withQuery, type Query } from "./address.js";
import { changeNotes, changeTitle, diff } from "./change.js";
import { use } from "./data.js";
import { h, type Child } from "./dom.js";
import { count, due, moment } from "./format.js";
import { causeText } from "./keys.js";
import { badge, card, empty, leftOutNotice, loaded, more, notice, objectLink, type Page } from "./parts.js";
import { foldedNote, hasFailed, runBody, runFacts, runTitle } from "./run.js";
import { patternNotices, whyPanel } from "./why.js";

function entryItem(entry: TimelineEntry, object: ObjectRef, chosenSeq: number | undefined): Element {
  if (entry.type === "run") {
    const { run } = entry;
    const other = run.object && objectAddress(run.object) !== objectAddress(object) ? run.object : undefined;
    return h(
      hasFailed(run) ? "li.run.failed" : "li.run",
      { "data-key": run.id },
      h(".title", h("span", runTitle(run)), moment(entry.atMs)),
      h("p.dim", other && ["For ", objectLink(other), " · "], runFacts(run)),
      foldedNote(run),
      runBody(run),
    );
  }
  const { change } = entry;
  const [seq] = change.seqs;
  const chosen = change.seqs.includes(chosenSeq ?? 0);
  return h(
    chosen ? "li.change.chosen" : "li.change",
    { "data-key": seq },
    h(
      ".title",
      h("a", { href: here({ seq, field: undefined }), "data-stop": true, "aria-current": chosen }, changeTitle(change)),
      moment(entry.atMs),
    ),
    diff(change.fields, (field) => here({ field, seq: undefined, view: undefined })),
    changeNotes(change),
  );
}

function timerNotice(timer: PendingTimer): Element {
  const { controller, error, attempt, dueAtMs, cause, quarantined, unrecorded } = timer;
  const name = h("strong", controller);
  if (quarantined !== undefined) {
    return notice(
      "bad",
      [name, " has quarantined it. Its last run ended a worker, and so has no record. "],
      [
        `Under revision ${quarantined}, its triggers wait for the next try`,
        dueAtMs !== undefined && [", ", due(dueAtMs)],
        ". ",
      ],
      [h("code", "reckon requeue"), " lifts the quarantine."],
      h("p.error", error),
    );
  }
  const folding =
    unrecorded && " The run that set this timer is not shown. Repeated runs are folded, and counted later.";
  if (error === undefined)
    return notice("plain", name, " runs it ", due(dueAtMs ?? 0), `, for ${causeText(cause)}.`, folding);
  const next =
    dueAtMs === undefined
      ? " failed, and waits for a change."
      : [` failed ${count(attempt, "time")} in a row. Next try `, due(dueAtMs), "."];
  return notice("bad", name, next, folding, h("p.error", error));
}

function timelineCard({ object, entries, omitted, historyBeginsMs }: Timeline, chosenSeq: number | undefined): Element {
  if (entries.length === 0) {
    const search = h("a", { href: withQuery("/objects", { q: object.name }) }, "Search for its name");
    return card(
      "Timeline",
      undefined,
      empty(
        "The log has nothing about this object",
        "It may be in another namespace, or outside what the controllers watch. ",
        search,
        ".",
      ),
    );
  }
  return card(
    "Timeline",
    "Newest first",
    h(
      "ol.thread",
      entries.toReversed().map((entry) => entryItem(entry, object, chosenSeq)),
    ),
    more(entries.length, entries.length + omitted),
    historyBeginsMs !== undefined && h("footer", "History before ", moment(historyBeginsMs), " has been removed."),
  );
}

function sidePanel(which: Query): { panel: Element; patterns: Child } {
  const [seq, field, showsYaml] = [param("seq"), param("field"), param("view") === "yaml"];
  const why = use("why", { ...which, seq, field });
  const [first] = why.value?.chain?.links ?? [];
  const asked = (seq ?? field) && first?.type === "change" ? first.change : undefined;
  const tab = (text: string, view?: string): Element =>
    h("a.chip", { href: here({ view }), "aria-current": showsYaml === (view === "yaml") }, text);
  const subject = field
    ? h("code", field)
    : seq
      ? ["The change", asked && [" at ", moment(asked.atMs)]]
      : "The latest change";
  const panel = card(
    showsYaml ? "The object" : "Why?",
    [tab("Causes"), tab("YAML", "yaml")],
    h(
      "p.subject",
      h("span", subject),
      (seq ?? field) && h("a", { href: here({ seq: undefined, field: undefined }) }, "Show the latest"),
    ),
    showsYaml
      ? loaded(use("manifest", { ...which, seq: seq ?? asked?.seqs[0] }), ({ yaml }) =>
          yaml ? h("pre.yaml", yaml) : empty("No state is known", "The log has no event for it."),
        )
      : loaded(why, whyPanel),
  );
  return { panel, patterns: why.value && patternNotices(why.value) };
}

export function objectPage(name: string): Page {
  const which = { object: name, n: param("n"), cluster: param("cluster") };
  const data = use("timeline", { ...which, limit: param("limit") });
  const changes = data.value?.entries.flatMap((entry) => (entry.type === "change" ? [entry.change] : [])) ?? [];
  const asked = changes.find(({ seqs }) => seqs.includes(Number(param("seq"))));
  const { panel, patterns } = sidePanel(which);
  const content = loaded(data, (timeline) => {
    const { kind, apiVersion, namespace, cluster } = timeline.object;
    const last = changes.at(-1);
    const chosen = asked ?? ((param("field") ?? param("seq")) ? undefined : last);
    const place = [apiVersion, namespace && `namespace ${namespace}`, cluster !== "default" && `cluster ${cluster}`];
    return [
      h(
        "header.heading",
        h("p.dim", h("a", { href: withQuery("/objects", { kind }) }, kind), ["", ...place.filter(Boolean)].join(" · ")),
        h("h1", timeline.object.name, last?.type === "delete" && badge("plain", "deleted")),
      ),
      h(".notices", timeline.timers.map(timerNotice), patterns, leftOutNotice(timeline.leftOut)),
      h(".columns.story", timelineCard(timeline, chosen?.seqs[0]), panel),
    ];
  });
  return { title: name, content };
}
