import { isOnlyPrimary, isPrimary, type Plan } from "../../../libs/core/controller/plan.js";
import { cursorIn, isWithin } from "../../../libs/core/keys/backlog.js";
import { changeOf } from "../../../libs/core/view/source-cache.js";
import { keyOf, partitionOf } from "../../../libs/protocol/key.js";
import { isResumable, retentionSchema } from "../../../libs/protocol/retention.js";
import { memberSchema, type Checkpoint, type Cursor, type Member } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Logger } from "../../../libs/runtime/host/logger.js";
import type { ControllerScope } from "../controller-scope.js";
import type { Change } from "../dispatcher.js";
import { inquest } from "../faults/inquest.js";
import type { Trials } from "../faults/trials.js";
import type { ControllerView } from "../feeds/controller-view.js";
import { TimeSlice } from "../time-slice.js";
import type { BacklogDispatcher } from "./backlog-dispatcher.js";
import type { Claim } from "./balancer.js";
import { missedChanges } from "./catch-up.js";
import type { Checkpoints } from "./checkpoints.js";
import { DecisionRecovery } from "./decision-recovery.js";
import type { Handover } from "./handover.js";
import { loadTimers } from "./load-timers.js";
import { runAfterTurns } from "./optional-kinds.js";
import type { Partition } from "./partition.js";
import { Probation } from "./probation.js";
import { toStored } from "./stored-cursors.js";

export interface TakeoverParts {
  readonly scope: ControllerScope;
  readonly plan: Plan;
  readonly view: ControllerView;
  readonly checkpoints: Checkpoints;
  readonly dispatcher: BacklogDispatcher;
  readonly handover: Handover;
  readonly trials: Trials;
  readonly log: Logger;
}

type Taken = Claim & { readonly partition: Partition };

interface Checkpointed {
  readonly partition: Partition;
  readonly from: Checkpoint;
  /** During a gradual rollout: the keys that another revision left unfinished. */
  readonly owed?: Set<string>;
}

/** The partitions of one takeover. Those that start afresh may have a checkpoint too. */
interface Starts {
  readonly checkpointed: ReadonlyMap<number, Checkpointed>;
  readonly afresh: ReadonlySet<Partition>;
}

/** Queues the keys of a change that lies behind a checkpoint's cursor. */
function resume(
  { dispatcher }: TakeoverParts,
  { checkpointed, afresh }: Starts,
  change: Change,
  mark: Cursor["from"],
): void {
  const behind = (number: number): Checkpointed | undefined => {
    const one = checkpointed.get(number);
    return isWithin(cursorIn(one?.from.cursors, change.type, change.source), mark) ? one : undefined;
  };
  if (![...checkpointed.keys()].some(behind)) return;
  if ([...checkpointed.values()].some(({ owed }) => owed))
    for (const key of dispatcher.keysOf(change)) behind(partitionOf(key))?.owed?.add(key);
  dispatcher.redispatch(change, (number) => lacking(behind(number)?.partition, change, afresh));
}

/** A partition that starts afresh gets every living object as a create, and so lacks only the deletions. */
function lacking(partition: Partition | undefined, { event }: Change, afresh: Starts["afresh"]): Partition | undefined {
  return partition && (event.type === "delete" || !afresh.has(partition)) ? partition : undefined;
}

/**
 * Dispatches the events between each partition's checkpoint and `untilSeq`, where its live triggers began, and those
 * behind its cursor. Returns whether all of them could be read.
 */
async function replayMissed(parts: TakeoverParts, starts: Starts, source: string, untilSeq: number): Promise<boolean> {
  const { scope, plan, dispatcher } = parts;
  const { checkpointed, afresh } = starts;
  const positionOf = (number: number): number => checkpointed.get(number)?.from.positions[source] ?? Infinity;
  const earliest = new Map([...checkpointed].map(([number, { from }]) => [number, toStored(from).positions[source]]));
  const afterSeq = Math.min(...[...earliest.values()].map((seq) => seq ?? Infinity));
  const ownKeysOnly =
    isPrimary(plan, source) &&
    plan.inputs.every((input) => input.source.id !== source || input.role === "for" || input.role === "reads");
  const wanted = (partition: number, seq: number): boolean =>
    !ownKeysOnly ||
    seq > positionOf(partition) ||
    isWithin(cursorIn(checkpointed.get(partition)?.from.cursors, "event", source), seq);
  const slice = new TimeSlice(scope.clock);
  let whole = true;
  for await (const missed of missedChanges(scope.bus.events, source, afterSeq, untilSeq, wanted)) {
    whole &&= missed !== "sealed";
    const event = missed !== "sealed" && changeOf(missed.event, missed.old);
    if (!event) continue;
    const { seq } = missed;
    const change: Change = { type: "event", source, seq, event, backlog: missed.event.listed === true };
    if (change.backlog) resume(parts, starts, change, seq);
    dispatcher.dispatch(change, (number) =>
      seq > positionOf(number) ? lacking(checkpointed.get(number)?.partition, change, afresh) : undefined,
    );
    if (slice.isOver) await slice.renew();
  }
  return whole;
}

