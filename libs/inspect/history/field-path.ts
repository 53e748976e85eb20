import { UsageError } from "../../platform/usage-error.js";
import { fieldOf, isJsonObject } from "../../sdk/merge-patch.js";

/** A field's name, a position in a list, or the list item whose `by` field is `is`. */
export type Step = string | number | { readonly by: string; readonly is: string };

const ITEM_KEYS = ["name", "type", "key", "uid"];

/** The field that tells the items of all these lists apart, if there is one. */
export function itemKey(...lists: (readonly unknown[])[]): string | undefined {
  return ITEM_KEYS.find((key) =>
    lists.every((list) => {
      const names = list.map((item) => fieldOf(item, key));
      return names.every((name) => typeof name === "string") && new Set(names).size === names.length;
    }),
  );
}

/** `spec.containers[name=web].image`, `metadata.labels["app.kubernetes.io/name"]`. */
export function formatField(path: readonly Step[]): string {
  return path
    .map((step, index) => {
      if (typeof step === "number") return `[${step}]`;
      if (typeof step !== "string") return `[${step.by}=${step.is}]`;
      return /^[\w$-]+$/.test(step) ? `${index > 0 ? "." : ""}${step}` : `[${JSON.stringify(step)}]`;
    })
    .join("");
}

const STEP = /\.?(?:\["((?:[^"\\]|\\.)*)"\]|\['([^']*)'\]|\[([^\]]+)\]|((?:[^.[\]\\]|\\.)+))/gy;

/** Reads what `formatField` writes, and kubectl's `{.metadata.labels.app\.kubernetes\.io/name}`. */
export function parseField(text: string): Step[] {
  const bare = text.replace(/^\{(.*)\}$/, "$1");
  const matches = [...bare.matchAll(STEP)];
  if (matches.length === 0 || matches.map(([all]) => all).join("") !== bare)
    throw new UsageError(`"${text}" is not a field. Write it like spec.replicas or status.conditions[type=Ready].`);
  return matches.map(([, quoted, singleQuoted, bracketed, plain]): Step => {
    if (bracketed === undefined) return singleQuoted ?? (quoted ?? plain ?? "").replace(/\\(.)/g, "$1");
    const [, by, is] = /^(\w+)=(.*)$/.exec(bracketed) ?? [];
    if (by !== undefined && is !== undefined) return { by, is };
    return /^\d+$/.test(bracketed) ? Number(bracketed) : bracketed;
  });
}

/** The value at a path, and the path's exact form. A key's dots need no escape: `data.index.html` finds `index.html`. */
export function resolveField(value: unknown, path: readonly Step[]): { path: Step[]; value: unknown } | undefined {
  const [step] = path;
  if (value === undefined) return undefined;
  if (step === undefined) return { path: [], value };
  const descend = (exact: Step, child: unknown, used = 1): ReturnType<typeof resolveField> => {
    const rest = resolveField(child, path.slice(used));
    return rest && { path: [exact, ...rest.path], value: rest.value };
  };
  if (Array.isArray(value)) {
    if (typeof step === "number") return descend(step, value[step]);
    const { by, is } = typeof step === "string" ? { by: itemKey(value) ?? "name", is: step } : step;
    return descend(
      { by, is },
      value.find((item) => fieldOf(item, by) === is),
    );
  }
  for (let used = 1; isJsonObject(value) && used <= path.length && typeof path[used - 1] !== "object"; used++) {
    const name = path.slice(0, used).join(".");
    const found = descend(name, fieldOf(value, name), used);
    if (found) return found;
  }
  return undefined;
}
