import { z } from "zod";
import { appliedSchema } from "./applied.js";
import { FORMAT, formatSchema, objectSchema, seqSchema } from "./format.js";
import { isAtLeast, isOrdered, keyOf, placedKey } from "./key.js";
import { sourceSchema } from "./source.js";

const envelope = {
  v: formatSchema,
  /** When the watcher saw it. */
  atMs: z.number(),
  /** Of the watcher's lease on the source. */
  epoch: z.int(),
  /** The position of the previous message on the same subject, even if that one is unreadable; 0 if there was none. */
  prev: seqSchema,
};

/** One entry of `managedFields`, cut down to what tells, beside the event before, which manager wrote. */
const managerEntrySchema = z.object({
  /** Such as `kubectl-edit`. */
  name: z.string(),
  /** `apply`, the subresource, or both. Absent for an update of the object itself. */
  via: z.string().optional(),
  /** Its time, in seconds since 1970. */
  atS: z.number().optional(),
  /** How many fields it owns. */
  fields: z.number(),
  /** A checksum of their names and values, if it could write again without getting a new time. */
  values: z.string().optional(),
});
export type ManagerEntry = z.infer<typeof managerEntrySchema>;

export const objectEventSchema = z.object({
  ...envelope,
  type: z.enum(["create", "update", "delete"]),
  id: z.string(),
  source: z.string(),
  /** In a family, where the object's metadata does not give it. */
  key: z.string().optional(),
  /** In a source that is partitioned by owner: that of its subject. */
  partition: z.int().optional(),
  /**
   * One half of a move to another owner's partition. First comes an unselected delete in the old one, with the last
   * state there under the new version, and then a create in the new one.
   */
  moved: z.literal(true).optional(),
  /** Found by a list, not seen as it happened. Workers treat it as backlog. */
  listed: z.literal(true).optional(),
  /** On a delete: the object still exists, outside the source's selector. */
  unselected: z.literal(true).optional(),
  /** From earlier releases: the field manager with the latest time, who need not have made this change. */
  manager: z.string().optional(),
  /** Absent on a delete. */
  managers: z.array(managerEntrySchema).optional(),
  applied: appliedSchema.optional(),
  /** Without `managedFields`. On a delete, the last known state. */
  object: objectSchema,
});
export type ObjectEvent = z.infer<typeof objectEventSchema>;

export function keyOfEvent({ key, object }: Pick<ObjectEvent, "key" | "object">): string {
  return key ?? keyOf(object.metadata);
}

/** The name under which a cache folds the event. */
export function cacheKeyOf(event: Pick<ObjectEvent, "key" | "object" | "partition">): string {
  return event.partition === undefined ? keyOfEvent(event) : placedKey(event.partition, keyOfEvent(event));
}

/** Says that every change to a source up to `resourceVersion` is in the log before this message. */
export const markerSchema = z.object({
  ...envelope,
  type: z.literal("marker"),
  source: sourceSchema,
  /** Of the installation. A marker from another generation counts for nothing. */
  generation: z.string(),
  /** False while the kind is not served: the log may then be missing changes. */
  listed: z.boolean(),
  /** The cluster has said that it has no such kind. */
  absent: z.literal(true).optional(),
  /** Of a shard: it has been emptied, and is watched no more. */
  dropped: z.literal(true).optional(),
  /** How often `absent` has changed. */
  turns: z.int().optional(),
  resourceVersion: z.string(),
  /** A hash of the API server's address, or a shard's incarnation. A watch is resumed only on the same server. */
  server: z.string(),
  /** Where the log ended when the last list began. Earlier events may be from another history of the cluster. */
  listedAfter: seqSchema.optional(),
  /** For Secrets: the key that all their latest events are encrypted with. */
  keyId: z.string().optional(),
});
export type Marker = z.infer<typeof markerSchema>;

/** Whether no watch that resumes from the marker can repeat this event. A marker can trail the events before it. */
export function hasPassed(marker: Marker, event: { readonly seq: number; readonly resourceVersion: string }): boolean {
  const { seq, resourceVersion } = event;
  return (
    isAtLeast(marker.resourceVersion, resourceVersion) ||
    !isOrdered(resourceVersion) ||
    seq <= (marker.listedAfter ?? 0)
  );
}

export const logEntrySchema = z.discriminatedUnion("type", [objectEventSchema, markerSchema]);
export type LogEntry = z.infer<typeof logEntrySchema>;

/** What the watcher and compaction need of an entry. It travels in a header, so they never load bodies. */
export interface EntrySummary {
  readonly type: LogEntry["type"];
  readonly prev: number;
  readonly epoch: number;
  readonly uid: string;
  readonly resourceVersion: string;
}

export function formatSummary(entry: LogEntry): string {
  const { uid, resourceVersion } =
    entry.type === "marker" ? { uid: "", resourceVersion: entry.resourceVersion } : entry.object.metadata;
  return `${FORMAT} ${entry.type} ${entry.prev} ${entry.epoch} ${encodeURIComponent(uid)} ${encodeURIComponent(resourceVersion)} .`;
}

const SUMMARY = new RegExp(`^${FORMAT} (create|update|delete|marker) (\\d+) (\\d+) (\\S*) (\\S*) \\.$`);

export function parseSummary(text: string | undefined): EntrySummary | undefined {
  const [, type, prev, epoch, uid = "", resourceVersion = ""] = SUMMARY.exec(text ?? "") ?? [];
  if (type === undefined) return undefined;
  try {
    return {
      type: type as LogEntry["type"],
      prev: Number(prev),
      epoch: Number(epoch),
      uid: decodeURIComponent(uid),
      resourceVersion: decodeURIComponent(resourceVersion),
    };
  } catch {
    return undefined;
  }
}
