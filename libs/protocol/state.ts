import { z } from "zod";
import { causeSchema } from "./decision.js";
import { formatSchema, seqSchema } from "./format.js";
import { PARTITIONS } from "./key.js";
import { sourceSchema } from "./source.js";

export const HEARTBEAT_MS = 500;
/** A member whose last heartbeat is older than this, by the bus's clock, is evicted by the others. */
export const LEASE_MS = 3000;

/**
 * The generation changes when the bus is found to have lost data, or a cluster to have been replaced. Markers and
 * checkpoints of another are void.
 */
export const installationSchema = z.object({
  v: formatSchema,
  generation: z.string(),
  /** The streams' own random IDs. A stream that was deleted and made again has a new one. */
  streams: z.string(),
  /** The cluster whose replacement began this generation. */
  replaced: z.string().optional(),
  atMs: z.number(),
});
export type Installation = z.infer<typeof installationSchema>;

const controllerStateSchema = z.object({
  revision: z.string(),
  /** The source of the `for` kind. Only workers report this field and those below it, except `writes`. */
  primary: z.string().optional(),
  queued: z.int().optional(),
  running: z.int().optional(),
  sleeping: z.int().optional(),
  failing: z.int().optional(),
  /** Events in the log that the worker has not yet taken into its view. */
  lag: z.int().optional(),
  /** Runs since this member joined. */
  runs: z.int().optional(),
  /** Writers only: writes applied since this member joined. */
  writes: z.int().optional(),
});
export type ControllerState = z.infer<typeof controllerStateSchema>;

const sourceStateSchema = z.object({
  source: sourceSchema,
  state: z.enum(["standby", "listing", "watching", "waiting"]),
  objects: z.int(),
  problem: z.string().optional(),
});
export type SourceState = z.infer<typeof sourceStateSchema>;

/** One running service, as its heartbeat describes it. A service that reconnects joins as a new member. */
export const memberSchema = z.object({
  v: formatSchema,
  id: z.string(),
  service: z.enum(["watcher", "reconciler", "writer"]),
  host: z.string(),
  pid: z.int(),
  joinedAtMs: z.number(),
  beat: z.int(),
  /** `draining` members keep their leases and get no new ones. `left` is final, and voids every lease. */
  state: z.enum(["active", "draining", "left"]),
  /** What keeps it from doing all of its job. */
  problems: z.array(z.string()),
  /** A worker lists a controller once it could run it; a writer, once it takes its decisions. */
  controllers: z.record(z.string(), controllerStateSchema),
  sources: z.array(sourceStateSchema),
});
export type Member = z.infer<typeof memberSchema>;

/** A lease lasts until its holder gives it up or leaves. */
const leaseFields = { holder: z.string().optional(), epoch: z.int(), token: z.string() };

export const leaseSchema = z.object({ v: formatSchema, ...leaseFields });
export type Lease = z.infer<typeof leaseSchema>;

export const partitionLeasesSchema = z.object({
  v: formatSchema,
  /** Oldest first, in order of first appearance. */
  revisions: z.array(z.string()),
  /** The revision that last took partitions. */
  serving: z.string().optional(),
  partitions: z.array(z.object(leaseFields)).length(PARTITIONS),
});
export type PartitionLeases = z.infer<typeof partitionLeasesSchema>;

/** Where a successor picks up one partition of one controller. */
export const checkpointSchema = z.object({
  v: formatSchema,
  generation: z.string(),
  revision: z.string(),
  /** For each source: every trigger up to here has run, has a timer, or is in `unfinished`. */
  positions: z.record(z.string(), seqSchema),
  /** For each source: the earliest position that a run still going has read at. Compaction keeps that state. */
  oldestReads: z.record(z.string(), seqSchema),
  /** Every decision up to here has its result. */
  decisionsAfter: seqSchema,
  /** The log has caught up with every result up to here. */
  resultsAfter: seqSchema,
  unfinished: z.array(z.object({ key: z.string(), cause: causeSchema, backlog: z.boolean() })),
});
export type Checkpoint = z.infer<typeof checkpointSchema>;

/** A moment that history can be cut at: every later decision reads only what these positions keep. */
const horizonSchema = z.object({
  atMs: z.number(),
  /** Decisions after this position can be replayed in full. */
  replayableAfter: seqSchema,
  /** Messages up to these positions can go. */
  decisions: seqSchema,
  results: seqSchema,
  /** For each source: the state at this position, and every later event, must stay. */
  events: z.record(z.string(), seqSchema),
});
export type Horizon = z.infer<typeof horizonSchema>;

export const retentionSchema = z.object({
  v: formatSchema,
  generation: z.string(),
  /** Where history begins. It is stored before anything is removed. */
  floor: horizonSchema.optional(),
  /** For each source: how far the removal has got. */
  swept: z.record(z.string(), seqSchema),
  /** The horizons that may become the floor later, oldest first. */
  horizons: z.array(horizonSchema),
});
export type Retention = z.infer<typeof retentionSchema>;
