// The pages of failing keys and of timers.
import type { Cause } from "../../../libs/protocol/decision.js";
import type { KeyRows, Overview } from "../status-routes.js";
import { param } from "./address.js";
import { use } from "./data.js";
import { h, type Child } from "./dom.js";
import { ago, due, moment, number } from "./format.js";
import { badge, chips, empty, leftOutNotice, loaded, more, objectLink, table, type Page } from "./parts.js";

type Row = KeyRows["keys"][number];

export const NO_FAILURES = ["Nothing is failing", "A key whose last run failed shows here with its error."] as const;
export const NO_TIMERS = [
  "No timer is set",
  "A key shows here while it waits for a requeue or a delayed trigger.",
] as const;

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

export function quarantineBadge({ quarantined }: Row): Child {
  const title = "Its last run ended a worker. Its triggers wait for the next try, or for reckon requeue.";
  return quarantined !== undefined && h("span", { title }, " ", badge("bad", "quarantined"));
}

const LISTS = {
  failing: {
    title: "Failing keys",
    nothing: NO_FAILURES,
    headings: ["Object and error", "Controller", "#Attempts", "#Last failed", "#Next try"],
    cells: (row: Row): Child => [
      h("td.wide", keyLink(row), quarantineBadge(row), h("p.error", row.error)),
      h("td", row.controller),
      h("td.number", row.attempt > 0 && number(row.attempt)),
      h("td.number.dim", ago(row.sinceMs)),
      h("td.number", row.dueAtMs === undefined ? badge("bad", "terminal") : due(row.dueAtMs)),
    ],
  },
  timers: {
    title: "Timers",
    nothing: NO_TIMERS,
    headings: ["Object", "Controller", "Set by", "#At", "#Due"],
    cells: (row: Row): Child => [
      h("td.wide", keyLink(row)),
      h("td", row.controller),
      h("td.dim", causeText(row.cause)),
      h("td.number.dim", row.dueAtMs !== undefined && moment(row.dueAtMs)),
      h("td.number", row.dueAtMs !== undefined && due(row.dueAtMs)),
    ],
  },
};

export function keysPage(list: keyof typeof LISTS, { pipeline }: Overview): Page {
  const { title, nothing, headings, cells } = LISTS[list];
  const controller = param("controller");
  const data = use(list, { controller, limit: param("limit") }, true);
  const choices = (pipeline?.controllers ?? []).map(({ name, failing, sleeping }): [string, Child] => [
    name,
    [name, h("span.dim", number(list === "failing" ? failing : sleeping))],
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
      loaded(data, (value) => (value.total === 0 ? empty(nothing[0], nothing[1]) : rows(value))),
    ),
  ];
  return { title, content };
}
