// The findings of a plan, as the terminal and Markdown both tell them.
import { describeObject, type ObjectRef } from "../../../libs/inspect/history/object-name.js";
import { groupsOf } from "../../../libs/inspect/plan/alike.js";
import type { Action, BaseDifference, ChangeGroup, KeyGroup, PlanReport } from "../../../libs/inspect/plan/report.js";
import { fieldLines, firstOf, type Detail } from "../text/fields.js";
import { bold, counted, cyan, dim, green, magenta, red, yellow, type Line, type Span } from "../text/lines.js";

export interface Section {
  readonly title: Line;
  readonly body: readonly Line[];
}

type Named = Pick<ObjectRef, "kind" | "name" | "namespace">;

const [MOST_NAMES, MOST_VARIANTS, MOST_SECTIONS] = [3, 3, 15];

const VERBS: Readonly<Record<Action, Span>> = {
  delete: red("- delete "),
  replace: red("- replace "),
  update: yellow("~ update "),
  create: green("+ create "),
  write: yellow("? write "),
};

/** `1 Deployment`, `212 Ingresses`. */
export function countedKind(count: number, kind: string): string {
  if (count === 1 || /[^su]s$/.test(kind)) return `${count.toLocaleString("en")} ${kind}`;
  return `${count.toLocaleString("en")} ${/(s|x|ch|sh)$/.test(kind) ? `${kind}es` : `${kind.replace(/(?<![aeiou])y$/, "ie")}s`}`;
}

function nameLines(objects: readonly Named[], { full }: Detail): Line[] {
  if (full) return objects.map((one) => [cyan(describeObject(one))]);
  const names = objects.slice(0, MOST_NAMES).map(describeObject).join(", ");
  const rest = objects.length - MOST_NAMES;
  return objects.length === 0 ? [] : [[cyan(names), rest > 0 && dim(`, and ${rest.toLocaleString("en")} more`)]];
}

function changeSection(group: ChangeGroup, detail: Detail): Section {
  const { action, kind, cluster, controller, objects, doubt } = group;
  const marks = [
    group.restartsPods && red("restarts their Pods"),
    group.collected && dim("by the garbage collector"),
    group.undone && yellow("and then undone"),
    group.later && dim("at the key's next run, not at the deploy"),
    group.alsoByBase && dim("the old code would too"),
  ].flatMap((mark) => (mark ? [" · ", mark] : []));
  const variants = groupsOf(objects, ({ variant }) => String(variant)).map((alike): Line[] => [
    ...nameLines(
      alike.map((one) => ({ ...one, kind })),
      detail,
    ),
    ...fieldLines(alike[0].fields, detail),
  ]);
  return {
    title: [
      VERBS[action],
      bold(countedKind(objects.length, kind)),
      cluster !== "default" && ` in ${cluster}`,
      "  ",
      magenta(controller),
      ...marks,
    ],
    body: [
      ...(doubt === undefined ? [] : [[yellow(`What this would do is not known: ${doubt}.`)]]),
      ...firstOf(variants, MOST_VARIANTS, "variant", detail),
    ],
  };
}

function keySection(mark: Span, words: string, group: KeyGroup, detail: Detail): Section {
  const { controller, reason, fields = [], objects, alsoByBase } = group;
  return {
    title: [
      mark,
      bold(`${counted(objects.length, "key")} ${words}`),
      "  ",
      magenta(controller),
      alsoByBase && dim(" · with the old code too"),
    ],
    body: [...nameLines(objects, detail), [reason], ...fieldLines(fields, detail)],
  };
}

function differenceSection(
  { controller, summary, fields = [], objects = [] }: BaseDifference,
  detail: Detail,
): Section {
  return {
    title: [
      yellow("≠ "),
      bold(summary),
      objects.length > 0 && ` (${counted(objects.length, "object")})`,
      "  ",
      magenta(controller ?? ""),
    ],
    body: [...nameLines(objects, detail), ...fieldLines(fields, detail)],
  };
}

export function sectionsOf(report: PlanReport, detail: Detail): Section[] {
  const { changes, failing, neverSettling, unanswered, gaps, differences = [] } = report;
  return [
    changes.map((group) => changeSection(group, detail)),
    failing.map((group) => keySection(red("✗ "), "would begin to fail", group, detail)),
    neverSettling.map((group) => keySection(red("✗ "), "would never settle", group, detail)),
    unanswered.map((group) => keySection(yellow("? "), "cannot be answered", group, detail)),
    gaps.map(({ controller, problem }): Section => ({
      title: [yellow("? "), bold("Not examined in full"), "  ", magenta(controller)],
      body: [[problem]],
    })),
    differences.map((one) => differenceSection(one, detail)),
  ].flatMap((sections) => {
    if (detail.full || sections.length <= MOST_SECTIONS + 1) return sections;
    const title = [dim(`… and ${counted(sections.length - MOST_SECTIONS, "more group")} (--full)`)];
    return [...sections.slice(0, MOST_SECTIONS), { title, body: [] }];
  });
}
