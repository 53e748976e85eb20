import type { ObjectRef } from "../../../libs/inspect/history/object-name.js";
import type { PendingTimer, Timeline, TimelineEntry } from "../../../libs/inspect/history/timeline.js";
import type { LeftOut } from "../../../libs/inspect/history/history.js";
import { here, objectAddress, param, withQuery, type Query } from "./address.js";
import { changeNotes, changeTitle, diff } from "./change.js";
import { use } from "./data.js";
import { h, type Child } from "./dom.js";
import { count, due, moment } from "./format.js";
import { causeText } from "./keys.js";
import { badge, card, empty, leftOutNotice, loaded, more, notice, objectLink, type Page } from "./parts.js";
import { foldedNote, hasFailed, runBody, runFacts, runTitle } from "./run.js";
import { patternNotices, runLimitText, whyPanel } from "./why.js";

/** The change that is being explained. On a narrow screen the panel stands under it, and not beside the timeline. */
interface Choice {
  readonly seq: number | undefined;
  readonly panel?: Element;
}

/** As in object.css. */
const SIDE_BY_SIDE = matchMedia("(width >= 960px)");

/** Whether this address's choice has been scrolled to. */
let revealed = false;
addEventListener("popstate", () => (revealed = false), { capture: true });

/** Scrolls to the choice once for each address, so that a refresh of the data does not take the reader back there. */
function reveal(): void {
  if (revealed) return;
  revealed = true;
  // The page is not in the document until this render has ended.
  queueMicrotask(() => {
    const [selector, block] = SIDE_BY_SIDE.matches ? ["li.chosen", "nearest" as const] : [".why", "start" as const];
    document.querySelector(selector)?.scrollIntoView({ block });
  });
}

const hasChange = ({ entries }: Timeline, seq: number): boolean =>
  entries.some((entry) => entry.type === "change" && entry.change.seqs.includes(seq));

function entryItem(entry: TimelineEntry, object: ObjectRef, choice: Choice): Element {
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
  const chosen = change.seqs.includes(choice.seq ?? 0);
  return h(
    chosen ? "li.change.chosen" : "li.change",
    { "data-key": seq },
    h(
      ".title",
      h("a", { href: here({ seq, field: undefined }), "data-stop": true, "aria-current": chosen }, changeTitle(change)),
      moment(entry.atMs),
    ),
    diff(change.fields, (field) => here({ field, seq, view: undefined })),
    changeNotes(change),
    chosen && choice.panel,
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
      : "resync" in cause
        ? [" failed, and waits for a change or for its resync, ", due(dueAtMs), "."]
        : [` failed ${count(attempt, "time")} in a row. Next try `, due(dueAtMs), "."];
  return notice("bad", name, next, folding, h("p.error", error));
}

function timelineCard(timeline: Timeline, choice: Choice): Element {
  const { object, entries, omitted, endsEarly, runLimit, historyBeginsMs, leftOut } = timeline;
  if (entries.length === 0 && leftOut.some(({ stream }) => stream === "events"))
    return card("Timeline", undefined, empty("Nothing of this object can be read", "Its events are left out."));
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
    endsEarly ? h("a", { href: here({ seq: undefined, field: undefined }) }, "Later entries") : "Newest first",
    h(
      "ol.thread",
      entries.toReversed().map((entry) => entryItem(entry, object, choice)),
    ),
    more(entries.length, entries.length + omitted - (runLimit?.earlier ?? 0)),
    runLimit && h("footer", runLimitText(runLimit)),
    historyBeginsMs !== undefined && h("footer", "History before ", moment(historyBeginsMs), " has been removed."),
  );
}

interface SidePanel {
  readonly panel: Element;
  readonly patterns: Child;
  readonly leftOut: readonly LeftOut[];
  /** The position of the change that the address asks for. */
  readonly askedSeq: number | undefined;
  readonly isLoaded: boolean;
}

function sidePanel(which: Query): SidePanel {
  const [seq, field, showsYaml] = [param("seq"), param("field"), param("view") === "yaml"];
  const why = use("why", { ...which, seq, field });
  const [first] = why.value?.chain?.links ?? [];
  const asked = (seq ?? field) && first?.type === "change" ? first.change : undefined;
  const tab = (text: string, view?: string): Element =>
    h("a.chip", { href: here({ view }), "aria-current": showsYaml === (view === "yaml") }, text);
  const subject = field
    ? [h("code", field), seq && asked && [" at ", moment(asked.atMs)]]
    : seq
      ? ["The change", asked && [" at ", moment(asked.atMs)]]
      : "The latest change";
  const manifest = showsYaml ? use("manifest", { ...which, seq: seq ?? asked?.seqs[0] }) : undefined;
  const panel = card(
    showsYaml ? "The object" : "Why?",
    [tab("Causes"), tab("YAML", "yaml")],
    h(
      "p.subject",
      h("span", subject),
      (seq ?? field) && h("a", { href: here({ seq: undefined, field: undefined }) }, "Show the latest"),
    ),
    manifest
      ? loaded(manifest, ({ yaml, leftOut }) =>
          yaml
            ? h("pre.yaml", yaml)
            : empty(
                "No state is known",
                leftOut.length > 0 ? "Its events are left out." : "The log has no event for it.",
              ),
        )
      : loaded(why, whyPanel),
  );
  panel.classList.add("why");
  const { value, failure } = manifest ?? why;
  return {
    panel,
    patterns: why.value && patternNotices(why.value),
    leftOut: why.value?.leftOut ?? [],
    askedSeq: seq ? Number(seq) : asked?.seqs[0],
    isLoaded: Boolean((value ?? failure) && (why.value ?? why.failure)),
  };
}

export function objectPage(name: string): Page {
  const which = { object: name, n: param("n"), cluster: param("cluster") };
  const { panel, patterns, leftOut, askedSeq, isLoaded } = sidePanel(which);
  const isAsked = (param("field") ?? param("seq")) !== undefined;
  const query = { ...which, limit: param("limit") };
  const latest = use("timeline", query);
  // A link stays good after its change has left the first page.
  const isEarlier = askedSeq && latest.value?.omitted && !hasChange(latest.value, askedSeq);
  const data = isEarlier ? use("timeline", { ...query, until: askedSeq }) : latest;
  const last = latest.value?.entries.findLast((entry) => entry.type === "change")?.change;
  if (isAsked && isLoaded && data.value) reveal();

  const content = loaded(data, (timeline) => {
    const { kind, apiVersion, namespace, cluster } = timeline.object;
    const inline = !SIDE_BY_SIDE.matches && askedSeq !== undefined && hasChange(timeline, askedSeq);
    const choice = { seq: isAsked ? askedSeq : last?.seqs[0], panel: inline ? panel : undefined };
    const place = [apiVersion, namespace && `namespace ${namespace}`, cluster !== "default" && `cluster ${cluster}`];
    const timers = latest.value?.timers ?? [];
    return [
      h(
        "header.heading",
        h("p.dim", h("a", { href: withQuery("/objects", { kind }) }, kind), ["", ...place.filter(Boolean)].join(" · ")),
        h("h1", timeline.object.name, last?.type === "delete" && badge("plain", "deleted")),
      ),
      h(".notices", timers.map(timerNotice), patterns, leftOutNotice([...timeline.leftOut, ...leftOut])),
      h(".columns.story", timelineCard(timeline, choice), !inline && panel),
    ];
  });
  return { title: name, content };
}
