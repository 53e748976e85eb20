import { BusError } from "../../libs/bus/errors.js";
import type { Delivery } from "../../libs/bus/message.js";
import { SharedConsumer } from "../../libs/bus/shared-consumer.js";
import type { Cluster } from "../../libs/cluster/cluster.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import { decisionBatchSchema, type Decision, type DecisionBatch } from "../../libs/protocol/decision.js";
import { partId, resultBatchSchema, type Result } from "../../libs/protocol/result.js";
import { HEARTBEAT_MS } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { applyDecision, FencedError } from "./apply-decision.js";
import { Fence } from "./fence.js";
import { ResultOutbox } from "./result-outbox.js";

export interface DecisionTakerOptions {
  readonly plan: Plan;
  readonly client: Cluster;
  readonly membership: Membership;
  readonly readiness: Readiness;
  readonly onResult: (decision: Decision, result: Result) => void;
}

/** Every pull is answered within a second, so this many heartbeats without an answer mean that the consumer is gone. */
const SILENT_BEATS = 16;

/** Takes one controller revision's decisions from the writers' shared consumer, applies them and answers. */
export class DecisionTaker {
  readonly #consumer: SharedConsumer;
  readonly #fence: Fence;
  /** By worker, while it has decisions under way here. */
  readonly #outboxes = new Map<string, ResultOutbox>();
  readonly #underWay = new Map<Delivery, Promise<void>>();
  #listener: { stop(): void } | undefined;
  #silentBeats = 0;
  #reachable = true;

  constructor(private readonly options: DecisionTakerOptions) {
    const { plan, membership } = options;
    this.#consumer = new SharedConsumer(membership.bus.decisions, plan.name, plan.revision);
    this.#fence = new Fence(membership, plan.name);
  }

  get idle(): boolean {
    return this.#underWay.size === 0;
  }

  async start(): Promise<void> {
    const { membership } = this.options;
    await this.#consumer.ensure();
    this.#listener = this.#consumer.listen(
      (delivery) => {
        if (!this.#reachable) return membership.bus.decisions.putBack(delivery.reply, HEARTBEAT_MS);
        const task = this.#take(delivery).finally(() => this.#underWay.delete(delivery));
        this.#underWay.set(delivery, task);
        membership.spawn(task);
      },
      () => (this.#silentBeats = 0),
    );
    // The deadlines of our deliveries are extended just before each heartbeat. So while the membership is fresh, none
    // of them has timed out and gone to another writer.
    membership.on("beat", () => {
      this.#requireFresh();
      for (const delivery of this.#underWay.keys()) this.#consumer.keep(delivery);
      if (!this.#listener || !this.#reachable) return;
      this.#consumer.pull();
      if (++this.#silentBeats > SILENT_BEATS) membership.fail(new BusError("The writers' consumer went silent."));
    });
  }

  /** While this writer cannot reach the cluster, it hands decisions back, since another writer may be able to. */
  setReachable(reachable: boolean): void {
    if (reachable && !this.#reachable && this.#listener) this.#consumer.pull();
    this.#reachable = reachable;
    if (!reachable) this.handBack();
  }

  stopTaking(): void {
    this.#listener?.stop();
    this.#listener = undefined;
  }

  /** Lets another writer have what is unfinished, without waiting for its deadline. */
  handBack(): void {
    for (const { reply } of this.#underWay.keys()) this.options.membership.bus.decisions.putBack(reply, 0);
    this.#underWay.clear();
  }

  #requireFresh(): void {
    const { membership } = this.options;
    if (!membership.isFresh())
      membership.fail(new BusError("This writer was stalled, and others may have its decisions by now."));
    membership.signal.throwIfAborted();
  }

  async #take(delivery: Delivery): Promise<void> {
    const { plan, membership, readiness, onResult } = this.options;
    const { decisions } = membership.bus;
    const [batch] = await Promise.all([decisions.decode(delivery, decisionBatchSchema), this.#fence.refresh()]);
    if (batch && /^[\w-]+$/.test(batch.worker)) {
      const { worker } = batch;
      const answered = delivery.deliveries > 1 ? await this.#answered(batch) : undefined;
      const open = batch.decisions.filter((decision) => decision.writes.length > 0 && !answered?.has(partId(decision)));
      const outbox = this.#outboxes.get(worker) ?? new ResultOutbox(membership, plan, readiness, worker);
      this.#outboxes.set(worker, outbox);
      await Promise.all(
        open.map(async (decision) => {
          const result = await outbox.send(this.#apply(delivery, batch, decision));
          if (result) onResult(decision, result);
        }),
      );
      if (this.#outboxes.get(worker)?.idle) this.#outboxes.delete(worker);
    }
    if (this.#underWay.has(delivery)) decisions.acknowledge(delivery.reply);
  }

  /** Gives no result if the decision was handed back meanwhile. */
  async #apply(delivery: Delivery, batch: DecisionBatch, decision: Decision): Promise<Result | undefined> {
    const { plan, client, membership } = this.options;
    const beforeSend = (): void => {
      this.#requireFresh();
      if (!this.#underWay.has(delivery)) throw new BusError("This writer has handed the decision back.");
      if (!this.#fence.holds(batch, decision)) throw new FencedError("The worker has lost this key's partition.");
    };
    const access = { client, plan, clock: membership.clock, signal: membership.signal, beforeSend };
    const result = await applyDecision(access, decision, delivery.deliveries > 1);
    if (!this.#underWay.has(delivery)) return undefined;
    this.#requireFresh();
    return result;
  }

  /** The parts of a redelivered batch that already have results. Their keys have moved on, so they must not be redone. */
  async #answered({ worker, resultsAfter }: DecisionBatch): Promise<Set<string>> {
    const { results } = this.options.membership.bus;
    const answered = new Set<string>();
    for await (const messages of results.scan({
      filter: subjects.results(this.options.plan.name, worker),
      from: { afterSeq: resultsAfter },
    })) {
      for (const message of messages) {
        for (const result of (await results.decode(message, resultBatchSchema))?.results ?? [])
          answered.add(partId(result));
      }
    }
    return answered;
  }
}
