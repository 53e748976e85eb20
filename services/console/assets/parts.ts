// The pieces that several pages are made of.
import type { LeftOut } from "../../../libs/inspect/history/history.js";
import type { ObjectRef } from "../../../libs/inspect/history/object-name.js";
import { here, objectAddress, type Query } from "./address.js";
import type { Loaded } from "./data.js";
import { h, type Child } from "./dom.js";
import { number } from "./format.js";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

export interface Page {
  readonly title: string;
  readonly content: Child;
}

const MOST_ROWS = 2000;

export function badge(tone: Tone, text: string): Element {
  return h(`span.badge.${tone}`, text);
}

export function notice(tone: Tone, ...content: Child[]): Element {
  return h(`.notice.${tone}`, { role: "status" }, content);
}

export function empty(title: string, ...hint: Child[]): Element {
  return h(".empty", h("strong", title), h("p", hint));
}

export function card(title: string, aside: Child, ...content: Child[]): Element {
  return h(
    "section.card",
    { "aria-label": title, "data-key": title },
    h("header", h("h2", title), h(".aside", aside)),
    content,
  );
}

/** A heading that begins with `#` is for a column of numbers. On a phone, each cell shows its heading. */
export function table(headings: readonly string[], rows: readonly Element[]): Element {
  const cells = headings.map((text) => h(text.startsWith("#") ? "th.number" : "th", text.replace("#", "")));
  for (const row of rows)
    for (const [at, cell] of [...row.children].entries()) cell.setAttribute("data-label", cells[at]?.textContent ?? "");
  return h(".scroll", h("table", h("thead", h("tr", cells)), h("tbody", rows)));
}

/** `stop` puts the link among those that j and k move through. */
export function objectLink(object: ObjectRef, { stop = false, query = {} as Query } = {}): Element {
  return h(
    "a.object",
    { href: objectAddress(object, query), "data-stop": stop },
    h("span.dim", `${object.kind.toLowerCase()}/`),
    object.name,
    object.namespace && h("span.dim.place", ` -n ${object.namespace}`),
    object.cluster !== "default" && h("span.dim.place", ` (${object.cluster})`),
  );
}

export function loaded<T>({ value, failure }: Loaded<T>, show: (value: T) => Child): Child {
  if (value !== undefined) return show(value);
  return failure ? empty("This cannot be shown", failure.message) : h(".empty.loading", "Reading the log…");
}

export function more(shown: number, total: number): Child {
  if (shown >= total) return undefined;
  const link = h("a", { href: here({ limit: Math.min(MOST_ROWS, shown * 3) }), "data-stop": true }, "Show more");
  return h("footer", `${number(shown)} of ${number(total)}. `, shown < MOST_ROWS && link);
}

export function chips(label: string, name: string, chosen: string | undefined, choices: [string, Child][]): Element {
  const chip = (value: string | undefined, text: Child): Element =>
    h(
      "a.chip",
      { href: here({ [name]: value, limit: undefined }), "aria-current": value === chosen, "data-key": value },
      text,
    );
  return h(
    "nav.chips",
    { "aria-label": label },
    chip(undefined, "All"),
    choices.map(([value, text]) => chip(value, text)),
  );
}

export function leftOutNotice(leftOut: readonly LeftOut[]): Child {
  const names = (why: LeftOut["why"]): string =>
    [...new Set(leftOut.filter((one) => one.why === why).map(({ name }) => name))].join(", ");
  return [
    names("encrypted") &&
      notice(
        "warn",
        `Encrypted records of ${names("encrypted")} are left out. Give the console the key, with --key-file or RECKON_KEY.`,
      ),
    names("unreadable") && notice("warn", `Some records of ${names("unreadable")} cannot be read, and are left out.`),
  ];
}
