import { z } from "zod";
import { isJsonObject, type JsonObject } from "../sdk/merge-patch.js";
import { keyOf, objectId } from "./key.js";

/** The API server's own rule for a name that stands in a URL path. */
export function isPathSegment(name: string): boolean {
  return name !== "" && name !== "." && name !== ".." && !/[/%]/.test(name);
}

const segment = z.string().refine(isPathSegment);

export const targetSchema = z.object({
  apiVersion: z.string(),
  kind: z.string(),
  plural: z.string(),
  namespace: segment.optional(),
  name: segment,
  /** Absent for the controller's own. */
  cluster: segment.optional(),
  /** The fleet, or the configured cluster, that the declaration for it names. */
  remote: z.string().optional(),
  /** Of the cluster as the run saw it. Absent if it was not ready, and then nothing is sent. */
  incarnation: z.string().optional(),
});
export type Target = z.infer<typeof targetSchema>;

const jsonObject = z.custom<JsonObject>(isJsonObject);
const guard = { uid: z.string().optional(), resourceVersion: z.string().optional() };

const ownerSchema = targetSchema.extend({ uid: z.string() });
export type Owner = z.infer<typeof ownerSchema>;
/** The write may give this owner a child, and is held back if the owner turns out to take none. */
const owned = { owner: ownerSchema.optional() };

/** One intended change. Bodies hold no guard; the writer adds `uid` and `resourceVersion` to the request. */
export const writeSchema = z.discriminatedUnion("verb", [
  z.object({ verb: z.literal("create"), target: targetSchema, body: jsonObject, ...owned }),
  z.object({
    verb: z.literal("apply"),
    target: targetSchema,
    body: jsonObject,
    ...guard,
    /** The run saw no such object, so the write must not change one. */
    absent: z.literal(true).optional(),
    ...owned,
  }),
  z.object({
    verb: z.literal("patch"),
    target: targetSchema,
    type: z.enum(["merge", "strategic", "json"]),
    subresource: segment.optional(),
    body: z.union([jsonObject, z.array(jsonObject)]),
    /** No later write is sent, in any cluster, unless this one is applied. */
    gate: z.literal(true).optional(),
    ...guard,
    ...owned,
  }),
  z.object({
    verb: z.literal("delete"),
    target: targetSchema,
    propagationPolicy: z.enum(["Background", "Foreground", "Orphan"]),
    ...guard,
  }),
  z.object({
    verb: z.literal("event"),
    /** The object that the Event is about. */
    target: targetSchema,
    uid: z.string().optional(),
    type: z.enum(["Normal", "Warning"]),
    reason: z.string(),
    message: z.string(),
  }),
]);
export type Write = z.infer<typeof writeSchema>;

export function targetId(target: Target): string {
  return objectId(target, keyOf(target));
}

/** For people: `patch deployment/web status -n shop`. */
export function describeWrite(write: Write): string {
  const { kind, name, namespace, cluster } = write.target;
  const detail = write.verb === "patch" ? write.subresource : write.verb === "event" ? write.reason : undefined;
  return [
    write.verb,
    `${kind.toLowerCase()}/${name}`,
    detail,
    namespace && `-n ${namespace}`,
    cluster && `--cluster ${cluster}`,
  ]
    .filter(Boolean)
    .join(" ");
}
