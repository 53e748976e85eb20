import { setMaxListeners } from "node:events";
import { BusError } from "../../libs/bus/errors.js";
import { isSealed } from "../../libs/bus/frame.js";
import { MissingKeyError } from "../../libs/bus/keyring.js";
import type { Delivery } from "../../libs/bus/message.js";
import { SharedConsumer } from "../../libs/bus/shared-consumer.js";
import type { Cluster } from "../../libs/cluster/cluster.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import { linkedAbort } from "../../libs/platform/abort.js";
import type { Cancel } from "../../libs/platform/clock.js";
import { decisionBatchSchema, isRequest, type Decision, type DecisionBatch } from "../../libs/protocol/decision.js";
import { partId, resultBatchSchema, type Result } from "../../libs/protocol/result.js";
import { HEARTBEAT_MS } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Readiness } from "../../libs/runtime/host/readiness.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { applyDecision, FencedError } from "./apply-decision.js";
import { DecisionPuller, type PullerOptions } from "./decision-puller.js";
import { Fence } from "./fence.js";
import { fetchObject } from "./object-writer.js";
import type { Remotes } from "./remotes.js";
import { ResultOutbox } from "./result-outbox.js";
import { termsFor, type Terms } from "./terms.js";

export interface DecisionTakerOptions extends Pick<PullerOptions, "onOpen" | "onFault"> {
  readonly plan: Plan;
  /** Whose decisions it takes. It need not be the plan's. */
  readonly revision: string;
  readonly client: Cluster;
  readonly remotes: Remotes;
  readonly membership: Membership;
  readonly readiness: Readiness;
  readonly isReachable: () => boolean;
  readonly onResult: (decision: Decision, result: Result) => void;
}

/** Less than the time between the end of freshness and a delivery's deadline, so that no lapse that matters is missed. */
const CHECK_FRESHNESS_MS = 200;
const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [50, 2000];
/** After this many deliveries, every writer has had its chance to decrypt a decision. */
const DELIVERIES_FOR_ALL = 10;

/**
 * Takes one controller revision's decisions from the writers' shared consumer, applies them and answers. A decision
 * that it fails on is put back, and costs no other.
 */
export class DecisionTaker {
  readonly puller: DecisionPuller;
  readonly #consumer: SharedConsumer;
  readonly #fence: Fence;
  /** By worker and encryption, while there are such decisions under way here. */
  readonly #outboxes = new Map<string, ResultOutbox>();
  readonly #underWay = new Set<Delivery>();
  /** Aborts when all that is under way is given up. */
  #holding: AbortController | undefined;
  #stopChecking: Cancel | undefined;

  constructor(private readonly options: DecisionTakerOptions) {
    const { plan, revision, membership, isReachable } = options;
    this.#consumer = new SharedConsumer(membership.bus.decisions, plan.name, revision);
    this.#fence = new Fence(membership, plan.name);
    this.puller = new DecisionPuller({
      ...options,
      consumer: this.#consumer,
      clock: membership.clock,
      canTake: () => isReachable() && membership.isFresh(),
      onDelivery: (delivery) => this.#receive(delivery),
    });
  }

  get idle(): boolean {
    return this.#underWay.size === 0;
  }

  /**
   * Call it just before each heartbeat. It extends the deadlines of the deliveries, so as long as the membership stays
   * fresh, none of them times out and goes to another writer.
   */
  beat(): void {
    this.#dropIfStalled();
    for (const delivery of this.#underWay) this.#consumer.keep(delivery);
    this.puller.beat();
  }

  /** Lets another writer have what is unfinished, without waiting for its deadline. */
  handBack(): void {
    this.#dropIfStalled();
    for (const { reply } of this.#underWay) this.options.membership.bus.decisions.putBack(reply, 0);
    this.#drop();
  }

  /** Others may have the deliveries by now, so they are not even put back. Their deadlines bring them again. */
  #dropIfStalled(): void {
    if (!this.options.membership.isFresh()) this.#drop();
  }

  #drop(): void {
    this.#holding?.abort(new BusError("This writer has given the decision up."));
    this.#stopChecking?.();
    [this.#holding, this.#stopChecking] = [undefined, undefined];
    this.#underWay.clear();
  }

  #receive(delivery: Delivery): void {
    const { membership, isReachable, onFault } = this.options;
    const { decisions } = membership.bus;
    if (!membership.isFresh()) return this.#drop();
    if (!isReachable()) return decisions.putBack(delivery.reply, HEARTBEAT_MS);
    this.#underWay.add(delivery);
    if (!this.#holding) setMaxListeners(0, (this.#holding = linkedAbort(membership.signal)).signal);
    this.#stopChecking ??= membership.clock.every(CHECK_FRESHNESS_MS, () =>
      this.idle ? this.#drop() : this.#dropIfStalled(),
    );
    this.#take(delivery, this.#holding.signal).then(
      () => this.#underWay.delete(delivery) && decisions.acknowledge(delivery.reply),
      (error: unknown) => {
        this.#dropIfStalled();
        if (!this.#underWay.delete(delivery)) return;
        const { reply, deliveries } = delivery;
        if (error instanceof MissingKeyError && this.#isAbandoned(delivery)) {
          decisions.setAside(delivery, "no writer can decrypt it, and its worker has left");
          return decisions.acknowledge(reply);
        }
        decisions.putBack(reply, Math.min(FIRST_RETRY_MS * 2 ** deliveries, LONGEST_RETRY_MS));
        onFault(error, deliveries > 2);
      },
    );
  }

