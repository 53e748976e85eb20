import { isOnlyPrimary, isPrimary, type Plan } from "../../../libs/core/controller/plan.js";
import { changeOf } from "../../../libs/core/view/source-cache.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import { isResumable, retentionSchema } from "../../../libs/protocol/retention.js";
import { memberSchema, type Checkpoint, type Member } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Logger } from "../../../libs/runtime/host/logger.js";
import type { ControllerScope } from "../controller-scope.js";
import type { Dispatcher } from "../dispatcher.js";
import { inquest } from "../faults/inquest.js";
import type { Trials } from "../faults/trials.js";
import type { ControllerView } from "../feeds/controller-view.js";
import { TimeSlice } from "../time-slice.js";
import type { Claim } from "./balancer.js";
import { missedChanges } from "./catch-up.js";
import type { Checkpoints } from "./checkpoints.js";
import { DecisionRecovery } from "./decision-recovery.js";
import type { Handover } from "./handover.js";
import { loadTimers } from "./load-timers.js";
import { runAfterTurns } from "./optional-kinds.js";
import type { Partition } from "./partition.js";
import { Probation } from "./probation.js";

export interface TakeoverParts {
  readonly scope: ControllerScope;
  readonly plan: Plan;
  readonly view: ControllerView;
  readonly checkpoints: Checkpoints;
  readonly dispatcher: Dispatcher;
  readonly handover: Handover;
  readonly trials: Trials;
  readonly log: Logger;
}

type Taken = Claim & { readonly partition: Partition };

interface Checkpointed {
  readonly partition: Partition;
  readonly from: Checkpoint;
}

/**
 * Dispatches the events between each partition's checkpoint and `untilSeq`, where its live triggers began. Returns
 * whether all of them could be read.
 */
async function replayMissed(
  { scope, plan, dispatcher }: TakeoverParts,
  source: string,
  untilSeq: number,
  checkpointed: ReadonlyMap<number, Checkpointed>,
  afresh: ReadonlySet<Partition>,
): Promise<boolean> {
  const positionOf = (number: number): number => checkpointed.get(number)?.from.positions[source] ?? Infinity;
  const afterSeq = Math.min(...[...checkpointed.keys()].map(positionOf));
  const ownKeysOnly =
    isPrimary(plan, source) &&
    plan.inputs.every((input) => input.source.id !== source || input.role === "for" || input.role === "reads");
  const wanted = (partition: number, seq: number): boolean => !ownKeysOnly || seq > positionOf(partition);
  const slice = new TimeSlice(scope.clock);
  let whole = true;
  for await (const missed of missedChanges(scope.bus.events, source, afterSeq, untilSeq, wanted)) {
    whole &&= missed !== "sealed";
    const change = missed !== "sealed" && changeOf(missed.event, missed.old);
    if (!change) continue;
    const { event, seq } = missed;
    dispatcher.dispatch({ type: "event", source, seq, event: change, backlog: event.listed === true }, (number) => {
      const partition = seq > positionOf(number) ? checkpointed.get(number)?.partition : undefined;
      // A partition that starts afresh gets every living object as a create, and so lacks only the deletions.
      return partition && (event.type === "delete" || !afresh.has(partition)) ? partition : undefined;
    });
    if (slice.isOver) await slice.renew();
  }
  return whole;
}

/** Presents every existing object as a create, to the partitions that have no checkpoint to go on from. */
async function presentAll(
  { dispatcher, scope, view, plan }: TakeoverParts,
  source: string,
  afresh: Iterable<Partition>,
): Promise<void> {
  const byNumber = new Map([...afresh].map((partition) => [partition.number, partition]));
  const store = byNumber.size > 0 ? view.caches.get(source)?.store : undefined;
  const ownKeysOnly = isOnlyPrimary(plan, source);
  const slice = new TimeSlice(scope.clock);
  for (const key of [...(store?.keys() ?? [])]) {
    const entry = ownKeysOnly && !byNumber.has(partitionOf(key)) ? undefined : store?.get(key);
    if (!entry) continue;
    const event = { type: "create", object: entry.object } as const;
    dispatcher.dispatch({ type: "start", source, seq: entry.seq, event, backlog: true }, (one) => byNumber.get(one));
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
    const { from } = checkpointed.get(number) ?? {};
    const owed = new Set(from?.revision === plan.revision ? [] : from?.unfinished.map(({ key }) => key));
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
    const intact = checkpoint !== undefined && isResumable(checkpoint, { controller: plan.name, sources }, retention);
    if (checkpoint?.revision !== plan.revision || !intact) afresh.add(partition);
    if (checkpoint) checkpointed.set(partition.number, { partition, from: checkpoint });
    if (checkpoint) partition.keys.restore(checkpoint, scope.clock.nowMs());
    partition.turns = afresh.has(partition) ? view.turns() : (checkpoint?.turns ?? {});
    partition.keys.enter("catching-up");
  }
  if (plan.rosters.length > 0) restoreNeeds(parts, checkpointed);
  runAfterTurns(parts, partitions);
  // Nothing is awaited between the change of phase above and this, so each event is either replayed or heard live.
  const heardFrom = view.positions();

  const catchUp = async (source: string): Promise<void> => {
    const whole = await replayMissed(parts, source, heardFrom[source] ?? 0, checkpointed, afresh);
    await presentAll(parts, source, whole ? afresh : partitions);
  };
  const concerned = (key: string): Checkpointed | undefined => {
    const one = checkpointed.get(partitionOf(key));
    return one?.partition.adopted.has(key) ? undefined : one;
  };
  // Each is several round trips, and no key runs before all have ended.
  const recovery = new DecisionRecovery(scope, plan, [...checkpointed.values()], concerned);
  await Promise.all([...sources.map(catchUp), recovery.start()]);
  await Promise.all(taken.map((one) => settleDeath(parts, one, holders.get(one.previous.holder ?? ""))));
  if (onTrial) beginProbation(parts, taken, checkpointed);
  else for (const { keys } of partitions) keys.pardon(plan.revision, scope.clock.nowMs());
  // Without a checkpoint, a successor would not know where to look for this worker's decisions.
  await checkpoints.save([...afresh]);
  for (const { keys } of partitions) keys.enter("active");
}
