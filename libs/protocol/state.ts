import { z } from "zod";
import { blameSchema, trialSchema } from "./blame.js";
import { causeSchema, outcomeSchema } from "./decision.js";
import { formatSchema, seqSchema } from "./format.js";
import { PARTITIONS } from "./key.js";
import { resultSchema } from "./result.js";
import { sourceSchema } from "./source.js";

export const HEARTBEAT_MS = 500;
/** A member whose last heartbeat is older than this, by the bus's clock, is evicted by the others. */
export const LEASE_MS = 3000;
/** What the members of this release understand of each other. Those of the first release state none. */
export const PROTOCOL = 2;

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

/** Says that `reckon copy` has brought all of the streams here. `stateSeq` is where the original STATE ended. */
export const copiedSchema = z.object({ v: formatSchema, stateSeq: seqSchema });

const controllerStateSchema = z.object({
  revision: z.string(),
  /** The source of the `for` kind. Only workers report this field and those below it, except `writes`. */
  primary: z.string().optional(),
  /** By namespace, if `for` has a list of them. */
  primaries: z.record(z.string(), z.string()).optional(),
  queued: z.int().optional(),
  running: z.int().optional(),
  sleeping: z.int().optional(),
  failing: z.int().optional(),
  /** Of the failing keys, those that ended a worker. */
  quarantined: z.int().optional(),
  /** Its revision starts on a share of the partitions. */
  gradual: z.literal(true).optional(),
  /** During a gradual rollout of this revision: the partitions in which every key has done as well as before. */
  proven: z.int().optional(),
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
  /** It waits for a kind that the cluster lacks, and that every controller can do without. */
  absent: z.literal(true).optional(),
  /** Once the holder has brought the log up to date with the cluster: a position in EVENTS by which it had. */
  upToDateAt: seqSchema.optional(),
  /** Its holder would hand it to a watcher that has too few sources. */
  offered: z.literal(true).optional(),
  /** This watcher has too few, and could go on from where the holder stops. */
  asks: z.literal(true).optional(),
  /** With `across`: the epoch up to which the roster tells the truth about the clusters that this watcher holds. */
  settled: z.int().optional(),
  /** Of a roster: those of this watcher's clusters that are not ready. Only the first few have their problems here. */
  unready: z.array(z.object({ name: z.string(), problem: z.string().optional() })).optional(),
  /** Of a fleet's roster: a digest of which Secrets this watcher takes for the fleet's. */
  selects: z.string().optional(),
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
  protocol: z.int().optional(),
  /** The controllers in its configuration, loaded or not. Members of earlier releases do not say. */
  configured: z.array(z.string()).optional(),
  /** Workers only: the IDs of the sources that their controllers read. */
  reads: z.array(z.string()).optional(),
  /** Those of `reads` that no watcher lists. */
  asks: z.array(sourceSchema).optional(),
  /** By family: the shards that its keys use. */
  wants: z.record(z.string(), z.array(z.string())).optional(),
  /** By controller: why it cannot do its work here. Other controllers are not affected. */
  stuck: z.record(z.string(), z.string()).optional(),
  /** It stays when the member is evicted. */
  trials: z.array(trialSchema).optional(),
  /** On a member that has left: its process fell silent, or its thread ended for no known reason. */
  died: z.literal(true).optional(),
  /** On a member that has left: whose code ended its thread. */
  blame: blameSchema.optional(),
});
export type Member = z.infer<typeof memberSchema>;

/** A lease lasts until its holder gives it up or leaves. */
const leaseFields = { holder: z.string().optional(), epoch: z.int(), token: z.string() };

export const leaseSchema = z.object({
  v: formatSchema,
  ...leaseFields,
  /** A roster's has no holder, but a lease for each cluster. Every change of them raises `epoch`. */
  clusters: z.array(z.object({ name: z.string(), holder: z.string().optional(), epoch: z.int() })).optional(),
});
export type Lease = z.infer<typeof leaseSchema>;

