// An object as server-side apply sees it: a tree whose leaves are owned, and replaced, whole.
import type { FieldRule, FieldRules } from "../../core/writes/built-in-fields.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";

export interface FieldNode {
  /** A leaf's value. A branch has an empty list or map here. */
  readonly value: unknown;
  /** By their names in `fieldsV1`: `f:` and a field, `k:` and an item's keys, or `v:` and a set's value. */
  readonly children?: ReadonlyMap<string, FieldNode>;
  /** An item of a list, or an entry of a map with free keys. A manager owns it apart from what is in it. */
  readonly standsAlone: boolean;
  /** No schema covers it, so the server keeps the null that is left when an apply empties it. */
  readonly untyped?: boolean;
}

/** A node's names from the root on, each after a newline. */
export type FieldPath = string;

/** Follows the name of an item whose keys an earlier item of its list has too. */
export const REPEAT = " ";

export class RepeatedItemError extends Error {}

function itemName(item: unknown, { keys }: FieldRule): string {
  if (!keys) return `v:${JSON.stringify(item)}`;
  const names = Object.keys(keys).sort();
  return `k:${JSON.stringify(Object.fromEntries(names.map((name) => [name, fieldOf(item, name) ?? keys[name]])))}`;
}

/** A stored list may have two items with the same keys. With `strict`, as for an apply's body, that throws. */
export function treeOf(object: unknown, rules: FieldRules, strict = false): FieldNode {
  function nodeOf(value: unknown, path: readonly string[], isItem: boolean): FieldNode {
    const rule = path.length > 0 ? rules(path) : {};
    const standsAlone = isItem || rule.entry === true;
    const children = new Map<string, FieldNode>();
    if (Array.isArray(value) && !isItem && (rule.keys || rule.set)) {
      for (const item of value) {
        let name = itemName(item, rule);
        if (strict && children.has(name)) throw new RepeatedItemError(`${path.join(".")} has ${name.slice(2)} twice`);
        while (children.has(name)) name += REPEAT;
        children.set(name, rule.keys ? nodeOf(item, path, true) : { value: item, standsAlone: true });
      }
      return { value: [], children, standsAlone };
    }
    if (!isJsonObject(value) || rule.atomic) return { value, standsAlone };
    for (const [name, one] of Object.entries(value))
      if (one !== undefined) children.set(`f:${name}`, nodeOf(one, [...path, name], false));
    return { value: {}, children, standsAlone, untyped: rule.untyped };
  }
  return nodeOf(object, [], false);
}

export function valueOf({ value, children }: FieldNode): unknown {
  if (!children) return value;
  if (Array.isArray(value)) return [...children.values()].map(valueOf);
  // The server drops a null, unless the field's schema allows it.
  const fields = [...children].filter(([, child]) => child.value !== null || child.standsAlone);
  return Object.fromEntries(fields.map(([name, child]) => [name.slice("f:".length), valueOf(child)]));
}

/** Every node below the root. */
export function nodesIn(
  { children }: FieldNode,
  path: FieldPath = "",
  all = new Map<FieldPath, FieldNode>(),
): Map<FieldPath, FieldNode> {
  for (const [name, child] of children ?? []) nodesIn(child, `${path}\n${name}`, all.set(`${path}\n${name}`, child));
  return all;
}

/** Whether two nodes are the same leaf, or the same sort of branch. */
export const alike = (a: FieldNode | undefined, b: FieldNode | undefined): boolean =>
  !!a && !!b && !a.children === !b.children && jsonEqual(a.value, b.value);

/** The draft's items come in the draft's order. The others keep their places between them, as far as that allows. */
function mergedOrder(stored: readonly string[], draft: readonly string[]): string[] {
  const order: string[] = [];
  let next = 0;
  for (const [index, name] of draft.entries()) {
    const nextShared = draft.slice(index).find((one) => stored.includes(one));
    for (let one = stored[next]; one !== undefined && one !== nextShared; one = stored[++next]) {
      if (!draft.includes(one.trimEnd())) order.push(one);
      // The repeat of an item that has been placed gives way to the draft's next one.
      else if (nextShared === undefined) break;
    }
    if (stored[next] === name || nextShared === undefined) next++;
    order.push(name);
  }
  return [...order, ...stored.slice(next).filter((one) => !draft.includes(one.trimEnd()))];
}

export function merged(stored: FieldNode | undefined, draft: FieldNode): FieldNode {
  const [old, wanted] = [stored?.children, draft.children];
  if (!old || !wanted || !alike(stored, draft)) return draft;
  const names = Array.isArray(draft.value)
    ? mergedOrder([...old.keys()], [...wanted.keys()])
    : [...new Set([...old.keys(), ...wanted.keys()])];
  const child = (name: string): FieldNode => {
    const given = wanted.get(name);
    return given ? merged(old.has(name + REPEAT) ? undefined : old.get(name), given) : (old.get(name) as FieldNode);
  };
  return { ...draft, children: new Map(names.map((name) => [name, child(name)])) };
}
