import { isInFamily, remoteOf, type KindName } from "../../protocol/shard.js";
import { defineSource } from "../../protocol/source.js";
import { DefinitionError } from "../../sdk/errors.js";
import type { FamilyInput, WriteVerb } from "../../sdk/input.js";
import type { Kind } from "../../sdk/kind.js";
import { formatSelector, parseSelector } from "../../sdk/selector.js";
import { fromSettings, namespacesOf, placeOf } from "./placement.js";
import type { Grant, Input } from "./plan.js";

/** A declared family in one namespace, or in all: an input that lacks its kind. */
export interface Family extends Omit<Input, "kind"> {
  readonly verbs: readonly WriteVerb[];
}

const ANY_KIND = { apiVersion: "*", kind: "*", plural: "family", namespaced: true };
const GROUP = /^(\*|[a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$/;

export function planFamily(declared: FamilyInput, home: string, settings: unknown): Family[] {
  const given: unknown = fromSettings(declared.groups, settings);
  if (!Array.isArray(given) || given.length === 0 || given.some((one) => typeof one !== "string" || !GROUP.test(one)))
    throw new DefinitionError(`A family has the groups ${JSON.stringify(given)}. Give a list such as ["example.com"].`);
  const groups = [...new Set<string>(given)].sort();
  const { cluster, across = "home" } = placeOf(declared, home, settings);
  const requirements = parseSelector(fromSettings(declared.labels, settings) ?? "");
  const narrowing = {
    selector: formatSelector(requirements) || undefined,
    ...(declared.metadataOnly && { metadataOnly: true as const }),
  };
  const { when, verbs = [] } = declared;
  const namespaces = namespacesOf({ kind: "a family", namespaced: true }, fromSettings(declared.namespace, settings));
  return namespaces.map((namespace) => {
    const source = defineSource({ cluster, across, groups, ...ANY_KIND, namespace, ...narrowing });
    return { role: "reads", source, remote: remoteOf(source), requirements, fieldTerms: [], when, verbs };
  });
}

export function familiesOf(families: readonly Family[], type: Pick<KindName, "apiVersion">): Family[] {
  return families.filter(({ source }) => isInFamily(source, type));
}

export function grantIn({ source: { namespace }, remote, verbs }: Family, kind: Kind): Grant {
  return { kind, namespace, remote, verbs, subresources: verbs.includes("patch") ? ["status"] : [] };
}
