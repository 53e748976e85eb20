import type { Plan } from "../../../libs/core/controller/plan.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { retentionSchema } from "../../../libs/protocol/retention.js";
import { checkpointSchema, type Checkpoint } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { ControllerScope } from "../controller-scope.js";
import type { DecisionChannel } from "../decision-channel.js";
import type { ControllerView } from "../feeds/controller-view.js";
import type { MemoStore } from "../memo-store.js";
import { runsIn, type Partition, type ReadFrom } from "./partition.js";
import { fromStored, toStored } from "./stored-cursors.js";

interface Saved {
  readonly seq: number;
  /** Its positions as text. If they and the keys are unchanged, no new checkpoint is written. */
  readonly summary: string;
  readonly notBeforeMs: number;
}

/** Naming many keys makes a checkpoint costly, so it is written less often: the cost per run stays constant. */
const DELAY_PER_KEY_MS = 8;

type OnClosing = (partition: Partition, from: ReadFrom) => void;

type Head = Pick<Checkpoint, "positions" | "oldestReads"> & ReadFrom;

function summaryOf({ positions, oldestReads, decisionsAfter, resultsAfter }: Head): string {
  return JSON.stringify([positions, oldestReads, decisionsAfter, resultsAfter]);
}

function oldestReads(partition: Partition): Record<string, number> {
  const oldest: Record<string, number> = {};
  for (const { positions } of [...runsIn(partition), ...[...partition.adopted.values()].map(({ entry }) => entry)])
    for (const [source, position] of Object.entries(positions))
      oldest[source] = Math.min(oldest[source] ?? position, position);
  return oldest;
}

/** Reads and writes one controller's checkpoints. */
export class Checkpoints {
  readonly #saved = new WeakMap<Partition, Saved>();
  #saving: Promise<void> = Promise.resolve();

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly decisions: DecisionChannel,
    private readonly view: Pick<ControllerView, "positions">,
    private readonly memos: MemoStore,
  ) {}

  /** The predecessor's checkpoint, unless the bus has lost data since. */
  async read(partition: Partition): Promise<Checkpoint | undefined> {
    const { bus, generation } = this.scope.membership;
    const { value, seq } = await bus.state.read(
      subjects.checkpoint(this.plan.name, partition.number),
      checkpointSchema,
    );
    const usable = value?.generation === generation ? fromStored(value) : undefined;
    const holds = usable?.revision === this.plan.revision && usable.unfinished.length === 0 && !usable.cursors;
    this.#saved.set(partition, { seq, summary: holds ? summaryOf(usable) : "", notBeforeMs: 0 });
    return usable;
  }

  isDue(partition: Partition): boolean {
    const { notBeforeMs = 0 } = this.#saved.get(partition) ?? {};
    return partition.keys.unfinishedCount === 0 || this.scope.clock.monotonicMs() >= notBeforeMs;
  }

  /** Saves those that have changed. */
  save(partitions: readonly Partition[]): Promise<void> {
    return this.#inTurn(partitions);
  }

  /** Saves their last checkpoints. They take nothing in after `onClosing`, which is told where each one begins. */
  close(partitions: readonly Partition[], onClosing: OnClosing): Promise<void> {
    return this.#inTurn(partitions, onClosing);
  }

  #inTurn(partitions: readonly Partition[], onClosing?: OnClosing): Promise<void> {
    const open = (): Partition[] => partitions.filter(({ keys }) => keys.phase !== "closed");
    return (this.#saving = this.#saving.then(() => this.#save(open(), onClosing)));
  }

  async #save(partitions: readonly Partition[], onClosing?: OnClosing): Promise<void> {
    const hasEvents = ({ keys }: Partition): boolean => keys.backlog.cursors().some(({ type }) => type === "event");
    if (partitions.some(hasEvents)) await this.#nameOvertaken(partitions);
    const positions = this.view.positions();
    const changed = partitions.flatMap((partition) => {
      const from = this.#readFrom(partition);
      onClosing?.(partition, from);
      const checkpoint = this.#capture(
        partition,
        { positions, oldestReads: oldestReads(partition), ...from },
        !!onClosing,
      );
      if (onClosing) partition.keys.enter("closed");
      return checkpoint ? [{ partition, checkpoint }] : [];
    });
    // A checkpoint says that these runs are over, so their timers, records and memos must be stored first.
    await Promise.all([...partitions.map(({ timers }) => timers.saved()), this.memos.saved()]);
    await this.decisions.recorder.recorded();
    // Timers are no longer stored once the scope has ended.
    this.scope.signal.throwIfAborted();
    await Promise.all(changed.map(({ partition, checkpoint }) => this.#write(partition, checkpoint)));
  }

  /** A cursor is of no use once compaction has removed events behind it. */
  async #nameOvertaken(partitions: readonly Partition[]): Promise<void> {
    const { value: retention } = await this.scope.bus.state.read(subjects.retention, retentionSchema);
    for (const { keys } of partitions)
      for (const { type, source, from } of keys.backlog.cursors())
        if (type === "event" && from <= (retention?.floor?.events[source] ?? 0))
          for (const key of keys.backlog.keysIn(type, source) ?? []) keys.name(key);
  }

  #readFrom(partition: Partition): ReadFrom {
    let { decisionsAfter, resultsAfter } = this.decisions.known;
    resultsAfter = Math.min(resultsAfter, partition.overlays.resultsAfter);
    for (const open of partition.openDecisions) {
      decisionsAfter = Math.min(decisionsAfter, open.decisionsAfter);
      resultsAfter = Math.min(resultsAfter, open.resultsAfter);
    }
    return { decisionsAfter, resultsAfter };
  }

  #capture(partition: Partition, head: Head, last: boolean): Checkpoint | undefined {
    const summary = summaryOf(head);
    const saved = this.#saved.get(partition);
    const unchanged = !partition.keys.dirty && !(last && partition.keys.unfinishedCount > 0);
    if (unchanged && saved?.summary === summary) return undefined;
    const [unfinished, cursors] = [partition.keys.checkpoint(), partition.keys.backlog.cursors()];
    const needs = partition.needs.checkpoint();
    // To group the needs is to look at every key.
    const cost = needs ? partition.keys.unfinishedCount : unfinished.length;
    this.#saved.set(partition, {
      seq: saved?.seq ?? 0,
      summary,
      notBeforeMs: this.scope.clock.monotonicMs() + cost * DELAY_PER_KEY_MS,
    });

    return toStored({
      v: FORMAT,
      generation: this.scope.membership.generation,
      revision: this.plan.revision,
      ...head,
      ...(this.plan.optional.length > 0 && { turns: partition.turns }),
      needs,
      unfinished,
      ...(cursors.length > 0 && { cursors }),
    });
  }

  /** A lost compare-and-set means that another worker thinks it owns the partition, and ends the scope. */
  async #write(partition: Partition, checkpoint: Checkpoint): Promise<void> {
    const subject = subjects.checkpoint(this.plan.name, partition.number);
    const saved = this.#saved.get(partition);
    const seq = await this.scope.bus.state.publish(subject, checkpoint, { expect: saved?.seq ?? 0 });
    if (saved) this.#saved.set(partition, { ...saved, seq });
  }
}
