import { APPLIED_ANNOTATION } from "../../../libs/core/writes/applied.js";
import type { FieldChange } from "../../../libs/inspect/history/diff.js";
import { MASK } from "../../../libs/inspect/history/mask.js";
import { counted, dim, green, red, yellow, type Line } from "./lines.js";

export interface Detail {
  /** Nothing is shortened or left out. */
  readonly full?: boolean;
}

const [MOST_FIELDS, MOST_TEXT_LINES, LONGEST_VALUE, CONTEXT] = [8, 6, 100, 20];
/** A change that is longer than this gets a line for each side. */
const ONE_LINE = 96;

function shorten(text: string, { full }: Detail, from = 0): string {
  if (full || text.length <= LONGEST_VALUE) return text;
  return `${from > 0 ? "…" : ""}${text.slice(from, from + LONGEST_VALUE)}${from + LONGEST_VALUE < text.length ? "…" : ""}`;
}

export function valueText(value: unknown, detail: Detail = {}): string {
  return value === MASK ? MASK : shorten(JSON.stringify(value) ?? "nothing", detail);
}

/** The first few, and how many more there are. */
export function firstOf(items: readonly Line[][], most: number, noun: string, { full }: Detail): Line[] {
  if (full || items.length <= most + 1) return items.flat();
  return [...items.slice(0, most).flat(), [dim(`… and ${counted(items.length - most, `more ${noun}`)} (--full)`)]];
}

function sharedStart(a: ArrayLike<string>, b: ArrayLike<string>): number {
  let count = 0;
  while (count < a.length && a[count] === b[count]) count++;
  return count;
}

/** The lines of two texts, from the first that differs to the last. */
function textLines(field: string, before: string, after: string, detail: Detail): Line[] {
  const [old, now] = [before.split("\n"), after.split("\n")];
  const start = sharedStart(old, now);
  const end = sharedStart(old.slice(start).reverse(), now.slice(start).reverse());
  const [removed = [], added = []] = [old, now].map((lines) => lines.slice(start, lines.length - end));
  const side = (lines: string[], others: string[], sign: string, paint: typeof red): Line[] => {
    const [own, theirs] = [new Set(lines), new Set(others)];
    // Of a long stretch, the lines that only this side has, so that an edit at its end is not left out for the others.
    const isLong = !detail.full && lines.length > MOST_TEXT_LINES + 1 && lines.some((one) => !theirs.has(one));
    const shown = isLong ? lines.filter((one) => !theirs.has(one)) : lines;
    const counterparts = isLong ? others.filter((one) => !own.has(one)) : others;
    const items = shown.map((one, at): Line[] => {
      const other = counterparts[at] ?? "";
      const from = other === one ? 0 : Math.max(0, sharedStart(one, other) - CONTEXT);
      return [[paint(`${sign} ${shorten(one, detail, from)}`)]];
    });
    const unchanged = lines.length - shown.length;
    const note = unchanged > 0 ? [[dim(`… among ${counted(unchanged, "line")} that both have (--full)`)]] : [];
    return [...firstOf(items, MOST_TEXT_LINES, "line", detail), ...note].map((line) => ["    ", ...line]);
  };
  return [
    [yellow("~ "), field, dim(`, from line ${start + 1}`)],
    ...side(removed, added, "-", red),
    ...side(added, removed, "+", green),
  ];
}

function linesOf({ field: path, before, after, masked }: FieldChange, detail: Detail): Line[] {
  const field = path || "(all)";
  if (before === undefined) return [[green("+ "), `${field}: `, green(valueText(after, detail))]];
  if (after === undefined) return [[red("- "), `${field}: `, red(valueText(before, detail))]];
  if (masked) return [[yellow("~ "), `${field}: `, dim(`changed ${MASK}`)]];
  if (typeof before === "string" && typeof after === "string" && (before + after).includes("\n"))
    return textLines(field, before, after, detail);
  const [old, now] = [JSON.stringify(before), JSON.stringify(after)];
  if (field.length + old.length + now.length <= ONE_LINE)
    return [[yellow("~ "), `${field}: `, red(old), " → ", green(now)]];
  const from = Math.max(0, sharedStart(old, now) - CONTEXT);
  return [
    [yellow("~ "), field],
    ["    ", red(`- ${shorten(old, detail, from)}`)],
    ["    ", green(`+ ${shorten(now, detail, from)}`)],
  ];
}

/**
 * 1 for a bookkeeping field, such as a timestamp or a UID, else 0. Those sort last, so a short list omits them first.
 */
const rank = (field: string): number =>
  Number(/^metadata\.ownerReferences|(Time|Timestamp|Generation|\.uid)$/.test(field));

const ITEM_FIELD = /^(.*\[(\w+)=.*\])\.(\w+)$/;

/** A list item that came or went whole, such as a condition, takes one line, without its bookkeeping. */
function wholeItems(fields: readonly FieldChange[], detail: Detail): [field: string, lines: Line[]][] {
  const items = new Map<string, FieldChange[]>();
  for (const { field } of fields) {
    const [, item, key, name] = ITEM_FIELD.exec(field) ?? [];
    if (item && key === name) items.set(item, []);
  }
  const others = fields.filter((one) => !items.get(ITEM_FIELD.exec(one.field)?.[1] ?? "")?.push(one));
  const told = [...items].map(([item, parts]): [string, Line[]] => {
    const added = parts[0]?.before === undefined;
    const values = parts
      .filter(({ field }) => !item.includes(`[${field.slice(item.length + 1)}=`))
      .filter(({ field, before, after }) => (after ?? before) !== "" && (rank(field) === 0 || field.endsWith(".kind")))
      .map(({ field, before, after }) => `${field.slice(item.length + 1)}: ${valueText(after ?? before, detail)}`);
    const paint = added ? green : red;
    return [
      item,
      [[paint(added ? "+ " : "- "), item, values.length > 0 && paint(` ${shorten(values.join(", "), detail)}`)]],
    ];
  });
  return [...others.map((one): [string, Line[]] => [one.field, linesOf(one, detail)]), ...told];
}

export function fieldLines(fields: readonly FieldChange[], detail: Detail): Line[] {
  const all = detail.full
    ? fields.map((one): [string, Line[]] => [one.field, linesOf(one, detail)])
    : wholeItems(fields, detail);
  // The digest annotation of `ctx.apply` changes whenever the applied fields do, so by default it is shown only if
  // nothing else changed.
  const shown = all.filter(([field]) => detail.full || all.length === 1 || !field.includes(APPLIED_ANNOTATION));
  const items = shown.sort(([a], [b]) => rank(a) - rank(b)).map(([, lines]) => lines);
  return firstOf(items, MOST_FIELDS, "field", detail);
}
