// One change to an object, with its diff.
import type { FieldChange } from "../../../libs/inspect/history/diff.js";
import type { ExplainedChange } from "../../../libs/inspect/history/story.js";
import { h, type Child } from "./dom.js";
import { count } from "./format.js";

const VERBS = { create: "Created", update: "Changed", delete: "Deleted", unselected: "Left the selector" };
const [FIELDS_IN_VIEW, LONGEST_VALUE] = [6, 2000];

export function valueText(value: unknown): string {
  const text = typeof value === "string" && value.includes("\n") ? value : JSON.stringify(value);
  const over = text.length - LONGEST_VALUE;
  return over > 0 ? `${text.slice(0, LONGEST_VALUE)}… (${count(over, "more character")})` : text;
}

/** Of a text of several lines, the stretch that differs, so that a one-line edit of a file reads as one. */
function sidesOf({ before, after, masked }: FieldChange): (string | undefined)[] {
  if (typeof before !== "string" || typeof after !== "string" || !(before + after).includes("\n"))
    return [before, after].map((value) => (value === undefined ? value : masked ? String(value) : valueText(value)));
  const [old, now] = [before.split("\n"), after.split("\n")];
  const shorter = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  return [old, now].map((lines) => {
    const shown = lines.slice(Math.max(0, head - 1), lines.length - Math.max(0, tail - 1));
    return valueText(`${[...(head > 1 ? ["…"] : []), ...shown, ...(tail > 1 ? ["…"] : [])].join("\n")}\n`);
  });
}

/** `addressOf` makes each field a link. */
export function diff(
  fields: readonly FieldChange[],
  addressOf?: (field: string) => string,
  inView = FIELDS_IN_VIEW,
): Child {
  const rows = fields.map((change) => {
    const { field } = change;
    const [before, after] = sidesOf(change);
    return h(
      ".field",
      addressOf
        ? h("a", { href: addressOf(field), title: "Why does this field have its value?" }, field)
        : h("span", field),
      h(".values", before !== undefined && h("del", before), after !== undefined && h("ins", after)),
    );
  });
  const rest = rows.length > inView + 1 ? rows.splice(inView) : [];
  return (
    rows.length > 0 &&
    h(".diff", rows, rest.length > 0 && h("details", h("summary", count(rest.length, "more field")), rest))
  );
}

export function changeTitle({ type, listed, by, manager }: ExplainedChange): Child {
  const author = by?.controller ?? manager;
  return [
    h("strong", listed && type === "create" && !by ? "First seen" : VERBS[type]),
    author && [listed && !by ? ", last written by " : " by ", h(by ? "span.controller" : "span.manager", author)],
  ];
}

export function changeNotes({ baseline, notes, unnoted = [] }: ExplainedChange): Child {
  return [
    baseline && h("p.dim", "The state before this one is no longer kept, so there is no diff."),
    notes.map(({ controller, verdict, detail }) => h("p.dim", `${controller} ${verdict} it: ${detail}`)),
    unnoted.map((name) => h("p.dim", `Not noted whether ${name} dropped or delayed it: there were too many events.`)),
  ];
}
