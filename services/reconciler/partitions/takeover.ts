import { setImmediate as nextTurn } from "node:timers/promises";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { retentionSchema, type Checkpoint } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import type { Dispatcher } from "../dispatcher.js";
import type { Scheduler } from "../runner.js";
import type { Fold } from "../source-feed.js";
import { missedChanges } from "./catch-up.js";
import type { Checkpoints } from "./checkpoints.js";
import { DecisionRecovery } from "./decision-recovery.js";
import type { Partition } from "./partition.js";

export interface TakeoverParts {
  readonly membership: Membership;
  readonly plan: Plan;
  readonly folds: ReadonlyMap<string, Fold>;
  readonly checkpoints: Checkpoints;
  readonly dispatcher: Dispatcher;
  readonly scheduler: Scheduler;
}

interface Inherited {
  readonly partition: Partition;
  readonly checkpoint: Checkpoint;
}

const PRESENTED_PER_TURN = 1000;

/** Dispatches the events between each partition's checkpoint and `untilSeq`, where its live triggers began. */
async function replayMissed(
  parts: TakeoverParts,
  source: string,
  untilSeq: number,
  inherited: ReadonlyMap<number, Inherited>,
  afresh: ReadonlySet<Partition>,
): Promise<void> {
  const { membership, plan, dispatcher } = parts;
  const positionOf = (number: number): number => inherited.get(number)?.checkpoint.positions[source] ?? Infinity;
  const afterSeq = Math.min(...[...inherited.keys()].map(positionOf));
  const ownKeysOnly = plan.inputs.every(
    (input) => input.source.id !== source || input.role === "for" || input.role === "reads",
  );
  const wanted = (partition: number, seq: number): boolean => !ownKeysOnly || seq > positionOf(partition);
  for await (const { event, seq, old } of missedChanges(membership.bus.events, source, afterSeq, untilSeq, wanted)) {
    dispatcher.change(source, event, seq, old, (number) => {
      const partition = seq > positionOf(number) ? inherited.get(number)?.partition : undefined;
      // A partition that starts afresh gets every living object as a create, and so lacks only the deletions.
      return partition && (event.type === "delete" || !afresh.has(partition)) ? partition : undefined;
    });
  }
}

async function presentAll(
  { dispatcher }: TakeoverParts,
  { source, store }: Fold,
  afresh: ReadonlySet<Partition>,
): Promise<void> {
  const byNumber = new Map([...afresh].map((partition) => [partition.number, partition]));
  let count = 0;
  for (const key of [...store.keys()]) {
    const entry = store.get(key);
    if (entry) dispatcher.present(source.id, entry.object, entry.seq, (number) => byNumber.get(number));
    if (++count % PRESENTED_PER_TURN === 0) await nextTurn();
  }
}

/** Brings newly leased partitions from their checkpoints to the present, and sets them running. */
export async function takeOver(parts: TakeoverParts, partitions: readonly Partition[]): Promise<void> {
  const { membership, plan, folds, checkpoints, dispatcher, scheduler } = parts;
  const [stored, { value: retention }] = await Promise.all([
    Promise.all(partitions.map((partition) => checkpoints.read(partition))),
    membership.bus.state.read(subjects.retention, retentionSchema),
    ...[...folds.values()].map((fold) => fold.hold(partitions.map(({ number }) => number))),
    ...partitions.map(({ timers }) => timers.load()),
  ]);

  const inherited = new Map<number, Inherited>();
  const afresh = new Set<Partition>();
  const triggering = [...folds.values()].filter(({ source }) => dispatcher.triggers(source.id));
  for (const [index, partition] of partitions.entries()) {
    const checkpoint = stored[index];
    const intact = triggering.every(
      ({ source: { id } }) => (checkpoint?.positions[id] ?? -1) >= (retention?.floor?.events[id] ?? 0),
    );
    if (checkpoint?.revision !== plan.revision || !intact) afresh.add(partition);
    if (checkpoint) inherited.set(partition.number, { partition, checkpoint });
    for (const { key, cause, backlog } of checkpoint?.unfinished ?? [])
      scheduler.enqueue(partition, key, cause, backlog);
    partition.state = "catching-up";
  }
  // Nothing is awaited between the change of state above and this, so each event is either replayed or heard live.
  const heardFrom = triggering.map((fold) => [fold, fold.store.position] as const);

  for (const [fold, position] of heardFrom) {
    await replayMissed(parts, fold.source.id, position, inherited, afresh);
    if (afresh.size > 0) await presentAll(parts, fold, afresh);
  }
  await new DecisionRecovery(membership, plan, scheduler, inherited).settle();
  // Without a checkpoint, a successor would not know where to look for this worker's decisions.
  await checkpoints.save(partitions.filter((partition) => afresh.has(partition)));
  for (const partition of partitions) {
    partition.state = "active";
    scheduler.resume(partition);
  }
}
