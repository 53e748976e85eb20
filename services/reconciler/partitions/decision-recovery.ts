import type { Delivery } from "../../../libs/bus/message.js";
import { SharedConsumer } from "../../../libs/bus/shared-consumer.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { pause } from "../../../libs/platform/abort.js";
import { decisionBatchSchema } from "../../../libs/protocol/decision.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import { partId, resultBatchSchema } from "../../../libs/protocol/result.js";
import type { Checkpoint } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import type { Scheduler } from "../runner.js";
import type { Partition, Pin } from "./partition.js";

interface Inherited extends Pin {
  readonly partition: Partition;
  readonly key: string;
  readonly run: string;
  readonly revision: string;
  readonly seq: number;
}

const POLL_MS = 100;

/**
 * What predecessors wrote after their last checkpoints. Their results are laid over the view, and a key whose decision
 * has no result yet does not run until it has, since a writer may be in the middle of it.
 */
export class DecisionRecovery {
  readonly #open = new Map<string, Inherited>();
  #resultsAfter = Infinity;

  constructor(
    private readonly membership: Membership,
    private readonly plan: Plan,
    private readonly scheduler: Scheduler,
    private readonly checkpoints: ReadonlyMap<
      number,
      { readonly partition: Partition; readonly checkpoint: Checkpoint }
    >,
  ) {}

  /** Call it after the leases are taken. It resolves once the open keys are blocked, and frees them in the background. */
  async settle(): Promise<void> {
    const { bus, generation } = this.membership;
    const all = [...this.checkpoints.values()].map(({ checkpoint }) => checkpoint);
    if (all.length === 0) return;
    this.#resultsAfter = Math.min(...all.map(({ resultsAfter }) => resultsAfter));
    const from = { afterSeq: Math.min(...all.map(({ decisionsAfter }) => decisionsAfter)) };
    for await (const messages of bus.decisions.scan({
      filter: subjects.decisions(this.plan.name, "*", "write"),
      from,
    })) {
      for (const message of messages) {
        const batch = await bus.decisions.decode(message, decisionBatchSchema);
        if (batch?.generation !== generation) continue;
        const { revision, resultsAfter } = batch;
        for (const decision of batch.decisions) {
          const { partition, checkpoint } = this.checkpoints.get(partitionOf(decision.key)) ?? {};
          if (!partition || !checkpoint || message.seq <= checkpoint.decisionsAfter) continue;
          const { key, run } = decision;
          const pin = { decisionsAfter: checkpoint.decisionsAfter, resultsAfter };
          this.#open.set(partId(decision), { ...pin, partition, key, run, revision, seq: message.seq });
          this.#resultsAfter = Math.min(this.#resultsAfter, resultsAfter);
        }
      }
    }
    for (const open of this.#open.values()) {
      open.partition.pins.add(open);
      open.partition.blocked.set(open.key, (open.partition.blocked.get(open.key) ?? 0) + 1);
    }
    await this.#readResults();
    for (const { partition, key, run } of this.#open.values())
      this.scheduler.enqueue(partition, key, { type: "conflict", run });
    this.membership.spawn(this.#waitForResults());
  }

  async #waitForResults(): Promise<void> {
    const { bus, live, signal } = this.membership;
    const { name } = this.plan;
    while (this.#open.size > 0) {
      await pause(POLL_MS, signal);
      const hopeless: string[] = [];
      const answerable = new Map<string, boolean>();
      for (const [id, { partition, revision, seq }] of this.#open) {
        // A writer for this worker's own revision is sure to come. One for a retired revision is not.
        const hasWriter =
          revision === this.plan.revision ||
          live.present("writer").some(({ controllers }) => controllers[name]?.revision === revision);
        const message = `${revision} ${seq}`;
        if (!answerable.has(message))
          answerable.set(
            message,
            hasWriter && (await new SharedConsumer(bus.decisions, name, revision).mayAnswer(seq)),
          );
        if (partition.state === "closed" || !answerable.get(message)) hopeless.push(id);
      }
      await this.#readResults();
      for (const id of hopeless) this.#free(id);
    }
  }

  async #readResults(): Promise<void> {
    const { results } = this.membership.bus;
    for await (const messages of results.scan({
      filter: subjects.controller(this.plan.name),
      from: { afterSeq: this.#resultsAfter },
    })) {
      for (const message of messages) await this.#fold(message);
    }
  }

  async #fold(message: Delivery): Promise<void> {
    const { bus, id } = this.membership;
    this.#resultsAfter = message.seq;
    for (const result of (await bus.results.decode(message, resultBatchSchema))?.results ?? []) {
      const { partition, checkpoint } = this.checkpoints.get(partitionOf(result.key)) ?? {};
      if (!partition || !checkpoint) continue;
      // Once the partition runs, this worker's own results reach it through the ledger.
      const own = partition.state !== "catching-up" && message.subject.endsWith(id) && !this.#open.has(partId(result));
      if (message.seq > checkpoint.resultsAfter && !own) partition.overlays.lay(result, message.seq);
      this.#free(partId(result));
    }
  }

  #free(id: string): void {
    const open = this.#open.get(id);
    if (!open) return;
    const { partition, key } = open;
    this.#open.delete(id);
    partition.pins.delete(open);
    const remaining = (partition.blocked.get(key) ?? 1) - 1;
    if (remaining > 0) return void partition.blocked.set(key, remaining);
    partition.blocked.delete(key);
    this.scheduler.resume(partition, [key]);
  }
}
