import { z } from "zod";
import { formatSchema, seqSchema } from "./format.js";
import { storedEventSchema } from "./result.js";
import { targetSchema, writeSchema } from "./write.js";

/** Why a key was queued. */
export const causeSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("event"), source: z.string(), seq: seqSchema, change: z.string() }),
  /**
   * A first start or a new revision presented this existing object as a create. With `served`, every key runs because
   * the kind of this optional source has come or gone.
   */
  z.object({
    type: z.literal("start"),
    source: z.string(),
    seq: seqSchema,
    change: z.string(),
    served: z.boolean().optional(),
  }),
  /** The timer that `run` left: its requeue, the retry after its failure, or the controller's `resync`. */
  z.object({ type: z.enum(["requeue", "retry"]), run: z.string(), resync: z.literal(true).optional() }),
  /** A write of `run` met a conflict, or what it wrote turned out to be gone. */
  z.object({ type: z.literal("conflict"), run: z.string() }),
  /** `reckon requeue`, or with `outside` the `enqueue` that `setup` gets. */
  z.object({ type: z.literal("manual"), outside: z.literal(true).optional() }),
]);
export type Cause = z.infer<typeof causeSchema>;

export const isResync = (cause: Cause): boolean => cause.type === "requeue" && cause.resync === true;

export const outcomeSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("done") }),
  /** `putOff`: what it waits for. It runs again as soon as that has come. */
  z.object({ type: z.literal("requeue"), afterMs: z.number(), putOff: z.string().optional() }),
  /** A flush met a conflict that the run did not catch. */
  z.object({ type: z.literal("conflict"), message: z.string() }),
  /** `afterMs` is that of a `RetryError`. */
  z.object({ type: z.enum(["error", "terminal"]), message: z.string(), afterMs: z.number().optional() }),
  /** Stopped from outside, with its unsent writes dropped: by the time limit, for blocking the process, or by a handover. */
  z.object({ type: z.literal("aborted"), reason: z.enum(["timeout", "blocked", "handover"]), message: z.string() }),
]);
export type RunOutcome = z.infer<typeof outcomeSchema>;

/** One `get` or `list`. It saw the source's events up to `at`, with the run's overlay on top. */
const readSchema = z.object({
  source: z.string(),
  /** `get <key>`, or `list <query as JSON>`. */
  what: z.string(),
  at: seqSchema,
  /** For a get, the event that it found; for a list, how many objects it found. 0 for nothing. */
  found: seqSchema,
});
export type Read = z.infer<typeof readSchema>;

export const effectSchema = z.object({
  name: z.string(),
  input: z.unknown().optional(),
  /** Its author has said that it holds no secret. */
  public: z.literal(true).optional(),
  /** The writes and flushes made from inside it, in order. A replay makes them again in its place. */
  steps: z.array(z.union([z.literal("flush"), z.literal("settle"), writeSchema])),
  /** Absent if the run ended first. */
  ended: z
    .discriminatedUnion("type", [
      z.object({ type: z.literal("returned"), value: z.unknown().optional() }),
      z.object({
        type: z.literal("threw"),
        name: z.string(),
        message: z.string(),
        fields: z.record(z.string(), z.unknown()),
        /** The error's `cause`, that one's, and so on. */
        causes: z.array(z.object({ name: z.string(), message: z.string() })).optional(),
      }),
    ])
    .optional(),
});
export type EffectRecord = z.infer<typeof effectSchema>;

/** Points at one write's result: in the RESULTS message `seq`, the result of (`run`, `part`), at `index`. */
const resultRefSchema = z.object({ seq: seqSchema, run: z.string(), part: z.int(), index: z.int() });
export type ResultRef = z.infer<typeof resultRefSchema>;

/** Everything that a run took in, and how it ended. */
export const runRecordSchema = z.object({
  startedAtMs: z.number(),
  durationMs: z.number(),
  /** Which of the controller's functions ran. `none`: there was nothing to call. */
  phase: z.enum(["reconcile", "add-finalizer", "cleanup", "gone", "none"]),
  causes: z.array(causeSchema),
  attempt: z.int(),
  seed: z.int(),
  /** If `ctx.random` was called: 256 bits that it drew on, in place of `seed`. */
  wideSeed: z.string().optional(),
  /** The optional sources whose kinds the cluster lacked when the run began. */
  absent: z.array(z.string()).optional(),
  /** The key's earlier creates that got no answer. A create of this run took the same name, if one fitted. */
  doubts: z.array(targetSchema).readonly().optional(),
  /** For each source: the position in EVENTS that the worker's view had reached when the run began. */
  positions: z.record(z.string(), seqSchema),
  /** Responses to this key's earlier writes that the log had not caught up with. */
  overlay: z.array(resultRefSchema),
  /** For a key without an object: the delete event that gave its last state. */
  tombstone: seqSchema.optional(),
  /** In order. The first is the key's own object. Reads inside effects are not listed. */
  reads: z.array(readSchema),
  /** What each `ctx.now()` outside an effect gave, in milliseconds after `startedAtMs`. */
  clock: z.array(z.number()),
  effects: z.array(effectSchema),
  /** The version of the rules by which `ctx` calls became writes. Absent for version 1. */
  rules: z.int().optional(),
  /** The digests of the writes that were not sent because an earlier answer had shown them to be needless. */
  needless: z.array(z.string()).optional(),
  /**
   * In an encrypted record: the digests of the values, in writes and public effects, that could hold a Secret's value.
   * If it is absent, any of them could.
   */
  hidden: z.array(z.string()).optional(),
  /** In an export with stand-ins: some of what the run took in is left out, so a replay may well differ. */
  redacted: z.literal(true).optional(),
  outcome: outcomeSchema,
});
export type RunRecord = z.infer<typeof runRecordSchema>;

