// The API server's record of which manager owns which field, and what an apply and an update do to it.
import type { FieldRules } from "../../core/writes/built-in-fields.js";
import { MANAGER_PREFIX, type Applied } from "../../protocol/applied.js";
import { isJsonObject, type JsonObject } from "../../sdk/merge-patch.js";
import { alike, merged, nodesIn, REPEAT, treeOf, valueOf, type FieldNode, type FieldPath } from "./field-tree.js";

/** By operation and manager, such as `Apply reckon/website`. A manager's applies and its updates own apart. */
export type FieldOwners = ReadonlyMap<string, ReadonlySet<FieldPath>>;

const UNOWNED =
  /^\nf:(apiVersion|kind|metadata|metadata\nf:(name|namespace|cluster|uid|resourceVersion|generation|creationTimestamp|deletionTimestamp))$/;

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

/**
 * A forced server-side apply. It throws `RepeatedItemError` as the server would refuse. If `owners` may lack some,
 * `isForeign` tells which of the stored values are theirs.
 */
export function serverSideApply(
  owners: FieldOwners,
  manager: string,
  stored: object,
  draft: object,
  rules: FieldRules,
  isForeign?: (name: string, value: unknown) => boolean,
): { object: unknown; owners: FieldOwners } {
  const name = `Apply ${manager}`;
  const [before, wanted] = [treeOf(stored, rules), treeOf(draft, rules, true)];
  const paths = [...nodesIn(wanted)].flatMap(([path, { value, children, standsAlone }]) =>
    (standsAlone || !children || (children.size === 0 && !Array.isArray(value))) && !UNOWNED.test(path) ? [path] : [],
  );
  const [last, mine] = [owners.get(name) ?? new Set<FieldPath>(), new Set(paths)];
  let after = merged(before, wanted);
  if ([...last].some((path) => !mine.has(path))) {
    const others = [...owners].flatMap(([owner, theirs]) => (owner === name ? [] : [...theirs]));
    const unlisted = [...nodesIn(before)].flatMap(([path, { value, children }]) => {
      const field = path.slice(path.lastIndexOf("\n") + "\nf:".length);
      return !children && !last.has(path) && isForeign?.(field, value) ? path : [];
    });
    after = pruned(after, [...last], [...paths, ...others, ...unlisted]);
  }
  // Its own earlier entry is replaced, so only the others' can lose fields.
  const rest = new Map([...owners].filter(([owner]) => owner !== name));
  return {
    object: valueOf(after),
    owners: (rest.size > 0 ? afterChange(rest, before, after)[0] : rest).set(name, mine),
  };
}

export function sameOwners(a: FieldOwners, b: FieldOwners): boolean {
  const within = (some: FieldOwners, all: FieldOwners): boolean =>
    [...some].every(([name, paths]) => [...paths].every((path) => all.get(name)?.has(path)));
  return within(a, b) && within(b, a);
}

/** The owners that the controllers' entries name. */
export function ownersFrom(applied: Applied): FieldOwners {
  function pathsIn(fields: JsonObject, path: FieldPath, all: Set<FieldPath>): Set<FieldPath> {
    for (const [name, inner] of Object.entries(fields)) {
      // Go escapes other characters than JavaScript does.
      const step = /^[kv]:.*\\/.test(name) ? name.slice(0, 2) + JSON.stringify(JSON.parse(name.slice(2))) : name;
      if (name === ".") all.add(path);
      else if (isJsonObject(inner) && Object.keys(inner).length > 0) pathsIn(inner, `${path}\n${step}`, all);
      else all.add(`${path}\n${step}`);
    }
    return all;
  }
  const entries = Object.entries(applied);
  return new Map(
    entries.map(([name, { fields }]) => [`Apply ${MANAGER_PREFIX}${name}`, pathsIn(fields, "", new Set())]),
  );
}

/** What a watcher would keep of them. */
export function appliedIn(owners: FieldOwners): Applied {
  type Fields = { [name: string]: Fields };
  const applied: Applied = {};
  for (const [name, paths] of owners) {
    if (!name.startsWith(`Apply ${MANAGER_PREFIX}`)) continue;
    const fields: Fields = {};
    const nodeAt = (path: FieldPath): Fields =>
      path
        .split("\n")
        .slice(1)
        .reduce((node, step) => (node[step] ??= {}), fields);
    for (const node of [...paths].map(nodeAt)) if (Object.keys(node).length > 0) node["."] = {};
    // Nothing in memory rewrites a value, so one that differs is always someone else's work.
    applied[name.slice(`Apply ${MANAGER_PREFIX}`.length)] = { fields, othersSince: true };
  }
  return applied;
}
