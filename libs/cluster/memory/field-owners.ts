// The API server's record of which manager owns which field, and what an apply and an update do to it.
import type { FieldRules } from "../../core/writes/built-in-fields.js";
import { MANAGER_PREFIX, type Applied } from "../../protocol/applied.js";
import { isJsonObject, type JsonObject } from "../../sdk/merge-patch.js";
import { alike, merged, nodesIn, REPEAT, treeOf, valueOf, type FieldNode, type FieldPath } from "./field-tree.js";

/** By operation and manager, such as `Apply reckon/website`. A manager's applies and its updates own apart. */
export type FieldOwners = ReadonlyMap<string, ReadonlySet<FieldPath>>;

const UNOWNED =
  /^\nf:(apiVersion|kind|metadata|metadata\nf:(name|namespace|uid|resourceVersion|generation|creationTimestamp|deletionTimestamp))$/;

/** Whoever changes or removes a field takes it from all the others. Returns those fields too. */
function afterChange(
  owners: FieldOwners,
  before: FieldNode,
  after: FieldNode,
): [Map<string, Set<FieldPath>>, FieldPath[]] {
  const [old, now] = [nodesIn(before), nodesIn(after)];
  const gainedRepeat = (path: FieldPath): boolean => now.has(path + REPEAT) && !old.has(path + REPEAT);
  const untouched = (path: FieldPath): boolean =>
    (!old.has(path) && !now.has(path)) || (alike(old.get(path), now.get(path)) && !gainedRepeat(path));
  const kept = new Map([...owners].map(([name, paths]) => [name, new Set([...paths].filter(untouched))]));
  return [kept, [...now.keys()].filter((path) => !untouched(path) && !UNOWNED.test(path))];
}

/** After any write but an apply. */
export function ownersAfterUpdate(
  owners: FieldOwners,
  manager: string,
  before: object,
  after: object,
  rules: FieldRules,
): FieldOwners {
  const [kept, changed] = afterChange(owners, treeOf(before, rules), treeOf(after, rules));
  const name = `Update ${manager}`;
  return changed.length > 0 ? kept.set(name, new Set([...(kept.get(name) ?? []), ...changed])) : kept;
}

/** Whether one of these paths is this node's. A field that the schema names also belongs to whoever owns anything in it. */
function isAmong(paths: readonly FieldPath[], path: FieldPath, { standsAlone }: FieldNode): boolean {
  return paths.some((one) => one === path || (!standsAlone && one.startsWith(`${path}\n`)));
}

/** Without what was applied before, and is nobody's now. */
function pruned(
  node: FieldNode,
  last: readonly FieldPath[],
  owned: readonly FieldPath[],
  path: FieldPath = "",
): FieldNode {
  if (!node.children) return node;
  const children = [...node.children].flatMap(([name, child]): [string, FieldNode][] => {
    const at = `${path}\n${name}`;
    const abandoned = at !== "\nf:metadata" && isAmong(last, at, child) && !isAmong(owned, at, child);
    const left = abandoned ? undefined : pruned(child, last, owned, at);
    const emptied = left?.children?.size === 0 && child.children?.size !== 0;
    if (emptied && child.untyped) return [[name, { value: null, standsAlone: true }]];
    return left && !emptied ? [[name, left]] : [];
  });
  return { ...node, children: new Map(children) };
}

/** A forced server-side apply. It throws `RepeatedItemError` as the server would refuse. */
export function serverSideApply(
  owners: FieldOwners,
  manager: string,
  stored: object,
  draft: object,
  rules: FieldRules,
): { object: unknown; owners: FieldOwners } {
  const name = `Apply ${manager}`;
  const [before, wanted] = [treeOf(stored, rules), treeOf(draft, rules, true)];
  const paths = [...nodesIn(wanted)].flatMap(([path, { value, children, standsAlone }]) =>
    (standsAlone || !children || (children.size === 0 && !Array.isArray(value))) && !UNOWNED.test(path) ? [path] : [],
  );
  const others = [...owners].flatMap(([owner, theirs]) => (owner === name ? [] : [...theirs]));
  const after = pruned(merged(before, wanted), [...(owners.get(name) ?? [])], [...paths, ...others]);
  return { object: valueOf(after), owners: afterChange(owners, before, after)[0].set(name, new Set(paths)) };
}

export function sameOwners(a: FieldOwners, b: FieldOwners): boolean {
  const within = (some: FieldOwners, all: FieldOwners): boolean =>
    [...some].every(([name, paths]) => [...paths].every((path) => all.get(name)?.has(path)));
  return within(a, b) && within(b, a);
}

/**
 * The owners of an object of which only the controllers' entries are known. Every other value counts as someone else's,
 * unless the server may have filled it in.
 */
export function ownersFrom(
  applied: Applied,
  object: object,
  rules: FieldRules,
  isDefault: (name: string, value: unknown) => boolean,
): FieldOwners {
  const pathsIn = (fields: JsonObject, path: FieldPath): FieldPath[] =>
    Object.entries(fields).flatMap(([name, inner]) => {
      if (name === ".") return path;
      // Go escapes other characters than JavaScript does.
      const at = `${path}\n${name.startsWith("f:") ? name : name.slice(0, 2) + JSON.stringify(JSON.parse(name.slice(2)))}`;
      return isJsonObject(inner) && Object.keys(inner).length > 0 ? pathsIn(inner, at) : at;
    });
  const owners = new Map(
    Object.entries(applied).map(([name, { fields }]) => [
      `Apply ${MANAGER_PREFIX}${name}`,
      new Set(pathsIn(fields, "")),
    ]),
  );
  const others = [...nodesIn(treeOf(object, rules))].flatMap(([path, { value, children }]) => {
    const isOurs = [...owners.values()].some((paths) => paths.has(path));
    const name = path.slice(path.lastIndexOf("\n") + "\nf:".length);
    return children || isOurs || UNOWNED.test(path) || isDefault(name, value) ? [] : path;
  });
  return owners.set("Update others", new Set(others));
}

/** What a watcher would keep of them. */
export function appliedIn(owners: FieldOwners): Applied {
  type Fields = { [name: string]: Fields };
  const applied: Applied = {};
  for (const [name, paths] of owners) {
    if (!name.startsWith(`Apply ${MANAGER_PREFIX}`)) continue;
    const fields: Fields = {};
    for (const path of paths)
      path
        .split("\n")
        .slice(1)
        .reduce((node, step) => (node[step] ??= {}), fields);
    // Nothing in memory rewrites a value, so one that differs is always someone else's work.
    applied[name.slice(`Apply ${MANAGER_PREFIX}`.length)] = { fields, othersSince: true };
  }
  return applied;
}
