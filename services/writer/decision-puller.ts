import { BusError } from "../../libs/bus/errors.js";
import type { Delivery } from "../../libs/bus/message.js";
import { SHORT_PULL, type Pull, type SharedConsumer } from "../../libs/bus/shared-consumer.js";
import type { Clock } from "../../libs/platform/clock.js";
import { HEARTBEAT_MS } from "../../libs/protocol/state.js";

/** It waits at the server while there is nothing to do. A frozen writer swallows no more than one message with it. */
const STANDING_PULL: Pull = { batch: 1, expiresMs: 10_000 };
/** The server answers a pull when it expires at the latest. After this much longer, the consumer is looked up again. */
const SILENCE_MS = 2000;
const [RETRY_MS, RETIRED_RETRY_MS] = [1000, 60_000];

/** What the workers' heartbeats say of a revision: it has no worker, or they have no key to run, or they have. */
export type Demand = "retired" | "idle" | "busy";

export interface PullerOptions {
  readonly consumer: SharedConsumer;
  readonly clock: Clock;
  /** Whether a decision could be applied now. */
  readonly canTake: () => boolean;
  readonly onDelivery: (delivery: Delivery) => void;
  /** The consumer has been found or made. */
  readonly onOpen: () => void;
  /** `again`: nothing has gone well since the last fault. */
  readonly onFault: (error: unknown, again: boolean) => void;
}

/**
 * Keeps a pull waiting at one shared consumer, and makes the consumer again if it is lost. While decisions come, it
 * pulls many at each heartbeat. In between it costs one request every ten seconds.
 */
export class DecisionPuller {
  #demand: Demand | undefined;
  #consumer: "unknown" | "opening" | "open" = "unknown";
  #listener: { stop(): void } | undefined;
  #openAtMs = 0;
  /** Until when a standing pull is sure to wait at the server. */
  #standsUntilMs = 0;
  #answerDueAtMs = Infinity;
  #sincePull = 0;
  #sinceBeat = 0;
  #faults = 0;

  constructor(private readonly options: PullerOptions) {}

  /** Starts it, or with `undefined` stops it. Deliveries that are on their way are still handed over. */
  setDemand(demand: Demand | undefined): void {
    const before = this.#demand;
    if (demand === before) return;
    this.#demand = demand;
    if (demand === undefined) {
      this.#listener?.stop();
      this.#listener = undefined;
      if (this.#consumer === "open") this.#consumer = "unknown";
    } else if (before === undefined || before === "retired") {
      this.#openAtMs = 0;
      if (this.#consumer === "unknown") void this.#open();
    }
  }

  /** Call it at each heartbeat, and when `canTake` comes true. */
  beat(): void {
    const { clock, canTake } = this.options;
    const nowMs = clock.monotonicMs();
    if (this.#demand === undefined) return;
    if (nowMs > this.#answerDueAtMs) this.#doubt("does not answer");
    if (this.#consumer === "unknown" && nowMs >= this.#openAtMs) void this.#open();
    if (this.#consumer !== "open" || !canTake()) return;
    // A NATS node that dies takes the standing pull with it and says nothing. So busy workers are reason enough to pull.
    if (this.#sinceBeat > 0 || this.#demand === "busy") this.#pull(SHORT_PULL);
    else if (nowMs + 2 * HEARTBEAT_MS > this.#standsUntilMs) {
      this.#standsUntilMs = nowMs + STANDING_PULL.expiresMs;
      this.#pull(STANDING_PULL);
    }
    this.#sinceBeat = 0;
  }

  async #open(): Promise<void> {
    const { consumer, clock, onOpen } = this.options;
    const retired = this.#demand === "retired";
    this.#consumer = "opening";
    this.#openAtMs = clock.monotonicMs() + RETRY_MS;
    // Compaction removes the consumer of a retired revision, which must not come back.
    const found = await (retired ? consumer.exists() : consumer.ensure().then(() => true)).catch((error: unknown) =>
      this.#fault(error),
    );
    this.#consumer = found && this.#demand ? "open" : "unknown";
    if (found === false && this.#demand === "retired")
      [this.#openAtMs, this.#faults] = [clock.monotonicMs() + RETIRED_RETRY_MS, 0];
    if (this.#consumer !== "open") return;
    this.#listener ??= consumer.listen(
      (delivery) => this.#delivered(delivery),
      () => this.#answered(),
      () => this.#doubt("turns pulls down"),
    );
    // Beginning with a short pull soon shows whether the consumer answers.
    [this.#answerDueAtMs, this.#standsUntilMs, this.#sinceBeat] = [Infinity, 0, 1];
    this.beat();
    onOpen();
  }

  #answered(): void {
    const stands = this.#standsUntilMs > this.options.clock.monotonicMs();
    this.#answerDueAtMs = stands ? this.#standsUntilMs + SILENCE_MS : Infinity;
    this.#faults = 0;
  }

  #delivered(delivery: Delivery): void {
    const { canTake, onDelivery } = this.options;
    const stood = this.#standsUntilMs > 0;
    [this.#standsUntilMs, this.#answerDueAtMs] = [0, Infinity];
    this.#sinceBeat++;
    const runsOut = ++this.#sincePull >= SHORT_PULL.batch / 2 || stood;
    if (runsOut && this.#listener && canTake()) this.#pull(SHORT_PULL);
    onDelivery(delivery);
  }

  #pull(pull: Pull): void {
    const { consumer, clock } = this.options;
    this.#sincePull = 0;
    this.#answerDueAtMs = Math.min(this.#answerDueAtMs, clock.monotonicMs() + pull.expiresMs + SILENCE_MS);
    consumer.pull(pull);
  }

  #doubt(symptom: string): void {
    if (this.#consumer !== "open") return;
    this.#consumer = "unknown";
    this.#fault(new BusError(`The consumer ${this.options.consumer.name} ${symptom}.`));
  }

  #fault(error: unknown): undefined {
    this.options.onFault(error, this.#faults++ > 0);
    return undefined;
  }
}