/** A gradual rollout that has begun and not ended. */
const rolloutSchema = z.object({
  revision: z.string(),
  /** How many partitions it may hold. 0 once it is halted. */
  share: z.int(),
  halted: z
    .object({
      reason: z.string(),
      /** The processes, as `host/pid`, that ran it then. Another process tries again. */
      by: z.array(z.string()),
      /** No writer had this very revision. It is tried again once one has. */
      withoutWriter: z.literal(true).optional(),
      /** The member that was taken for dead. If its process turns out to live, that one tries again. */
      silent: z.string().optional(),
      /** The key that failed, if the serving revision still owed it a run. It is tried again if that run fails too. */
      doubted: z.string().optional(),
    })
    .optional(),
});
export type Rollout = z.infer<typeof rolloutSchema>;

/** A run that goes on after its partition has moved. Writers still accept its token, for its key alone. */
const finishingRunSchema = z.object({
  key: z.string(),
  run: z.string(),
  holder: z.string(),
  token: z.string(),
  /** Where its key's decisions and results begin, and what it has read. */
  decisionsAfter: seqSchema,
  resultsAfter: seqSchema,
  positions: z.record(z.string(), seqSchema),
  /** Set by its worker. The partition's holder removes the entry, and then acts on it. */
  end: z
    .object({ outcome: outcomeSchema, result: resultSchema.pick({ status: true, message: true }).optional() })
    .optional(),
});
export type FinishingRun = z.infer<typeof finishingRunSchema>;

export const partitionLeasesSchema = z.object({
  v: formatSchema,
  /** Oldest first, in order of first appearance. */
  revisions: z.array(z.string()),
  /** The revision that last took partitions, other than in a gradual rollout. */
  serving: z.string().optional(),
  rollout: rolloutSchema.optional(),
  partitions: z.array(z.object({ ...leaseFields, revision: z.string().optional() })).length(PARTITIONS),
  finishing: z.array(finishingRunSchema).optional(),
});
export type PartitionLeases = z.infer<typeof partitionLeasesSchema>;

/** The triggers of a backlog whose keys may not have run yet. Both ends count. */
const cursorSchema = z.discriminatedUnion("type", [
  /** The source's objects with these keys, each as a create. */
  z.object({ type: z.literal("start"), source: z.string(), from: z.string(), through: z.string() }),
  /** The events that a list found, at these positions. */
  z.object({ type: z.literal("event"), source: z.string(), from: seqSchema, through: seqSchema }),
]);
export type Cursor = z.infer<typeof cursorSchema>;

/** Where a successor picks up one partition of one controller. */
export const checkpointSchema = z.object({
  v: formatSchema,
  generation: z.string(),
  revision: z.string(),
  /** For each source: every trigger up to here has run, has a timer, or is in `unfinished` or `cursors`. */
  positions: z.record(z.string(), seqSchema),
  /** For each source: the earliest position that a run still going has read at. Compaction keeps that state. */
  oldestReads: z.record(z.string(), seqSchema),
  /** For each optional source: the `turns` of its marker that the keys have been run, or queued, for. */
  turns: z.record(z.string(), z.int()).optional(),
  /** The shards of families that keys use. Without `keys`, too many do to name them. */
  needs: z.array(z.object({ shards: z.array(z.string()), keys: z.array(z.string()).optional() })).optional(),
  /** Every decision up to here has its result. */
  decisionsAfter: seqSchema,
  /** The log has caught up with every result up to here. */
  resultsAfter: seqSchema,
  /** With `run`, the key is owed nothing more if that run finishes on the partition's earlier holder. */
  unfinished: z.array(
    z.object({
      key: z.string(),
      cause: causeSchema,
      backlog: z.boolean(),
      run: z.string().optional(),
      /** Its run had begun. Only status reads this. */
      running: z.literal(true).optional(),
    }),
  ),
  /** They stand for further unfinished keys. With any, `revision` or `positions` are altered for earlier releases. */
  cursors: z.array(cursorSchema).optional(),
});
export type Checkpoint = z.infer<typeof checkpointSchema>;
