import type { Delivery } from "../../../libs/bus/message.js";
import { SharedConsumer } from "../../../libs/bus/shared-consumer.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { decisionBatchSchema } from "../../../libs/protocol/decision.js";
import { partId, resultBatchSchema } from "../../../libs/protocol/result.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { canWrite } from "../../../libs/runtime/membership/writers.js";
import type { ControllerScope } from "../controller-scope.js";
import { mayBeAnswered } from "../decision-channel.js";
import { decodeOrSetAside } from "../feeds/sealed.js";
import type { Partition, ReadFrom } from "./partition.js";

interface Recovered {
  readonly partition: Partition;
  readonly from: ReadFrom;
}

interface InFlight extends ReadFrom {
  readonly partition: Partition;
  readonly key: string;
  readonly run: string;
  readonly revision: string;
  readonly seq: number;
}

const POLL_MS = 100;

/**
 * Recovers the decisions that earlier owners made after their last checkpoints. Their results go into the overlays. A key
 * whose decision has no result yet does not run until it has, since a writer may be in the middle of it.
 */
export class DecisionRecovery {
  readonly #open = new Map<string, InFlight>();
  #resultsAfter = Infinity;
  #started = false;

  constructor(
    private readonly scope: ControllerScope,
    private readonly plan: Plan,
    private readonly all: readonly Recovered[],
    /** Which of them a key belongs to, if any. */
    private readonly concerned: (key: string) => Recovered | undefined,
  ) {}

  /** Call it after the leases are taken. It resolves once the open keys are blocked, and frees them in the background. */
  async start(): Promise<void> {
    const { bus, generation } = this.scope.membership;
    const all = this.all.map(({ from }) => from);
    if (all.length === 0) return;
    this.#resultsAfter = Math.min(...all.map(({ resultsAfter }) => resultsAfter));
    const from = { afterSeq: Math.min(...all.map(({ decisionsAfter }) => decisionsAfter)) };
    for await (const messages of bus.decisions.scan({
      filter: subjects.decisions(this.plan.name, "*", "write"),
      from,
    })) {
      for (const message of messages) {
        const batch = await decodeOrSetAside(bus.decisions, message, decisionBatchSchema);
        if (batch?.generation !== generation) continue;
        const { revision, resultsAfter } = batch;
        for (const decision of batch.decisions) {
          const { partition, from: checkpoint } = this.concerned(decision.key) ?? {};
          if (!partition || !checkpoint || message.seq <= checkpoint.decisionsAfter) continue;
          const { key, run } = decision;
          const from = { decisionsAfter: checkpoint.decisionsAfter, resultsAfter };
          this.#open.set(partId(decision), { ...from, partition, key, run, revision, seq: message.seq });
          this.#resultsAfter = Math.min(this.#resultsAfter, resultsAfter);
        }
      }
    }
    for (const open of this.#open.values()) {
      open.partition.openDecisions.add(open);
      open.partition.keys.block(open.key);
    }
    await this.#readResults();
    for (const { partition, key, run } of this.#open.values())
      partition.keys.enqueue(key, { type: "conflict", run }, this.scope.clock.nowMs());
    this.#started = true;
    this.scope.spawn(this.#waitForResults());
  }

  async #waitForResults(): Promise<void> {
    const { bus, signal } = this.scope;
    const { live } = this.scope.membership;
    const { name } = this.plan;
    while (this.#open.size > 0) {
      await this.scope.clock.pause(POLL_MS, signal);
      signal.throwIfAborted();
      const unanswerable: string[] = [];
      const answerable = new Map<string, boolean>();
      for (const [id, { partition, revision, seq }] of this.#open) {
        // A writer for this worker's own revision is sure to come. One for a retired revision is not.
        const hasWriter =
          revision === this.plan.revision || live.present("writer").some((writer) => canWrite(writer, name, revision));
        const message = `${revision} ${seq}`;
        if (!answerable.has(message))
          answerable.set(
            message,
            hasWriter && (await mayBeAnswered(new SharedConsumer(bus.decisions, name, revision), bus, seq)),
          );
        if (partition.keys.phase === "closed" || !answerable.get(message)) unanswerable.push(id);
      }
      await this.#readResults();
      for (const id of unanswerable) this.#free(id);
    }
  }

  async #readResults(): Promise<void> {
    const { results } = this.scope.membership.bus;
    for await (const messages of results.scan({
      filter: subjects.controller(this.plan.name),
      from: { afterSeq: this.#resultsAfter },
    })) {
      for (const message of messages) await this.#fold(message);
    }
  }

  async #fold(message: Delivery): Promise<void> {
    const { bus, id } = this.scope.membership;
    this.#resultsAfter = message.seq;
    for (const result of (await decodeOrSetAside(bus.results, message, resultBatchSchema))?.results ?? []) {
      const { partition, from: checkpoint } = this.concerned(result.key) ?? {};
      if (!partition || !checkpoint) continue;
      // Once the partition runs, this worker's own results reach it through the decision channel.
      const own = this.#started && message.subject.endsWith(id) && !this.#open.has(partId(result));
      if (message.seq > checkpoint.resultsAfter && !own) partition.overlays.add(result, message.seq);
      this.#free(partId(result));
    }
  }

  #free(id: string): void {
    const open = this.#open.get(id);
    if (!open) return;
    const { partition, key } = open;
    this.#open.delete(id);
    partition.openDecisions.delete(open);
    partition.keys.unblock(key);
  }
}
