import { createHash } from "node:crypto";
import { z } from "zod";
import { parseKey } from "./key.js";

/**
 * A kind in a cluster, perhaps narrowed. Controllers with equal sources share one. It is one list-and-watch, unless it
 * has `across`: see `shard.ts`.
 */
export const sourceSchema = z.object({
  id: z.string(),
  cluster: z.string(),
  apiVersion: z.string(),
  kind: z.string(),
  plural: z.string(),
  namespaced: z.boolean(),
  namespace: z.string().optional(),
  selector: z.string().optional(),
  /** A field selector. */
  fields: z.string().optional(),
  /** Its objects have only their type and metadata. */
  metadataOnly: z.literal(true).optional(),
  /** What `cluster` names: a fleet, a cluster other than the reader's own, or for a family, the reader's own. */
  across: z.enum(["fleet", "cluster", "home"]).optional(),
  /** It is a family: the kinds of these API groups that keys ask for. */
  groups: z.array(z.string()).readonly().optional(),
  /** It describes one shard of the source with this ID. The cluster and the kind are then the shard's. */
  shard: z.string().optional(),
  /** An object that one of this kind controls is in the partition of that owner's key. */
  owner: z.object({ group: z.string(), kind: z.string(), namespaced: z.boolean() }).optional(),
  /** What else kubectl calls a custom kind. They are no part of the ID. */
  shortNames: z.array(z.string()).readonly().optional(),
});
export type Source = z.infer<typeof sourceSchema>;

/** Ends the ID of a source that has an `owner`. No controller's name can have it. */
const BY_OWNER = "_own";

export const isByOwner = (sourceId: string): boolean => sourceId.endsWith(BY_OWNER);

/** A release that does not know a field computes another ID without it, and so refuses to adopt the source. */
export function defineSource(source: Omit<Source, "id">): Source {
  const { cluster, apiVersion, plural, namespace = "", selector = "", fields = "", metadataOnly = false } = source;
  const narrowing = fields || metadataOnly ? [namespace, selector, fields, metadataOnly] : [namespace, selector];
  const spread = source.across ? [{ across: source.across, groups: source.groups }] : [];
  const owner = source.owner ? [[source.owner.group, source.owner.kind, source.owner.namespaced]] : [];
  const parts = [cluster, apiVersion, plural, ...narrowing, ...spread, ...owner];
  const hash = createHash("sha256").update(JSON.stringify(parts));
  return { id: `${plural}-${hash.digest("hex").slice(0, 10)}${source.owner ? BY_OWNER : ""}`, ...source };
}

/** One for each ID, in the order of their first appearance. */
export function distinctSources(sources: readonly Source[]): Source[] {
  return [...new Map(sources.map((one) => [one.id, one])).values()];
}

/** For people: `pods in kube-system with app=web (cluster target)`. */
export function describeSource(source: Source): string {
  const { cluster, apiVersion, plural, namespace, selector, fields, metadataOnly, across, groups, shard } = source;
  const resource = apiVersion.includes("/") ? `${plural}.${apiVersion.split("/")[0]}` : plural;
  return [
    groups && !shard ? `kinds of ${groups.map((group) => group || "the core group").join(", ")}` : resource,
    namespace && `in ${namespace}`,
    selector && `with ${selector}`,
    fields && `where ${fields}`,
    metadataOnly && "(metadata)",
    source.owner && `(by ${[source.owner.kind, source.owner.group].filter(Boolean).join(".")})`,
    cluster !== "default" && `(${across === "fleet" && !shard ? "fleet" : "cluster"} ${cluster})`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** Whether an object can leave the source and still exist. */
export function isSelective({ selector, fields }: Source): boolean {
  return selector !== undefined || fields !== undefined;
}

/** The source of a controller's `for` kind. With a list of namespaces, `primaries` has the source for each. */
export interface Primaries {
  readonly primary?: string;
  readonly primaries?: Readonly<Record<string, string>>;
}

export function primaryIds({ primary, primaries }: Primaries): string[] {
  return primaries ? Object.values(primaries) : primary === undefined ? [] : [primary];
}

export function primaryIdFor({ primary, primaries }: Primaries & { readonly primary: string }, key: string): string {
  const { namespace = "" } = parseKey(key);
  return (primaries && Object.hasOwn(primaries, namespace) && primaries[namespace]) || primary;
}

export function isSecret(type: { readonly apiVersion: string; readonly kind: string }): boolean {
  return type.apiVersion === "v1" && type.kind === "Secret";
}
