import type { Plan } from "../../../libs/core/controller/plan.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { checkpointSchema, type Checkpoint } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import type { DecisionChannel } from "../decision-channel.js";
import { runsIn, type Partition } from "./partition.js";

interface Saved {
  readonly seq: number;
  /** Its positions as text. If they and the keys are unchanged, no new checkpoint is written. */
  readonly summary: string;
  readonly notBeforeMs: number;
}

/** A long backlog makes a checkpoint costly, so it is written less often: the cost per run stays constant. */
const DELAY_PER_KEY_MS = 8;

/** Reads and writes one controller's checkpoints. */
export class Checkpoints {
  readonly #saved = new WeakMap<Partition, Saved>();
  #saving: Promise<void> = Promise.resolve();

  constructor(
    private readonly membership: Membership,
    private readonly plan: Plan,
    private readonly decisions: DecisionChannel,
    private readonly positions: () => Record<string, number>,
  ) {}

  /** The predecessor's checkpoint, unless the bus has lost data since. */
  async read(partition: Partition): Promise<Checkpoint | undefined> {
    const { bus, generation } = this.membership;
    const { value, seq } = await bus.state.read(
      subjects.checkpoint(this.plan.name, partition.number),
      checkpointSchema,
    );
    this.#saved.set(partition, { seq, summary: "", notBeforeMs: 0 });
    return value?.generation === generation ? value : undefined;
  }

  isDue(partition: Partition): boolean {
    const { notBeforeMs = 0 } = this.#saved.get(partition) ?? {};
    return partition.keys.unfinishedCount === 0 || this.membership.clock.monotonicMs() >= notBeforeMs;
  }

  /** Saves those that have changed. With `closing`, the partitions take nothing in after their state is noted. */
  save(partitions: readonly Partition[], closing = false): Promise<void> {
    return (this.#saving = this.#saving.then(() =>
      this.#save(
        partitions.filter(({ keys }) => keys.phase !== "closed"),
        closing,
      ),
    ));
  }

  async #save(partitions: readonly Partition[], closing: boolean): Promise<void> {
    const positions = this.positions();
    const changed = partitions.flatMap((partition) => {
      const checkpoint = this.#capture(partition, positions);
      if (closing) partition.keys.enter("closed");
      return checkpoint ? [{ partition, checkpoint }] : [];
    });
    // A checkpoint says that these runs are over, so their timers and records must be stored first.
    await Promise.all(partitions.map(({ timers }) => timers.saved()));
    await this.decisions.recorder.recorded();
    await Promise.all(changed.map(({ partition, checkpoint }) => this.#write(partition, checkpoint)));
  }

  #capture(partition: Partition, positions: Record<string, number>): Checkpoint | undefined {
    const oldestReads: Record<string, number> = {};
    for (const run of runsIn(partition)) {
      for (const [source, position] of Object.entries(run.positions))
        oldestReads[source] = Math.min(oldestReads[source] ?? position, position);
    }
    let { decisionsAfter, resultsAfter } = this.decisions.known;
    resultsAfter = Math.min(resultsAfter, partition.overlays.resultsAfter);
    for (const open of partition.openDecisions) {
      decisionsAfter = Math.min(decisionsAfter, open.decisionsAfter);
      resultsAfter = Math.min(resultsAfter, open.resultsAfter);
    }
    const head = { positions, oldestReads, decisionsAfter, resultsAfter };
    const summary = JSON.stringify(head);
    const saved = this.#saved.get(partition);
    if (!partition.keys.dirty && saved?.summary === summary) return undefined;
    const unfinished = partition.keys.checkpoint();
    this.#saved.set(partition, {
      seq: saved?.seq ?? 0,
      summary,
      notBeforeMs: this.membership.clock.monotonicMs() + unfinished.length * DELAY_PER_KEY_MS,
    });

    return { v: FORMAT, generation: this.membership.generation, revision: this.plan.revision, ...head, unfinished };
  }

  /** A lost compare-and-set means that another worker thinks it owns the partition, and ends this membership. */
  async #write(partition: Partition, checkpoint: Checkpoint): Promise<void> {
    const subject = subjects.checkpoint(this.plan.name, partition.number);
    const saved = this.#saved.get(partition);
    const seq = await this.membership.bus.state.publish(subject, checkpoint, { expect: saved?.seq ?? 0 });
    if (saved) this.#saved.set(partition, { ...saved, seq });
  }
}
