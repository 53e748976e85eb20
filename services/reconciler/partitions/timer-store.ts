import { WrongSequenceError } from "../../../libs/bus/errors.js";
import type { Delivery } from "../../../libs/bus/message.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import type { NextStep } from "../../../libs/core/keys/next-step.js";
import { timerAfterRun, withWake, type Wake } from "../../../libs/core/keys/timer-rules.js";
import type { Cause } from "../../../libs/protocol/decision.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { timerSchema, type Timer } from "../../../libs/protocol/timer.js";
import type { Readiness } from "../../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../../libs/runtime/membership/backpressure.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";

export const SWEEP_EVERY_MS = 5000;
/** The server walks a consumer's pending messages for each one that is put back, so far-off ones wait their turn. */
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
  state: "held" | "put-back" | "fired";
  /** The slot's work on the bus, which goes one step at a time. */
  busy?: Promise<void>;
}

export interface TimersOptions {
  readonly membership: Membership;
  readonly plan: Plan;
  readonly partition: number;
  readonly readiness: Readiness;
  readonly signal: AbortSignal;
  readonly onDue: (key: string, cause: Cause) => void;
}

/** One partition's timers. Each is a message in TIMERS that the bus delivers again when it is due. */
export class Timers {
  sleeping = 0;
  failing = 0;
  /** By subject. */
  readonly #slots = new Map<string, Slot>();
  readonly #busy = new Set<Promise<void>>();
  /** For each running key: the earliest delayed trigger since its run began. */
  readonly #running = new Map<string, Wake | undefined>();
  /** No timer is due before this, so a sweep need not look at each. */
  #earliestMs = Infinity;

  constructor(private readonly options: TimersOptions) {}

  /** Resolves once every stored timer is known. A fresh consumer delivers them all. */
  async load(): Promise<void> {
    const { membership, plan, partition, signal } = this.options;
    const { timers } = membership.bus;
    const filter = subjects.partitionTimers(plan.name, partition);
    const lastSeq = async (): Promise<number> => (await timers.last(filter))?.seq ?? 0;
    let end = await lastSeq();
    const batches = timers.follow({ filter, redeliverable: true, signal });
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

  attemptOf(key: string): number {
    return this.#timerOf(key)?.attempt ?? 0;
  }

  wake(key: string, wake: Wake): void {
    const earlier = this.#running.get(key);
    if (this.#running.has(key) && (!earlier || wake.dueAtMs < earlier.dueAtMs)) this.#running.set(key, wake);
    this.#set(key, withWake(key, this.#timerOf(key), wake));
  }

  resetBackoff(key: string): void {
    const timer = this.#timerOf(key);
    if (timer?.attempt) this.#set(key, { ...timer, attempt: 0 });
  }

  beginRun(key: string): void {
    this.#running.set(key, undefined);
  }

  endRun(key: string, step: NextStep, run: string): void {
    const wake = this.#running.get(key);
    this.#running.delete(key);
    const before = this.#timerOf(key);
    // If this key is to run again at once, its timer may be the only lasting sign of that.
    const timer = step.type === "again" ? before : timerAfterRun(key, before, step, run, Date.now());
    if (before ?? timer) this.#set(key, wake ? withWake(key, timer, wake) : timer);
  }

  /** Resolves once every change made so far is stored. */
  async saved(): Promise<void> {
    await Promise.all(this.#busy);
  }

  sweep(nowMs: number): void {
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

  #timerOf(key: string): Timer | undefined {
    return this.#slots.size > 0 ? this.#slots.get(subjects.timer(this.options.plan.name, key))?.wanted : undefined;
  }

  #slotAt(subject: string): Slot {
    let slot = this.#slots.get(subject);
    if (!slot) this.#slots.set(subject, (slot = { seq: 0, state: "held" }));
    return slot;
  }

  #want(slot: Slot, timer: Timer | undefined): void {
    const count = (one: Timer | undefined, sign: number): void => {
      if (one?.error !== undefined) this.failing += sign;
      else if (one) this.sleeping += sign;
    };
    count(slot.wanted, -1);
    count((slot.wanted = timer), 1);
    this.#earliestMs = Math.min(this.#earliestMs, timer?.dueAtMs ?? Infinity);
  }

  #set(key: string, timer: Timer | undefined): void {
    const subject = subjects.timer(this.options.plan.name, key);
    const slot = this.#slotAt(subject);
    if (timer === slot.wanted && timer) return;
    this.#want(slot, timer);
    this.#inTurn(subject, () => this.#store(subject, slot));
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
    const { membership, plan, readiness, signal } = this.options;
    const { timers } = membership.bus;
    while (slot.wanted !== slot.stored && !signal.aborted) {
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
  }

  /** Someone else wrote this key's message, such as `reckon requeue`. What they asked for counts as a delayed trigger. */
  async #reread(subject: string, slot: Slot): Promise<void> {
    const { membership, plan } = this.options;
    const { value, seq } = await membership.bus.timers.read(subject, timerSchema);
    if (seq === slot.seq) return;
    slot.seq = seq;
    slot.stored = seq === 0 ? undefined : null;
    if (value?.dueAtMs === undefined || subjects.timer(plan.name, value.key) !== subject) return;
    this.wake(value.key, { dueAtMs: value.dueAtMs, cause: value.cause });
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
    const { membership, onDue, signal } = this.options;
    const { wanted, reply } = slot;
    if (wanted?.dueAtMs === undefined || wanted !== slot.stored || signal.aborted) return;
    // The due time in the message decides. After a crash the server redelivers early.
    const remainingMs = wanted.dueAtMs - Date.now();
    if (remainingMs <= 0) {
      slot.state = "fired";
      if (!this.#running.has(wanted.key)) onDue(wanted.key, wanted.cause);
    } else if (remainingMs < PUT_BACK_WITHIN_MS && reply) {
      slot.state = "put-back";
      membership.bus.timers.putBack(reply, remainingMs);
    } else slot.state = "held";
  }
}