/** How one of a decision's Events is to be recorded. Only the key's worker has seen all the Events before it. */
const eventPlanSchema = z.object({
  /** The Event's place among the decision's writes. */
  index: z.int(),
  /** The times to count it, with those that were held back. 0 holds this one back. */
  times: z.int(),
  /** It is counted together with the others that have its type and reason. */
  combined: z.literal(true).optional(),
  stored: storedEventSchema.optional(),
});
export type EventPlan = z.infer<typeof eventPlanSchema>;

/** Runs in a row of one key that have no record. Each was caused by the key's timer, and wrote nothing. */
const foldedSchema = z.object({
  runs: z.int().positive(),
  /** When the first and the last of them began. */
  firstAtMs: z.number(),
  lastAtMs: z.number(),
  /** The recorded run before the first of them. */
  after: z.string(),
  /** They did not all end like the run that counts them. */
  varied: z.literal(true).optional(),
});
export type Folded = z.infer<typeof foldedSchema>;

/** One `ctx.fetch`. A replay does not make those again that were inside an effect. */
const fetchSchema = z.object({ target: targetSchema, inEffect: z.literal(true).optional() });
export type Fetch = z.infer<typeof fetchSchema>;

/** A run sends one part for each fetch and each flush that has writes, then a last part with the record. */
export const decisionSchema = z.object({
  run: z.string(),
  part: z.int().nonnegative(),
  key: z.string(),
  /** Of the worker's lease on the key's partition. */
  token: z.string(),
  /** The change that triggered the run, for logs. */
  change: z.string().optional(),
  writes: z.array(writeSchema),
  /** Every write is tried, whatever becomes of the others. */
  settle: z.literal(true).optional(),
  /** The key's earlier creates that may have happened unseen. Each is looked up before any write to its cluster, or if there is none, before any write at all. */
  doubts: z.array(targetSchema).optional(),
  /** In place of writes. */
  fetch: fetchSchema.optional(),
  events: z.array(eventPlanSchema).optional(),
  /** Only events of the `for` source caused the run. Those keep their order, so no child's has overtaken its owner's. */
  ownEventsOnly: z.literal(true).optional(),
  record: runRecordSchema.optional(),
  /** The runs left out just before this one. */
  folded: foldedSchema.optional(),
});
export type Decision = z.infer<typeof decisionSchema>;

/** Whether a writer answers this part. */
export function isRequest({ writes, fetch }: { readonly writes: readonly unknown[]; readonly fetch?: Fetch }): boolean {
  return writes.length > 0 || fetch !== undefined;
}

/** An event that queued nothing at once, and why. */
const noteSchema = z.object({
  source: z.string(),
  seq: seqSchema,
  /** `dropped`: `detail` names the filter. `delayed`: it gives the key and the delay. */
  verdict: z.enum(["dropped", "delayed"]),
  detail: z.string(),
  /** Other notes of this source and verdict that were left out, and the positions that their events lie within. */
  unnoted: z.object({ count: z.int(), firstSeq: seqSchema, lastSeq: seqSchema }).optional(),
});
export type Note = z.infer<typeof noteSchema>;

export const SEVERAL = "(several)";

export const homeOf = ({ home, cluster }: Pick<DecisionBatch, "home" | "cluster">): string => home ?? cluster;

/** One message in DECISIONS: what one worker decided for one controller at about the same time. */
export const decisionBatchSchema = z.object({
  v: formatSchema,
  controller: z.string(),
  revision: z.string(),
  /**
   * The controller's own, or `SEVERAL`. A writer from before fleets refuses that, where it would otherwise send every
   * write to the controller's own cluster.
   */
  cluster: z.string(),
  /** The controller's own, if `cluster` is not. */
  home: z.string().optional(),
  /** The source of the controller's `for` kind. */
  primary: z.string(),
  /** By namespace, if `for` has a list of them. */
  primaries: z.record(z.string(), z.string()).optional(),
  worker: z.string(),
  generation: z.string(),
  /** No result for these decisions is at or before this position in RESULTS. */
  resultsAfter: seqSchema,
  decisions: z.array(decisionSchema),
  notes: z.array(noteSchema),
});
export type DecisionBatch = z.infer<typeof decisionBatchSchema>;