  /** Whether its worker has left, so that it could only be refused. */
  #isAbandoned({ deliveries, atMs }: Delivery): boolean {
    const workers = this.options.membership.live.present("reconciler");
    return deliveries >= DELIVERIES_FOR_ALL && workers.every(({ joinedAtMs }) => joinedAtMs > atMs);
  }

  async #take(delivery: Delivery, signal: AbortSignal): Promise<void> {
    const { plan, revision, membership, readiness, onResult } = this.options;
    const { decisions } = membership.bus;
    const { subject, seq, atMs, summary } = delivery;
    const decode = async (): Promise<[Buffer, DecisionBatch | undefined]> => {
      const data = await decisions.frameOf(delivery);
      return [data, await decisions.decode({ subject, seq, atMs, summary, data }, decisionBatchSchema)];
    };
    const [, [data, batch]] = await Promise.all([this.#fence.refresh(), decode()]);
    if (!batch || !/^[\w-]+$/.test(batch.worker)) return;
    const redelivered = delivery.deliveries > 1;
    const answered = redelivered ? await this.#answered(batch) : undefined;
    const open = batch.decisions.filter((decision) => isRequest(decision) && !answered?.has(partId(decision)));
    const terms = termsFor(plan, revision, batch, isSealed(data));
    const address = `${batch.worker} ${terms.plan.sensitive}`;
    const outbox = this.#outboxes.get(address) ?? new ResultOutbox(membership, terms.plan, readiness, batch.worker);
    this.#outboxes.set(address, outbox);
    // The batch is put back only once all of its decisions have ended, so that no other writer overlaps them.
    const errors: unknown[] = [];
    const note = (error: unknown): undefined => void errors.push(error);
    await Promise.all(
      open.map((decision) =>
        outbox
          .send(this.#apply(batch, decision, { ...terms, redelivered, signal }).catch(note))
          .then((result) => result && onResult(decision, result))
          .catch(note),
      ),
    );
    if (this.#outboxes.get(address)?.idle) this.#outboxes.delete(address);
    if (errors.length > 0) throw errors[0];
  }

  /** Throws if the decision was given up meanwhile. */
  async #apply(
    batch: DecisionBatch,
    decision: Decision,
    terms: Terms & { readonly redelivered: boolean; readonly signal: AbortSignal },
  ): Promise<Result> {
    const { plan, refuse, refuseFetch, redelivered, signal } = terms;
    const { client, remotes, membership } = this.options;
    const requireHeld = (): void => {
      this.#dropIfStalled();
      signal.throwIfAborted();
    };
    const beforeSend = (): void => {
      requireHeld();
      if (!this.#fence.holds(batch, decision)) throw new FencedError("The worker has lost this key's partition.");
    };
    const access = { client, remotes, plan, clock: membership.clock, signal, beforeSend };
    const { run, part, key, fetch } = decision;
    const refusal = fetch && refuseFetch(fetch.target);
    if (refusal) return { run, part, key, status: "failed", message: `Refused: ${refusal}`, writes: [] };
    const result = fetch
      ? { run, part, key, ...(await fetchObject(access, fetch.target)), writes: [] }
      : await applyDecision(access, decision, redelivered, refuse);
    requireHeld();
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
