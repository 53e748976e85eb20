// What differs between two definitions of a controller, in the parts that a plan does not run.
import type { Input, Plan } from "../../../core/controller/plan.js";
import { describeSource } from "../../../protocol/source.js";
import type { ControllerModule } from "../../../runtime/config/config.js";
import { formatDuration } from "../../../sdk/duration.js";
import { fieldOf, jsonEqual } from "../../../sdk/merge-patch.js";
import { diffValues } from "../../history/diff.js";
import type { BaseDifference } from "../report.js";
import { partsOf, type CodeParts } from "./code-parts.js";

export interface Defined {
  readonly plan: Plan;
  readonly module?: ControllerModule;
}

type Found = Omit<BaseDifference, "controller">;

const TRIGGERS = ["when", "map", "handler"] as const;

/** They are passed on, so any of them may be used. */
const WHOLE_SETTINGS = /(\(|, |\.\.\.)(\w+\.)?settings(\)(?! =>| \{)|,| \}(?!\)| =))/;

const HOOKS: Readonly<Record<string, string>> = {
  setup: "`setup`, which gives effects what they call,",
  cleanup: "The finalizer's `cleanup`, which runs at a deletion,",
  gone: "`gone`, which runs after a deletion,",
  onError: "`onError`, which runs when a key fails,",
  toStored: "A `toStored` converter",
  fromStored: "A `fromStored` converter",
};

function triggersOf({ inputs, families, timing }: Plan): object {
  const nameOf = (input: Omit<Input, "kind">, part: (typeof TRIGGERS)[number]): string | undefined =>
    input[part] && (input[part].name === part || !input[part].name ? "(a function)" : input[part].name);
  const entries = [...inputs.filter(({ role }) => role !== "reads"), ...families].map((input) => [
    `${input.role} ${describeSource(input.source)}`,
    Object.fromEntries(TRIGGERS.map((part) => [part, nameOf(input, part)])),
  ]);
  return { ...Object.fromEntries(entries), resync: timing.resyncMs && formatDuration(timing.resyncMs) };
}

function pacingOf({ timing, limits, concurrency, timeoutMs }: Plan): object {
  const backoff = { initial: formatDuration(timing.initialMs), max: formatDuration(timing.maxMs) };
  return { backoff, limits: Object.fromEntries(limits), concurrency, timeout: formatDuration(timeoutMs) };
}

/** The parts of a built-in are those of this release in both configurations. */
function codeOf({ module }: Defined): CodeParts {
  return module?.code === undefined ? new Map() : partsOf(module.code);
}

function changedSettings(old: Defined, now: Defined): string[] {
  const valueOf = ({ plan, module }: Defined, name: string): unknown =>
    fieldOf(module?.settingHashes, name) ?? fieldOf(plan.settings, name);
  const names = new Set([old, now].flatMap(({ plan }) => Object.keys(plan.settings ?? {})));
  return [...names].filter((name) => !jsonEqual(valueOf(old, name), valueOf(now, name)));
}

function changedParts(old: Defined, now: Defined, settings: readonly string[]): Map<string, string> {
  const [before, after] = [codeOf(old), codeOf(now)];
  const changed = new Map<string, string>();
  for (const part of new Set([...before.keys(), ...after.keys()])) {
    const [was, is] = [before.get(part), after.get(part)];
    const used = settings.filter((name) => is?.some((text) => text.includes(name) || WHOLE_SETTINGS.test(text)));
    if (!was || !is) changed.set(part, was ? "is removed" : "is new");
    else if (!jsonEqual(was, is)) changed.set(part, "has changed, or code that it uses has");
    else if (used.length > 0) changed.set(part, `may use settings that have changed: ${used.join(", ")}`);
  }
  return changed;
}

export function definitionDifferences(old: Defined, now: Defined): Found[] {
  const settings = changedSettings(old, now);
  const found: Found[] = [];
  const compare = (type: Found["type"], summary: string, of: (plan: Plan) => object): void => {
    const fields = diffValues(of(old.plan), of(now.plan));
    if (fields.length > 0) found.push({ type, summary, fields });
  };
  compare("trigger", "What triggers it has changed", triggersOf);
  compare(
    "hook",
    "Its finalizer has changed. Objects that have the old one cannot be deleted until it is removed",
    ({ definition }) => ({
      finalizer: old.plan.definition.finalizer && definition.finalizer?.name,
    }),
  );
  compare("requeue", "Its pace has changed", pacingOf);

  for (const [part, how] of changedParts(old, now, settings)) {
    if (part.startsWith("effect ")) found.push({ type: "effect", summary: `The function of the ${part} ${how}` });
    else if (part === "admit") found.push({ type: "webhook", summary: `A webhook's \`admit\` ${how}` });
    else if (part in HOOKS) found.push({ type: "hook", summary: `${HOOKS[part]} ${how}` });
    else found.push({ type: "trigger", summary: `A trigger's \`${part}\` ${how}` });
  }
  for (const name of settings.filter((one) => [old, now].some(({ module }) => fieldOf(module?.settingHashes, one))))
    found.push({ type: "effect", summary: `The module of the setting \`${name}\` has changed. Effects may call it` });
  return found;
}
