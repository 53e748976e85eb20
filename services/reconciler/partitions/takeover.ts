import type { Plan } from "../../../libs/core/controller/plan.js";
import { changeOf } from "../../../libs/core/view/source-cache.js";
import { isResumable, retentionSchema } from "../../../libs/protocol/retention.js";
import { type Checkpoint } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import type { Dispatcher } from "../dispatcher.js";
import type { SourceFeed } from "../source-feed.js";
import { missedChanges } from "./catch-up.js";
import type { Checkpoints } from "./checkpoints.js";
import { DecisionRecovery } from "./decision-recovery.js";
import type { Partition } from "./partition.js";

export interface TakeoverParts {
  readonly membership: Membership;
  readonly plan: Plan;
  readonly feeds: readonly SourceFeed[];
  readonly checkpoints: Checkpoints;
  readonly dispatcher: Dispatcher;
}

interface Checkpointed {
  readonly partition: Partition;
  readonly checkpoint: Checkpoint;
}

const PRESENTED_PER_TURN = 1000;

/** Dispatches the events between each partition's checkpoint and `untilSeq`, where its live triggers began. */
async function replayMissed(
  parts: TakeoverParts,
  source: string,
  untilSeq: number,
  checkpointed: ReadonlyMap<number, Checkpointed>,
  afresh: ReadonlySet<Partition>,
): Promise<void> {
  const { membership, plan, dispatcher } = parts;
  const positionOf = (number: number): number => checkpointed.get(number)?.checkpoint.positions[source] ?? Infinity;
  const afterSeq = Math.min(...[...checkpointed.keys()].map(positionOf));
  const ownKeysOnly = plan.inputs.every(
    (input) => input.source.id !== source || input.role === "for" || input.role === "reads",
  );
  const wanted = (partition: number, seq: number): boolean => !ownKeysOnly || seq > positionOf(partition);
  for await (const { event, seq, old } of missedChanges(membership.bus.events, source, afterSeq, untilSeq, wanted)) {
    const change = changeOf(event, old);
    if (!change) continue;
    dispatcher.dispatch({ type: "event", source, seq, event: change, backlog: event.listed === true }, (number) => {
      const partition = seq > positionOf(number) ? checkpointed.get(number)?.partition : undefined;
      // A partition that starts afresh gets every living object as a create, and so lacks only the deletions.
      return partition && (event.type === "delete" || !afresh.has(partition)) ? partition : undefined;
    });
  }
}

/** Presents every existing object as a create, to the partitions that have no checkpoint to go on from. */
async function presentAll(
  { dispatcher, membership }: TakeoverParts,
  { source, cache: { store } }: SourceFeed,
  afresh: ReadonlySet<Partition>,
): Promise<void> {
  const byNumber = new Map([...afresh].map((partition) => [partition.number, partition]));
  let count = 0;
  for (const key of [...store.keys()]) {
    const entry = store.get(key);
    if (!entry) continue;
    const event = { type: "create", object: entry.object } as const;
    dispatcher.dispatch({ type: "start", source: source.id, seq: entry.seq, event, backlog: true }, (number) =>
      byNumber.get(number),
    );
    if (++count % PRESENTED_PER_TURN === 0) await membership.clock.nextTurn();
  }
}

/** Brings newly leased partitions from their checkpoints to the present, and sets them running. */
export async function takeOver(parts: TakeoverParts, partitions: readonly Partition[]): Promise<void> {
  const { membership, plan, feeds, checkpoints, dispatcher } = parts;
  const [stored, { value: retention }] = await Promise.all([
    Promise.all(partitions.map((partition) => checkpoints.read(partition))),
    membership.bus.state.read(subjects.retention, retentionSchema),
    ...feeds.map((feed) => feed.hold(partitions.map(({ number }) => number))),
    ...partitions.map(({ timers }) => timers.load()),
  ]);

  const checkpointed = new Map<number, Checkpointed>();
  const afresh = new Set<Partition>();
  const triggering = feeds.filter(({ source }) => dispatcher.triggers(source.id));
  for (const [index, partition] of partitions.entries()) {
    const checkpoint = stored[index];
    const needs = { controller: plan.name, sources: triggering.map(({ source }) => source.id) };
    const intact = checkpoint !== undefined && isResumable(checkpoint, needs, retention);
    if (checkpoint?.revision !== plan.revision || !intact) afresh.add(partition);
    if (checkpoint) checkpointed.set(partition.number, { partition, checkpoint });
    if (checkpoint) partition.keys.restore(checkpoint, membership.clock.nowMs());
    partition.keys.enter("catching-up");
  }
  // Nothing is awaited between the change of phase above and this, so each event is either replayed or heard live.
  const heardFrom = triggering.map((feed) => [feed, feed.cache.store.position] as const);

  for (const [feed, position] of heardFrom) {
    await replayMissed(parts, feed.source.id, position, checkpointed, afresh);
    if (afresh.size > 0) await presentAll(parts, feed, afresh);
  }
  await new DecisionRecovery(membership, plan, checkpointed).start();
  // Without a checkpoint, a successor would not know where to look for this worker's decisions.
  await checkpoints.save(partitions.filter((partition) => afresh.has(partition)));
  for (const { keys } of partitions) keys.enter("active");
}
