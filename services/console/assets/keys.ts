// The pages of failing keys and of timers.
import type { ControllerStatus } from "../../../libs/inspect/status/controllers.js";
import type { Cause } from "../../../libs/protocol/decision.js";
import type { KeyRows, Overview } from "../status-routes.js";
import { param } from "./address.js";
import { use, type Loaded } from "./data.js";
import { h, type Child } from "./dom.js";
import { ago, count, due, moment, number } from "./format.js";
import { badge, chips, empty, leftOutNotice, loaded, more, objectLink, table, type Page } from "./parts.js";

type Row = KeyRows["keys"][number];

export type KeyListName = "failing" | "timers";

const CAUSES: Readonly<Record<Cause["type"], string>> = {
  event: "a change",
  start: "a first start or new code",
  requeue: "its requeue",
  retry: "a retry",
  conflict: "a conflict",
  manual: "reckon requeue",
};

export function causeText(cause: Cause): string {
  if ("served" in cause) return `an optional kind that ${cause.served ? "came" : "went"}`;
  return "resync" in cause ? "its resync" : "outside" in cause ? "an outside event" : CAUSES[cause.type];
}

export function keyLink({ object, key }: Row): Element {
  return object ? objectLink(object, { stop: true }) : h("span.object", key);
}

export function keyBadges({ quarantined, unattended, retired }: Row): Child {
  const mark = (text: string, title: string): Element => h("span", { title }, " ", badge("bad", text));
  return [
    quarantined !== undefined &&
      mark("quarantined", "Its last run ended a worker. Its triggers wait for the next try, or for reckon requeue."),
    retired
      ? mark("retired", "No running service has its controller. reckon forget removes it.")
      : unattended && mark("unattended", "No worker has its partition, so it does not run."),
  ];
}

export function nextRun({ activity, terminal, dueAtMs }: Row): Child {
  if (activity) return badge("info", activity);
  if (dueAtMs === undefined) return badge("bad", "terminal");
  return terminal ? [badge("bad", "terminal"), " resync ", due(dueAtMs)] : due(dueAtMs);
}

/** An empty list is good news only if every timer could be read, and workers are there to run the keys. */
export function noKeys(list: KeyListName, { unread, controller }: KeyRows, { pipeline }: Overview): Element {
  const { nothing, unknown, hint } = LISTS[list];
  const chosen = pipeline?.controllers.filter(({ name, retired }) => (controller ? name === controller : !retired));
  if (unread > 0) return empty(unknown, `${count(unread, "timer")} cannot be read.`);
  const isRunning = chosen?.every(({ owners, workers }) => workers.length > 0 && !owners.includes(null));
  if (!chosen || (chosen.length > 0 && isRunning)) return empty(nothing, hint);
  return empty("None is on record", "Keys do not run while no worker has their partition.");
}

/** A controller's number of failing or sleeping keys, which may be only a lower bound. */
export function keyCount({ failing, sleeping, unknown }: ControllerStatus, list: KeyListName): string {
  const known = list === "failing" ? failing : sleeping;
  return unknown === 0 ? number(known) : known > 0 ? `${number(known)} or more` : "unknown";
}

const LISTS = {
  failing: {
    title: "Failing keys",
    nothing: "Nothing is failing",
    unknown: "Failing keys cannot be listed",
    hint: "A key whose last run failed shows here with its error.",
    headings: ["Object and error", "Controller", "#Attempts", "#Last failed", "#Next try"],
    cells: (row: Row): Child => [
      h("td.wide", keyLink(row), keyBadges(row), h("p.error", row.error)),
      h("td", row.controller),
      h("td.number", row.attempt > 0 && number(row.attempt)),
      h("td.number.dim", row.failedAtMs === undefined ? "unknown" : ago(row.failedAtMs)),
      h("td.number", h("span", nextRun(row))),
    ],
  },
  timers: {
    title: "Timers",
    nothing: "No timer is set",
    unknown: "Timers cannot be listed",
    hint: "A key shows here while it waits for a requeue or a delayed trigger.",
    headings: ["Object", "Controller", "Set by", "#At", "#Due"],
    cells: (row: Row): Child => [
      h("td.wide", keyLink(row), keyBadges(row)),
      h("td", row.controller),
      h("td.dim", causeText(row.cause)),
      h("td.number.dim", row.dueAtMs !== undefined && moment(row.dueAtMs)),
      h("td.number", nextRun(row)),
    ],
  },
};

export function keysPage(list: KeyListName, overview: Overview): Page {
  const { title, headings, cells } = LISTS[list];
  const controller = param("controller");
  const { value, failure } = use(list, { controller, limit: param("limit") }, true);
  const data: Loaded<KeyRows> = { value: value?.controller === controller ? value : undefined, failure };
  const choices = (overview.pipeline?.controllers ?? []).map((one): [string, Child] => [
    one.name,
    [one.name, h("span.dim", keyCount(one, list))],
  ]);
  const rows = ({ keys, total }: KeyRows): Child => [
    table(
      headings,
      keys.map((row) => h("tr", { "data-key": `${row.controller} ${row.key}` }, cells(row))),
    ),
    more(keys.length, total),
  ];
  const content = [
    h("h1", title),
    (choices.length > 1 || controller) && chips("Controller", "controller", controller, choices),
    leftOutNotice(data.value?.leftOut ?? []),
    h(
      "section.card",
      loaded(data, (found) => (found.total === 0 ? noKeys(list, found, overview) : rows(found))),
    ),
  ];
  return { title, content };
}
