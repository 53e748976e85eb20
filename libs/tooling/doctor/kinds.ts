// Whether a cluster serves each kind as the controllers declare it.
import { kindsOf, versionsOf, type Version } from "../../core/controller/conversion.js";
import { fieldSchema, objectSchema } from "../../core/controller/object-schema.js";
import { sameKind, type Plan } from "../../core/controller/plan.js";
import { structuralSchema, type Schema } from "../../core/controller/structural-schema.js";
import type { DetailedKind } from "../../sdk/kind-details.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import type { ConversionSettings } from "../manifests/conversions.js";
import { crdName, definitionsByCrd } from "../manifests/own-kinds.js";
import type { ClusterReader } from "./cluster-reader.js";
import { examine, failed, listed, ok, warning, type Finding, type Verdict } from "./finding.js";
import { findGaps, type Gaps } from "./schema-gaps.js";

export interface Crd {
  readonly metadata: { readonly deletionTimestamp?: string };
  readonly spec: {
    readonly conversion?: ConversionSettings;
    readonly versions: readonly {
      readonly name: string;
      readonly served: boolean;
      readonly schema?: { readonly openAPIV3Schema?: Schema };
    }[];
  };
  readonly status?: { readonly conditions?: readonly { type: string; status: string; message?: string }[] | null };
}

interface Served {
  readonly name: string;
  readonly kind: string;
  readonly namespaced: boolean;
}

/** One kind, with all that a cluster's controllers declare of it. */
interface Use {
  readonly kind: DetailedKind;
  readonly isCustom: boolean;
  /** `reckon manifests` prints its CRD. */
  readonly isOwn: boolean;
  readonly isOptional: boolean;
  readonly subresources: readonly string[];
}

export const APPLY_CRDS = "Run: reckon manifests --crds-only | kubectl apply --server-side -f -";

export function readCrd(reader: ClusterReader, kind: Kind): Promise<Crd | undefined> {
  return reader.get({
    apiVersion: "apiextensions.k8s.io/v1",
    plural: "customresourcedefinitions",
    name: crdName(kind),
  });
}

function usesOf(plans: readonly Plan[]): Use[] {
  const byCrd = definitionsByCrd(plans);
  const declared = [...[...byCrd.values()].flat(), ...plans.flatMap(kindsOf)];
  const kinds = declared.filter((kind, at) => declared.findIndex((other) => sameKind(kind, other)) === at);
  return kinds.map((kind) => {
    const users = plans.filter((plan) => kindsOf(plan).some((one) => sameKind(one, kind)));
    const doesWithout = ({ inputs }: Plan): boolean => {
      const ofKind = inputs.filter((input) => sameKind(input.kind, kind));
      return ofKind.length > 0 && ofKind.every(({ optional }) => optional);
    };
    const grants = plans.flatMap((plan) => plan.grants).filter((grant) => sameKind(grant.kind, kind));
    return {
      kind,
      isCustom: byCrd.has(crdName(kind)),
      isOwn: byCrd.get(crdName(kind))?.includes(kind) ?? false,
      isOptional: users.every(doesWithout),
      // `finalizers` is known to RBAC alone.
      subresources: [...new Set(grants.flatMap(({ subresources }) => subresources))].filter(
        (one) => one !== "finalizers",
      ),
    };
  });
}

/** Discovery is open to every user, and also knows the kinds that have no CRD. */
async function servedIn(reader: ClusterReader, apiVersion: string): Promise<readonly Served[]> {
  return (await reader.get<{ resources?: Served[] }>({ apiVersion, plural: "" }))?.resources ?? [];
}

const updateFix = ({ isOwn, isCustom }: Use): string =>
  isOwn
    ? APPLY_CRDS
    : `${isCustom ? "Install or upgrade the project that defines it" : "Use a cluster that serves it"}, or correct the kind's definition.`;

