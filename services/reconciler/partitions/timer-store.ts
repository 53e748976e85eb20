import { WrongSequenceError } from "../../../libs/bus/errors.js";
import type { Delivery } from "../../../libs/bus/message.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import type { KeyMachine } from "../../../libs/core/keys/key-machine.js";
import { withWake } from "../../../libs/core/keys/timer-rules.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { timerSchema, type Timer } from "../../../libs/protocol/timer.js";
import type { Readiness } from "../../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../../libs/runtime/membership/backpressure.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";

export const SWEEP_EVERY_MS = 5000;
/** The server walks a consumer's pending messages for each one that is put back, so only near ones are put back. */
const PUT_BACK_WITHIN_MS = 3 * SWEEP_EVERY_MS;
/** If the bus is this late with a redelivery, the sweep fires the timer. */
const OVERDUE_MS = 1000;

interface Slot {
  /** What should be stored. */
  wanted?: Timer;
  /** What is stored at `seq`. `null` if it could not be read. */
  stored?: Timer | null;
  seq: number;
  /** Where to answer the stored message's latest delivery. */
  reply?: string;
  /** `held`: delivered, and not answered yet. `put-back`: the bus will deliver it again when it is due. */
  state: "held" | "put-back" | "fired";
  /** The slot's work on the bus, which goes one step at a time. */
  busy?: Promise<void>;
}

export interface TimerStoreOptions {
  readonly membership: Membership;
  readonly plan: Plan;
  readonly partition: number;
  readonly readiness: Readiness;
  readonly keys: Pick<KeyMachine, "restoreTimer" | "wake" | "due">;
}

/** Keeps the timers of one partition's key machine. Each is a message in TIMERS that the bus delivers again when due. */
export class TimerStore {
  /** By subject. */
  readonly #slots = new Map<string, Slot>();
  readonly #busy = new Set<Promise<void>>();
  readonly #stopped = new AbortController();
  /** No timer is due before this, so a sweep need not look at each. */
  #earliestMs = Infinity;

  constructor(private readonly options: TimerStoreOptions) {}

  /** Resolves once every stored timer is known. A fresh consumer delivers them all. */
  async load(): Promise<void> {
    const { membership, plan, partition } = this.options;
    const { timers } = membership.bus;
    const filter = subjects.partitionTimers(plan.name, partition);
    const lastSeq = async (): Promise<number> => (await timers.last(filter))?.seq ?? 0;
    let end = await lastSeq();
    const batches = timers.follow({ filter, redeliverable: true, signal: this.#stopped.signal });
    for (let position = 0; position < end;) {
      const { done, value: batch } = await batches.next();
      if (done) return;
      if (batch.length === 0) end = Math.min(end, await lastSeq());
      for (const delivery of batch) {
        if (delivery.deliveries === 1) await this.#adopt(delivery);
        this.#delivered(delivery);
        position = Math.max(position, delivery.seq);
      }
    }
    const follow = async (): Promise<void> => {
      for await (const batch of batches) for (const delivery of batch) this.#delivered(delivery);
    };
    membership.spawn(follow());
  }

  /** Stores a key's timer in the background, or removes it. */
  set(key: string, timer: Timer | undefined): void {
    const subject = subjects.timer(this.options.plan.name, key);
    const slot = this.#slotAt(subject);
    this.#want(slot, timer);
    this.#inTurn(subject, () => this.#store(subject, slot));
  }

  /** Nothing is stored or fired after this. */
  stop(): void {
    this.#stopped.abort();
  }

  /** Resolves once every change made so far is stored. */
  async saved(): Promise<void> {
    await Promise.all(this.#busy);
  }

  /** Call it every `SWEEP_EVERY_MS`. It puts back the timers that have come near, and fires those that are overdue. */
  sweep(): void {
    const nowMs = this.options.membership.clock.nowMs();
    if (this.#earliestMs - nowMs >= PUT_BACK_WITHIN_MS) return;
    this.#earliestMs = Infinity;
    for (const slot of this.#slots.values()) {
      const dueAtMs = slot.wanted?.dueAtMs ?? Infinity;
      const remainingMs = dueAtMs - nowMs;
      this.#earliestMs = Math.min(this.#earliestMs, dueAtMs);
      if (
        slot.state === "held"
          ? remainingMs < PUT_BACK_WITHIN_MS
          : slot.state === "put-back" && remainingMs < -OVERDUE_MS
      )
        this.#arm(slot);
    }
  }

  #slotAt(subject: string): Slot {
    let slot = this.#slots.get(subject);
    if (!slot) this.#slots.set(subject, (slot = { seq: 0, state: "held" }));
    return slot;
  }

  #want(slot: Slot, timer: Timer | undefined): void {
    slot.wanted = timer;
    this.#earliestMs = Math.min(this.#earliestMs, timer?.dueAtMs ?? Infinity);
  }

  #inTurn(subject: string, step: () => Promise<void>): void {
    const slot = this.#slotAt(subject);
    const busy = (slot.busy ?? Promise.resolve()).then(step).then(() => {
      this.#busy.delete(busy);
      if (slot.busy !== busy) return;
      slot.busy = undefined;
      if (!slot.wanted) this.#slots.delete(subject);
    });
    slot.busy = busy;
    this.#busy.add(busy);
    this.options.membership.spawn(busy);
  }

  async #store(subject: string, slot: Slot): Promise<void> {
    const { membership, plan, readiness } = this.options;
    const { timers } = membership.bus;
    while (slot.wanted !== slot.stored && !this.#stopped.signal.aborted) {
      if (!membership.isFresh()) {
        // After a freeze the message may be a successor's, which this worker must not replace.
        await membership.until(() => membership.isFresh());
        continue;
      }
      const { wanted } = slot;
      if (slot.reply) timers.acknowledge(slot.reply);
      slot.reply = undefined;
      try {
        if (!wanted) await timers.remove(slot.seq);
        slot.seq = wanted
          ? await publishWithBackpressure(timers, readiness, subject, wanted, {
              expect: slot.seq,
              encrypt: plan.sensitive,
            })
          : 0;
        slot.stored = wanted;
        slot.state = "held";
      } catch (error) {
        if (!(error instanceof WrongSequenceError)) throw error;
        await this.#reread(subject, slot);
      }
    }
  }

