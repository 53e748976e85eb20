import { BusError } from "../../libs/bus/errors.js";
import { SharedConsumer } from "../../libs/bus/shared-consumer.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import type { Decision, DecisionBatch, Note } from "../../libs/protocol/decision.js";
import { FORMAT } from "../../libs/protocol/format.js";
import { partId, resultBatchSchema, type Result } from "../../libs/protocol/result.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../libs/runtime/membership/backpressure.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import type { Partition, ReadFrom } from "./partitions/partition.js";
import { RunRecorder } from "./run-recorder.js";

const LARGEST_BATCH = 128;

interface Open extends ReadFrom {
  readonly partition: Partition;
  readonly resolve: (result: Result) => void;
  /** Of its message, once that is stored. */
  seq?: number;
  /** The last check found it acknowledged and without a result. A second such check takes it for lost. */
  overdue?: true;
}

/** Sends one controller's decisions and records to DECISIONS, and reads the writers' answers from RESULTS. */
export class DecisionChannel {
  /** Whatever is published from now on, and its results, will lie after these positions. */
  readonly known = { decisionsAfter: 0, resultsAfter: 0 };
  readonly recorder: RunRecorder;
  readonly #consumer: SharedConsumer;
  readonly #open = new Map<string, Open>();
  #writes: Decision[] = [];

  constructor(
    private readonly membership: Membership,
    private readonly plan: Plan,
    private readonly readiness: Readiness,
    onUncongested: () => void,
  ) {
    this.#consumer = new SharedConsumer(membership.bus.decisions, plan.name, plan.revision);
    const { clock, signal } = membership;
    const publish = (records: Decision[], notes: Note[]): Promise<unknown> =>
      new Promise((resolve) => this.#publish("record", records, notes, resolve));
    this.recorder = new RunRecorder({ clock, signal, publish, onUncongested });
  }

  async start(): Promise<void> {
    await Promise.all([this.#consumer.ensure(), this.refresh()]);
    this.membership.spawn(this.#followResults(this.known.resultsAfter));
  }

  /** Moves `known` past what others have published, so that this controller's checkpoints do not hold compaction back. */
  async refresh(): Promise<void> {
    const { decisions, results } = this.membership.bus;
    const [decided, answered] = await Promise.all([decisions.info(), results.info()]);
    this.known.decisionsAfter = Math.max(this.known.decisionsAfter, decided.lastSeq);
    this.known.resultsAfter = Math.max(this.known.resultsAfter, answered.lastSeq);
  }

  /** Resolves with a writer's answer, which is by then in the key's overlay. */
  decide(partition: Partition, decision: Decision): Promise<Result> {
    this.recorder.decided(decision);
    return new Promise((resolve) => {
      const open: Open = { ...this.known, partition, resolve };
      this.#open.set(partId(decision), open);
      partition.openDecisions.add(open);
      const count = this.#writes.push(decision);
      if (count === 1) this.membership.clock.soon(() => this.#sendWrites());
      else if (count >= LARGEST_BATCH) this.#sendWrites();
    });
  }

  /** Throws if a decision will never be answered, as when it was removed from the stream. Call it now and then. */
  async checkForLosses(): Promise<void> {
    const [oldest] = this.#open.values();
    if (oldest?.seq === undefined || (await this.#consumer.mayAnswer(oldest.seq))) return;
    if (oldest.overdue && this.#open.values().next().value === oldest)
      throw new BusError(`A decision of ${this.plan.name} got no result.`);
    oldest.overdue = true;
  }

  #sendWrites(): void {
    const decisions = this.#writes;
    if (decisions.length === 0) return;
    this.#writes = [];
    const opens = decisions.flatMap((decision) => this.#open.get(partId(decision)) ?? []);
    this.#publish("write", decisions, [], (seq) => opens.forEach((open) => (open.seq = seq)));
  }

  #publish(lane: "write" | "record", decisions: Decision[], notes: Note[], onStored: (seq: number) => void): void {
    const { membership, plan, readiness, known } = this;
    const { name: controller, revision, cluster } = plan;
    const { id: worker, generation, bus } = membership;
    const batch: DecisionBatch = {
      v: FORMAT,
      controller,
      revision,
      cluster,
      primary: plan.primary.source.id,
      worker,
      generation,
      resultsAfter: known.resultsAfter,
      decisions,
      notes,
    };
    const publishing = publishWithBackpressure(
      bus.decisions,
      readiness,
      subjects.decisions(controller, revision, lane),
      batch,
      { encrypt: plan.sensitive },
    ).then((seq) => {
      known.decisionsAfter = Math.max(known.decisionsAfter, seq);
      onStored(seq);
    });
    membership.spawn(publishing);
  }

  async #followResults(afterSeq: number): Promise<void> {
    const { bus, id } = this.membership;
    for await (const batch of bus.results.follow({
      filter: subjects.results(this.plan.name, id),
      from: { afterSeq },
    })) {
      for (const message of batch) {
        for (const result of (await bus.results.decode(message, resultBatchSchema))?.results ?? []) {
          const open = this.#open.get(partId(result));
          if (!open) continue;
          this.#open.delete(partId(result));
          open.partition.overlays.add(result, message.seq);
          open.partition.openDecisions.delete(open);
          open.resolve(result);
        }
        this.known.resultsAfter = Math.max(this.known.resultsAfter, message.seq);
      }
    }
  }
}
