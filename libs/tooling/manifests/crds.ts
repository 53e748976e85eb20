import { readdirSync, readFileSync } from "node:fs";
import { parse } from "yaml";
import type { Plan } from "../../core/controller/plan.js";
import { PRESERVE, structuralSchema, type Schema } from "../../core/controller/structural-schema.js";
import { UsageError } from "../../platform/usage-error.js";
import type { Config } from "../../runtime/config/config.js";
import { groupOf, type Kind } from "../../sdk/kind.js";
import type { Manifest } from "./manifest.js";

const OPEN_OBJECT: Schema = { type: "object", [PRESERVE]: true };
const TEXT: Schema = { type: "string" };
const CONDITIONS: Schema = {
  type: "array",
  items: {
    type: "object",
    required: ["type"],
    properties: {
      type: TEXT,
      status: TEXT,
      reason: TEXT,
      message: TEXT,
      observedGeneration: { type: "integer", format: "int64" },
      lastTransitionTime: { type: "string", format: "date-time" },
    },
  },
};

const crdName = ({ plural, apiVersion }: Kind): string => `${plural}.${groupOf(apiVersion)}`;
/** A CRD's group needs a dot, and those of the Kubernetes project are not an author's to define. */
const mayBeCustom = ({ apiVersion }: Kind): boolean =>
  groupOf(apiVersion).includes(".") && !/(^|\.)(k8s|kubernetes)\.io$/.test(groupOf(apiVersion));

/** Status is written a part at a time, so nothing in it is required, and `ctx.setCondition` always has its fields. */
function statusSchema({ status }: Kind): Schema {
  const { required, default: initial, ...given } = status ? structuralSchema(status) : OPEN_OBJECT;
  if (given.type !== "object" || given.additionalProperties)
    return { ...OPEN_OBJECT, properties: { conditions: CONDITIONS } };
  const own = given.properties?.conditions;
  const [ownItem, item] = [own?.items as Schema | undefined, CONDITIONS.items as Schema];
  const conditions = ownItem?.properties
    ? { ...own, items: { ...ownItem, properties: { ...item.properties, ...ownItem.properties } } }
    : (own ?? CONDITIONS);
  return { ...given, properties: { ...given.properties, conditions } };
}

function versionOf(kind: Kind, storage: boolean): object {
  const { spec, statusSubresource, apiVersion } = kind;
  const needsSpec = spec && !spec.safeParse(undefined).success && !spec.safeParse({}).success;
  return {
    name: apiVersion.split("/").at(-1),
    served: true,
    storage,
    ...(statusSubresource && { subresources: { status: {} } }),
    additionalPrinterColumns: [
      { name: "Ready", type: "string", jsonPath: '.status.conditions[?(@.type=="Ready")].status' },
      { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
    ],
    schema: {
      openAPIV3Schema: {
        ...(spec ? { type: "object" } : OPEN_OBJECT),
        ...(needsSpec && { required: ["spec"] }),
        properties: { spec: spec ? structuralSchema(spec) : OPEN_OBJECT, status: statusSchema(kind) },
      },
    },
  };
}

/** `kinds` share a name. The first of each version counts, and the first version is the stored one. */
function crdOf(first: Kind, kinds: readonly Kind[]): Manifest {
  const versions = kinds.filter(
    (kind, at) => kinds.findIndex(({ apiVersion }) => apiVersion === kind.apiVersion) === at,
  );
  try {
    return {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: crdName(first) },
      spec: {
        group: groupOf(first.apiVersion),
        scope: first.namespaced ? "Namespaced" : "Cluster",
        names: { kind: first.kind, plural: first.plural, singular: first.kind.toLowerCase() },
        versions: versions.map((kind) => versionOf(kind, kind === first)),
      },
    };
  } catch (cause) {
    const fix = "Simplify it, or set `external: true` on the kind and write its CRD yourself.";
    throw new UsageError(`The schema of ${first.kind} gives no CRD: ${(cause as Error).message}. ${fix}`, { cause });
  }
}

function upstreamCrds(): Manifest[] {
  const folder = new URL(
    import.meta.url.endsWith(".ts") ? "../../../deploy/crds/" : "../../../../deploy/crds/",
    import.meta.url,
  );
  const files = readdirSync(folder).filter((file) => file.endsWith(".yaml") && !file.startsWith("kustomization"));
  return files.sort().map((file) => parse(readFileSync(new URL(file, folder), "utf8")) as Manifest);
}

const otherKinds = ({ inputs, grants, definition }: Plan): Kind[] =>
  [...inputs, ...grants, ...(definition.webhooks ?? [])].map(({ kind }) => kind);

export interface CrdOptions {
  /** Also the small stand-ins for the upstream kinds that the configured built-ins use. */
  readonly upstream?: boolean;
  /** Only for the controllers on this cluster. */
  readonly cluster?: string;
}

/** The CRDs of the author's own kinds. They carry no installation's labels, so that pruning never deletes their objects. */
export function crdsFor({ plans: all }: Pick<Config, "plans">, { upstream, cluster }: CrdOptions = {}): Manifest[] {
  const plans = all.filter((plan) => cluster === undefined || plan.cluster === cluster);
  const kinds = [...plans.map(({ primary }) => primary.kind), ...plans.flatMap(otherKinds)].filter(mayBeCustom);
  const standIns = upstream ? upstreamCrds() : [];
  return [...new Set(kinds.map(crdName))].sort().flatMap((name) => {
    const named = kinds.filter((kind) => crdName(kind) === name);
    // A declaration with schemas says more than one that only names the kind.
    const own = named.filter(({ external }) => !external).sort((a, b) => Number(!a.spec) - Number(!b.spec));
    return own[0] ? crdOf(own[0], own) : standIns.filter(({ metadata }) => metadata.name === name);
  });
}