  async #adopt(delivery: Delivery): Promise<void> {
    const { membership, plan } = this.options;
    const timer = await membership.bus.timers.decode(delivery, timerSchema);
    if (!timer || subjects.timer(plan.name, timer.key) !== delivery.subject) return;
    const slot = Object.assign(this.#slotAt(delivery.subject), { stored: timer, seq: delivery.seq });
    this.#want(slot, timer);
    this.options.keys.restoreTimer(timer);
  }

  /** Someone else wrote this key's message, such as `reckon requeue`. What they asked for counts as a delayed trigger. */
  async #reread(subject: string, slot: Slot): Promise<void> {
    const { membership, plan } = this.options;
    const { value, seq } = await membership.bus.timers.read(subject, timerSchema);
    if (seq === slot.seq) return;
    slot.seq = seq;
    slot.stored = seq === 0 ? undefined : null;
    if (value?.dueAtMs === undefined || subjects.timer(plan.name, value.key) !== subject) return;
    const wake = { dueAtMs: value.dueAtMs, cause: value.cause };
    // During a handover the machine takes nothing in any more, and the timer must still be kept for the next owner.
    this.#want(slot, withWake(value.key, slot.wanted, wake));
    this.options.keys.wake(value.key, wake);
  }

  #delivered(delivery: Delivery): void {
    const { subject, seq, reply } = delivery;
    const known = this.#slots.get(subject);
    if (known?.seq === seq && !known.busy) return this.#arm(Object.assign(known, { reply }));
    // The delivery of our own message may overtake the answer to its publish.
    const slot = this.#slotAt(subject);
    this.#inTurn(subject, async () => {
      if (slot.seq === seq) return this.#arm(Object.assign(slot, { reply }));
      this.options.membership.bus.timers.acknowledge(reply);
      if (seq < slot.seq) return;
      await this.#reread(subject, slot);
      await this.#store(subject, slot);
    });
  }

  #arm(slot: Slot): void {
    const { membership, keys } = this.options;
    const { wanted, reply } = slot;
    if (wanted?.dueAtMs === undefined || wanted !== slot.stored || this.#stopped.signal.aborted) return;
    // The due time in the message decides. After a crash the server redelivers early.
    const nowMs = membership.clock.nowMs();
    const remainingMs = wanted.dueAtMs - nowMs;
    if (remainingMs <= 0) {
      slot.state = "fired";
      keys.due(wanted.key, nowMs);
    } else if (remainingMs < PUT_BACK_WITHIN_MS && reply) {
      slot.state = "put-back";
      membership.bus.timers.putBack(reply, remainingMs);
    } else slot.state = "held";
  }
}