async function whyNotServed(reader: ClusterReader, use: Use, { name, apiVersion }: Version): Promise<Verdict> {
  const absent = `The cluster does not serve it as ${apiVersion}`;
  if (use.isOptional) return ok(`${absent}, and it is optional.`);
  // That it is not served is certain, whether or not the CRD may be read.
  const crd = await readCrd(reader, use.kind).catch(() => null);
  if (!crd) return failed(`${absent}${crd === undefined && use.isCustom ? ": there is no CRD" : ""}.`, updateFix(use));
  const served = crd.spec.versions.filter((one) => one.served).map((one) => one.name);
  if (!served.includes(name))
    return failed(`Its CRD does not serve ${name}, only: ${listed(served) || "none"}.`, updateFix(use));
  const refusal = crd.status?.conditions?.find(({ type, status }) => type === "NamesAccepted" && status === "False");
  return failed(
    `Its CRD is not established${refusal ? `: ${refusal.message}` : " yet"}.`,
    refusal ? "Rename the kind, or remove the CRD that has that name." : "Wait a moment, and run this again.",
  );
}

function gapsIn(crd: Crd, { isOwn }: Use, version: Version): Gaps {
  const gaps: Gaps = { pruned: [], refused: [] };
  const root = crd.spec.versions.find(({ name }) => name === version.name)?.schema?.openAPIV3Schema;
  for (const part of ["spec", "status"] as const) {
    const given = version[part];
    const wanted = given && (isOwn ? fieldSchema(objectSchema(version), part) : structuralSchema(given));
    if (root && wanted) findGaps(wanted, root, fieldSchema(root, part), `.${part}`, gaps);
  }
  return gaps;
}

async function judgeSchemas(reader: ClusterReader, use: Use): Promise<Verdict | undefined> {
  const versions = versionsOf(use.kind).filter(({ spec, status }) => spec ?? status);
  // A kind that is served without a CRD is built in, or comes from an aggregated API.
  const crd = use.isCustom && versions.length > 0 ? await readCrd(reader, use.kind) : undefined;
  if (!crd) return undefined;
  if (crd.metadata.deletionTimestamp)
    return failed("Its CRD is being deleted.", `Let its objects' finalizers finish. ${updateFix(use)}`);
  const problems = versions.flatMap((version) => {
    const { pruned, refused } = gapsIn(crd, use, version);
    return [
      ...(pruned.length > 0 ? [`${version.name} would drop ${listed(pruned)}`] : []),
      ...(refused.length > 0 ? [`${version.name} would refuse values of ${listed(refused)}`] : []),
    ];
  });
  if (problems.length === 0) return ok("It is served, and its CRD has every field of the schema.");
  // Of someone else's kind, a controller may well use only the fields that are there.
  return (use.isOwn ? failed : warning)(`Its CRD differs from the schema: ${problems.join("; ")}.`, updateFix(use));
}

async function judge(reader: ClusterReader, use: Use): Promise<Verdict> {
  const { kind } = use;
  for (const version of versionsOf(kind)) {
    const found = (await servedIn(reader, version.apiVersion)).find(({ name }) => name === kind.plural);
    if (!found) return whyNotServed(reader, use, version);
    if (found.kind !== kind.kind || found.namespaced !== kind.namespaced) {
      return failed(
        `The cluster has it as \`kind: "${found.kind}", namespaced: ${found.namespaced}\`.`,
        "Say that in the kind's definition. To change a CRD's kind or scope, delete it, which deletes its objects.",
      );
    }
  }
  const served = (await servedIn(reader, kind.apiVersion)).map(({ name }) => name);
  const lacking = use.subresources.filter((subresource) => !served.includes(`${kind.plural}/${subresource}`));
  if (lacking.length > 0) {
    const other = lacking.includes("status") && !use.isOwn ? " If it has none, set `statusSubresource: false`." : "";
    return failed(`It lacks the subresource ${listed(lacking)}, so writes there fail.`, updateFix(use) + other);
  }
  if (kind.status && !kind.statusSubresource && served.includes(`${kind.plural}/status`)) {
    const message = "It has a status subresource and its definition says otherwise, so writes of status are ignored.";
    return failed(message, "Remove `statusSubresource: false` from the kind's definition.");
  }
  return (await judgeSchemas(reader, use)) ?? ok(`It is served as ${kind.apiVersion}.`);
}

export function checkKinds(reader: ClusterReader, plans: readonly Plan[]): Promise<Finding[]> {
  const nameOf = (kind: Kind): string => (groupOf(kind.apiVersion) ? crdName(kind) : kind.plural);
  return Promise.all(usesOf(plans).map((use) => examine(`kind ${nameOf(use.kind)}`, () => judge(reader, use))));
}
