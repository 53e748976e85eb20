import { isJsonObject } from "../../../libs/sdk/merge-patch.js";

const SERVERS_OWN =
  /^(apiVersion|kind|metadata\.(name|namespace|uid|resourceVersion|generation|creationTimestamp|managedFields))$/;

/** The path of every value that a person might edit. */
export function pathsIn(value, path = []) {
  if (SERVERS_OWN.test(path.join("."))) return [];
  const inner = typeof value === "object" && value ? Object.keys(value) : [];
  return [
    ...(path.length > 0 && path.join() !== "metadata" ? [path] : []),
    ...inner.flatMap((name) => pathsIn(value[name], [...path, name])),
  ];
}

export const valueAt = (value, path) => path.reduce((inner, name) => inner?.[name], value);

function changed(value, other, c) {
  if (Array.isArray(value))
    return c.pick(
      c.shuffled(value),
      value.toReversed(),
      c.shuffled([...value, ...(other?.slice?.(0, 1) ?? ["x"])]),
      [],
    );
  if (isJsonObject(value))
    return c.pick(
      { ...value, extra: "x" },
      { ...value, ...other },
      { ...value, matchLabels: { z: "z" } },
      other ?? {},
      {},
    );
  if (typeof value === "string")
    return other !== undefined && other !== value ? other : c.pick("eA==", "2", `${value}x`);
  return typeof value === "number" ? value + 1 : !value;
}

/** A copy with one value removed, changed, added or reordered. `donor` is another draft, as a source of valid values. */
export function handEdited(object, donor, c, within = () => true) {
  const copy = structuredClone(object);
  const paths = pathsIn(c.odds(0.25) ? donor : copy).filter(within);
  // Short paths lead to the lists and maps, which would otherwise be lost among their leaves.
  const path = c.pick(...paths)?.slice(0, c.odds(0.3) ? -1 : undefined) ?? [];
  const [parent, name] = [valueAt(copy, path.slice(0, -1)), path.at(-1)];
  if (typeof parent !== "object" || !parent || name === undefined || path.join() === "metadata") return copy;
  if (parent[name] === undefined) parent[name] = valueAt(donor, path);
  else if (c.odds(0.6)) parent[name] = changed(parent[name], valueAt(donor, path), c);
  else if (Array.isArray(parent)) parent.splice(Number(name), 1);
  else delete parent[name];
  return copy;
}

/** A patch of one value: as it is stored, as the donor has it, a part of either, or its removal. */
export function patchFor(type, live, donor, c) {
  const source = c.pick(live, live, donor);
  const path = c.pick(...pathsIn(source)) ?? ["metadata", "labels"];
  if (type === "json") {
    const pointer = path.map((name) => `/${name.replaceAll("/", "~1")}`).join("");
    return [{ op: c.pick("add", "replace", "replace", "remove"), path: pointer, value: valueAt(source, path) }];
  }
  const part = (value, [name, ...rest]) => {
    if (name === undefined) return c.odds(0.15) ? null : value;
    if (Array.isArray(value)) return c.pick(value, [value[name]], c.some(...value));
    return { [name]: part(value?.[name], rest) };
  };
  return JSON.parse(JSON.stringify(part(source, path)));
}
