import type { Source } from "../../protocol/source.js";
import { DefinitionError } from "../../sdk/errors.js";
import type { FromSettings, Placement } from "../../sdk/input.js";
import { nameSchema } from "./definition.js";

export type Place = Pick<Source, "cluster" | "across">;

export function fromSettings<Value>(value: FromSettings<Value, unknown>, settings: unknown): Value {
  return typeof value === "function" ? (value as (settings: unknown) => Value)(settings) : value;
}

/** Where a declaration's objects are, for a controller whose own cluster is `home`. */
export function placeOf(declared: Placement, home: string, settings: unknown): Place {
  const [cluster, fleet] = [fromSettings(declared.cluster, settings), fromSettings(declared.fleet, settings)];
  if (cluster !== undefined && fleet !== undefined)
    throw new DefinitionError(`A declaration has both the cluster "${cluster}" and the fleet "${fleet}". Keep one.`);
  const name = fleet ?? cluster ?? home;
  if (name !== home && nameSchema.safeParse(name).error)
    throw new DefinitionError(`${JSON.stringify(name)} names no cluster or fleet. Give its name in the configuration.`);
  if (fleet !== undefined) return { cluster: name, across: "fleet" };
  return name === home ? { cluster: name } : { cluster: name, across: "cluster" };
}

/** `undefined` stands for all of them. */
export function namespacesOf(
  { kind, namespaced }: { readonly kind: string; readonly namespaced: boolean },
  given: string | readonly string[] | undefined,
): (string | undefined)[] {
  if (given === undefined) return [undefined];
  if (!namespaced) throw new DefinitionError(`${kind} has no namespaces. Remove its namespace.`);
  const namespaces = [...new Set([given].flat())];
  if (namespaces.length === 0)
    throw new DefinitionError(`The list of namespaces for ${kind} is empty. Name one, or give no list to mean all.`);
  for (const one of namespaces) {
    if (typeof one === "string" && /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(one)) continue;
    throw new DefinitionError(`${JSON.stringify(one)} is not a namespace. Give a name, a list, or none to mean all.`);
  }
  return namespaces;
}
