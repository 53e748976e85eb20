// One change to an object, with its diff.
import type { FieldChange } from "../../../libs/inspect/history/diff.js";
import type { Change } from "../../../libs/inspect/history/object-events.js";
import type { ExplainedChange } from "../../../libs/inspect/history/story.js";
import { h, type Child } from "./dom.js";
import { excerpts } from "./excerpts.js";
import { count } from "./format.js";

const VERBS = { create: "Created", update: "Changed", delete: "Deleted", unselected: "Left the selector" };
const [FIELDS_IN_VIEW, LONGEST_VALUE] = [6, 2000];

const wholeText = (value: unknown): string =>
  typeof value === "string" && value.includes("\n") ? value : JSON.stringify(value);

export function valueText(value: unknown): string {
  const text = wholeText(value);
  const over = text.length - LONGEST_VALUE;
  return over > 0 ? `${text.slice(0, LONGEST_VALUE)}… (${count(over, "more character")})` : text;
}

/** Of two texts of several lines, the stretch that differs, so that a one-line edit of a file reads as one. */
function differingLines(before: string, after: string): string[] {
  const [old, now] = [before.split("\n"), after.split("\n")];
  const shorter = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  return [old, now].map((lines) => {
    const shown = lines.slice(Math.max(0, head - 1), lines.length - Math.max(0, tail - 1));
    return `${[...(head > 1 ? ["…"] : []), ...shown, ...(tail > 1 ? ["…"] : [])].join("\n")}\n`;
  });
}

const values = ([before, after]: readonly (string | undefined)[]): Element =>
  h(".values", before !== undefined && h("del", before), after !== undefined && h("ins", after));

/** Long values are cut down to their edits, and can be folded out whole. */
function sidesOf({ before, after, masked }: FieldChange): Child {
  const whole = [before, after].map((value) =>
    value === undefined ? value : masked ? String(value) : wholeText(value),
  );
  const hasLines = typeof before === "string" && typeof after === "string" && (before + after).includes("\n");
  const [old, now] = hasLines ? differingLines(before, after) : whole;
  if ([old, now].every((text = "") => text.length <= LONGEST_VALUE)) return values([old, now]);
  const short =
    old !== undefined && now !== undefined
      ? excerpts(old, now)
      : [before, after].map((value) => (value === undefined ? value : valueText(value)));
  return [values(short), h("details.whole", h("summary", "Show it whole"), values(whole))];
}

/** `addressOf` makes each field a link. */
export function diff(
  fields: readonly FieldChange[],
  addressOf?: (field: string) => string,
  inView = FIELDS_IN_VIEW,
): Child {
  const rows = fields.map((change) => {
    const { field } = change;
    return h(
      ".field",
      addressOf
        ? h("a", { href: addressOf(field), title: "Why does this field have its value?" }, field)
        : h("span", field),
      sidesOf(change),
    );
  });
  const rest = rows.length > inView + 1 ? rows.splice(inView) : [];
  return (
    rows.length > 0 &&
    h(".diff", rows, rest.length > 0 && h("details", h("summary", count(rest.length, "more field")), rest))
  );
}

export function changeTitle(change: Change & Partial<ExplainedChange>): Child {
  const { type, listed, baseline, deleting, by, manager, finalizedBy } = change;
  const actor = by
    ? h("span.controller", by.controller)
    : h(manager ? "span.manager" : "span.dim", manager ?? "unknown");
  if (baseline || (listed && type === "create"))
    return [h("strong", baseline ? "As the history begins" : "First seen"), by && [", last written by ", actor]];
  const verb = h("strong", deleting ? "Marked for deletion" : VERBS[type]);
  if (listed) return [verb, " while no watch was open, ", by && type === "update" ? "last by " : "by ", actor];
  return [verb, " by ", actor, finalizedBy && `, once ${finalizedBy.controller} had removed the last finalizer`];
}

export function changeNotes({ baseline, notes, unnoted = [] }: ExplainedChange): Child {
  return [
    baseline && h("p.dim", "The state before this one is no longer kept, so there is no diff."),
    notes.map(({ controller, verdict, detail }) => h("p.dim", `${controller} ${verdict} it: ${detail}`)),
    unnoted.map((name) => h("p.dim", `Not noted whether ${name} dropped or delayed it: there were too many events.`)),
  ];
}