/**
 * Presents existing objects as creates: all of them to the partitions that have no checkpoint to go on from, and to the
 * others those behind their cursors. They go by their keys, so that a cursor moves as the keys run.
 */
async function present(parts: TakeoverParts, { checkpointed, afresh }: Starts, source: string): Promise<void> {
  const { dispatcher, scope, view, plan } = parts;
  const byNumber = new Map([...afresh].map((partition) => [partition.number, partition]));
  const resuming = new Map([...checkpointed].filter(([, { from }]) => cursorIn(from.cursors, "start", source)));
  const store = byNumber.size + resuming.size > 0 ? view.caches.get(source)?.store : undefined;
  const ownKeysOnly = isOnlyPrimary(plan, source);
  const isWanted = (number: number): boolean => byNumber.has(number) || resuming.has(number);
  const slice = new TimeSlice(scope.clock);
  for (const key of [...(store?.keys() ?? [])].filter((key) => !ownKeysOnly || isWanted(partitionOf(key))).sort()) {
    const entry = store?.get(key);
    if (!entry) continue;
    const { object, seq } = entry;
    const change: Change = { type: "start", source, seq, event: { type: "create", object }, backlog: true };
    if (resuming.size > 0) resume(parts, { checkpointed: resuming, afresh }, change, keyOf(object.metadata));
    if (byNumber.size > 0) dispatcher.dispatch(change, (one) => byNumber.get(one));
    if (slice.isOver) await slice.renew();
    scope.signal.throwIfAborted();
  }
}

async function lastRecords(
  { bus, membership }: ControllerScope,
  taken: readonly Taken[],
): Promise<Map<string, Member | undefined>> {
  const records = [...new Set(taken.flatMap(({ previous }) => previous.holder ?? []))].map(async (id) => {
    const { value } = membership.live.members.get(id) ?? (await bus.state.read(subjects.member(id), memberSchema));
    return [id, value] as const;
  });
  return new Map(await Promise.all(records));
}

/** Quarantines the key that ended the partition's last holder, or puts those that may have on trial. */
async function settleDeath(
  { plan, scope, trials, log }: TakeoverParts,
  { partition, previous }: Taken,
  holder: Member | undefined,
): Promise<void> {
  const { name: controller, revision } = plan;
  const { culprits, unexplained, suspects } = inquest(holder, controller, partition.number);
  for (const [key, error] of previous.revision === revision ? culprits : []) {
    partition.keys.quarantine(key, { error, revision }, scope.clock.nowMs());
    log.error({ controller, key }, `Quarantined: ${error}`);
  }
  if (unexplained) {
    trials.expect();
    for (const key of partition.keys.unfinishedKeys()) partition.suspects.set(key, suspects.has(key));
  }
  // The first key to run may end this thread too, and the two would then take turns for ever.
  if (culprits.size > 0) await partition.timers.saved();
}

function restoreNeeds({ view }: TakeoverParts, checkpointed: ReadonlyMap<number, Checkpointed>): void {
  const known = new Map<number, string[]>();
  for (const [number, { partition }] of checkpointed)
    known.set(
      number,
      partition.keys.timers().map(({ key }) => key),
    );
  for (const key of view.keys()) known.get(partitionOf(key))?.push(key);
  for (const [number, { partition, from }] of checkpointed)
    partition.needs.restore(known.get(number) ?? [], from.needs);
}

