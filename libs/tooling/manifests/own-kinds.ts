// Which definitions give an installation's CRDs.
import { hasVersions, kindsOf, versionsOf } from "../../core/controller/conversion.js";
import type { Plan } from "../../core/controller/plan.js";
import { UsageError } from "../../platform/usage-error.js";
import { versionOf, type DetailedKind } from "../../sdk/kind-details.js";
import { groupOf, type Kind } from "../../sdk/kind.js";

export const crdName = ({ plural, apiVersion }: Kind): string => `${plural}.${groupOf(apiVersion)}`;

/** A CRD's group needs a dot, and those of the Kubernetes project are not an author's to define. */
const mayBeCustom = ({ apiVersion }: Kind): boolean =>
  groupOf(apiVersion).includes(".") && !/(^|\.)(k8s|kubernetes)\.io$/.test(groupOf(apiVersion));

const DETAILS = ["columns", "rules", "scale", "selectableFields", "deprecated", "shortNames", "categories"] as const;

/** A definition with versions says more than one with schemas, and that more than one that only names the kind. */
const weightOf = (kind: DetailedKind): number =>
  (hasVersions(kind) ? 4 : 0) + (kind.spec ? 2 : 0) + (DETAILS.some((detail) => kind[detail]) ? 1 : 0);

/**
 * The definitions of each custom kind that the controllers declare, by its CRD's name, in the order of those names.
 * The one that says most comes first. Those that are `external` are left out, so a list may be empty.
 */
export function definitionsByCrd(plans: readonly Plan[]): Map<string, DetailedKind[]> {
  const kinds = [
    ...plans.flatMap(({ primaries }) => primaries.map(({ kind }) => kind)),
    ...plans.flatMap(kindsOf),
  ].filter(mayBeCustom);
  const own = [...new Set(kinds)].filter(({ external }) => !external).sort((a, b) => weightOf(b) - weightOf(a));
  const names = [...new Set(kinds.map(crdName))].sort();
  return new Map(names.map((name) => [name, own.filter((kind) => crdName(kind) === name)]));
}

export function twoVersionsError(stored: Kind, other: Kind): UsageError {
  const name = versionOf(other.apiVersion);
  return new UsageError(
    `${stored.kind} is defined as ${stored.apiVersion} and as ${other.apiVersion}, and nothing converts between them, ` +
      `so objects would lose fields. Add the version to the defineKind of the stored one: ` +
      `versions: { ${name}: { spec, toStored, fromStored } }.`,
  );
}

/** Throws `UsageError` unless every other definition only names a version that the first one declares. */
export function checkAgainstVersions(first: DetailedKind, others: readonly DetailedKind[]): void {
  const served = (kind: DetailedKind): string[] => versionsOf(kind).map(({ apiVersion }) => apiVersion);
  for (const other of others) {
    if (hasVersions(other) && served(other).join() !== served(first).join()) {
      throw new UsageError(
        `${first.kind} is defined twice with different \`versions\`: ${served(first).join(", ")}, and ` +
          `${served(other).join(", ")}. Keep one defineKind, and import it wherever it is used.`,
      );
    }
    if (!served(first).includes(other.apiVersion)) throw twoVersionsError(first, other);
  }
}