function beginProbation(
  { plan, view, scope }: TakeoverParts,
  taken: readonly Taken[],
  checkpointed: ReadonlyMap<number, Checkpointed>,
): void {
  const served = new Map(taken.map(({ number }) => [number, new Set<string>()]));
  for (const key of view.keys()) served.get(partitionOf(key))?.add(key);
  for (const { number, partition } of taken) {
    const own = served.get(number) ?? new Set();
    const { owed = new Set<string>() } = checkpointed.get(number) ?? {};
    const { clock } = scope;
    partition.probation = new Probation(plan.revision, partition.keys, own, owed, clock.monotonicMs(), () =>
      clock.nowMs(),
    );
  }
}

/** Brings newly leased partitions from their checkpoints to the present, and sets them running. */
export async function takeOver(parts: TakeoverParts, taken: readonly Taken[], onTrial: boolean): Promise<void> {
  const { scope, plan, view, checkpoints, dispatcher, handover } = parts;
  const partitions = taken.map(({ partition }) => partition);
  for (const partition of partitions) handover.adopt(partition);
  const [stored, { value: retention }, holders] = await Promise.all([
    Promise.all(partitions.map((partition) => checkpoints.read(partition))),
    scope.bus.state.read(subjects.retention, retentionSchema),
    lastRecords(scope, taken),
    view.hold(partitions.map(({ number }) => number)),
    loadTimers(scope.bus.timers, plan.name, new Map(partitions.map(({ number, timers }) => [number, timers]))),
  ]);
  // The predecessor has let go of the responses that its own view had caught up with.
  await view.reach(Math.max(0, ...stored.flatMap((checkpoint) => Object.values(checkpoint?.positions ?? {}))));

  const checkpointed = new Map<number, Checkpointed>();
  const afresh = new Set<Partition>();
  const sources = plan.sources.map(({ id }) => id).filter((id) => dispatcher.triggers(id));
  for (const [index, partition] of partitions.entries()) {
    const checkpoint = stored[index];
    const intact =
      checkpoint !== undefined && isResumable(toStored(checkpoint), { controller: plan.name, sources }, retention);
    if (checkpoint?.revision !== plan.revision || !intact) afresh.add(partition);
    const isJudged = onTrial && checkpoint?.revision !== plan.revision;
    const owed = isJudged ? new Set(checkpoint?.unfinished.map(({ key }) => key)) : undefined;
    if (checkpoint) checkpointed.set(partition.number, { partition, from: checkpoint, owed });
    partition.inherited = afresh.has(partition) ? undefined : checkpoint?.cursors;
    if (checkpoint) partition.keys.restore(checkpoint, scope.clock.nowMs());
    partition.turns = afresh.has(partition) ? view.turns() : (checkpoint?.turns ?? {});
    partition.keys.enter("catching-up");
  }
  if (plan.rosters.length > 0) restoreNeeds(parts, checkpointed);
  runAfterTurns(parts, partitions);
  // Nothing is awaited between the change of phase above and this, so each event is either replayed or heard live.
  const heardFrom = view.positions();

  const catchUp = async (): Promise<void> => {
    const replays = sources.map((source) =>
      replayMissed(parts, { checkpointed, afresh }, source, heardFrom[source] ?? 0),
    );
    const whole = await Promise.all(replays);
    // The `for` kind comes first, so a key that has an object is behind that cursor alone.
    for (const [index, source] of sources.entries())
      await present(parts, { checkpointed, afresh: whole[index] ? afresh : new Set(partitions) }, source);
    for (const partition of partitions) partition.inherited = undefined;
    // A deletion behind a cursor makes its key forget its needs, although the object may be back since.
    if (plan.rosters.length > 0 && stored.some((one) => one?.cursors)) restoreNeeds(parts, checkpointed);
  };
  const concerned = (key: string): Checkpointed | undefined => {
    const one = checkpointed.get(partitionOf(key));
    return one?.partition.adopted.has(key) ? undefined : one;
  };
  // Each is several round trips, and no key runs before all have ended.
  const recovery = new DecisionRecovery(scope, plan, [...checkpointed.values()], concerned);
  await Promise.all([catchUp(), recovery.start()]);
  await Promise.all(taken.map((one) => settleDeath(parts, one, holders.get(one.previous.holder ?? ""))));
  if (onTrial) beginProbation(parts, taken, checkpointed);
  else for (const { keys } of partitions) keys.pardon(plan.revision, scope.clock.nowMs());
  // Without a checkpoint, a successor would not know where to look for this worker's decisions.
  await checkpoints.save([...afresh]);
  for (const { keys } of partitions) keys.enter("active");
}
