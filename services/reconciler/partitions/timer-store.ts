import { WrongSequenceError } from "../../../libs/bus/errors.js";
import type { Delivery, RawMessage } from "../../../libs/bus/message.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import type { KeyMachine } from "../../../libs/core/keys/key-machine.js";
import { withWake } from "../../../libs/core/keys/timer-rules.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { keyIn, subjects } from "../../../libs/protocol/subjects.js";
import { timerSchema, type Timer } from "../../../libs/protocol/timer.js";
import type { Readiness } from "../../../libs/runtime/host/readiness.js";
import { publishWithBackpressure } from "../../../libs/runtime/membership/backpressure.js";
import type { ControllerScope } from "../controller-scope.js";
import { decodeOrSetAside } from "../feeds/sealed.js";
import type { TimerFollower, TimerListener } from "../feeds/timer-follower.js";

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
  /** When the stored message was first stored, if it is `undelivered`. */
  sinceMs?: number;
  /**
   * `undelivered`: it was stored before this worker's consumer would have kept it, so it is stored again when it comes
   * near. `held`: delivered, and not answered yet. `put-back`: the bus will deliver it again when it is due.
   */
  state: "undelivered" | "held" | "put-back" | "fired";
  /** The slot's work on the bus, which goes one step at a time. */
  busy?: Promise<void>;
}

export interface TimerStoreOptions {
  readonly scope: ControllerScope;
  readonly follower: TimerFollower;
  readonly plan: Plan;
  readonly partition: number;
  readonly readiness: Readiness;
  readonly keys: Pick<KeyMachine, "restoreTimer" | "wake" | "due">;
}

/** Keeps the timers of one partition's key machine. Each is a message in TIMERS that the bus delivers again when due. */
export class TimerStore implements TimerListener {
  /** By subject. */
  readonly #slots = new Map<string, Slot>();
  readonly #busy = new Set<Promise<void>>();
  readonly #stopped = new AbortController();
  /** No timer is due before this, so a sweep need not look at each. */
  #earliestMs = Infinity;

  /** Deliveries wait here until every stored timer is known. */
  #early: Delivery[] | undefined = [];
  readonly #stopListening: () => void;

  constructor(private readonly options: TimerStoreOptions) {
    this.#stopListening = options.follower.listen(options.plan.name, options.partition, this);
  }

  /** Takes in a timer that an earlier owner stored. */
  async adopt(message: RawMessage): Promise<void> {
    const { subject, seq, atMs: sinceMs } = message;
    const timer = await this.#read(message);
    if (!timer || subjects.timer(this.options.plan.name, timer.key) !== subject) return;
    const slot = Object.assign(this.#slotAt(subject), { stored: timer, seq, sinceMs, state: "undelivered" });
    this.#want(slot, timer);
    this.options.keys.restoreTimer(timer);
  }

  /** Every stored timer has been adopted. */
  loaded(): void {
    const early = this.#early ?? [];
    this.#early = undefined;
    for (const delivery of early) this.delivered(delivery);
    for (const slot of this.#slots.values()) if (slot.state === "undelivered") this.#arm(slot);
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
    this.#stopListening();
    const { timers } = this.options.scope.bus;
    for (const { reply } of [...this.#slots.values(), ...(this.#early ?? [])]) if (reply) timers.acknowledge(reply);
  }

  /** Resolves once every change made so far is stored. */
  async saved(): Promise<void> {
    await Promise.all(this.#busy);
  }

  /** Call it every `SWEEP_EVERY_MS`. It puts back the timers that have come near, and fires those that are overdue. */
  sweep(): void {
    const nowMs = this.options.scope.clock.nowMs();
    if (this.#earliestMs - nowMs >= PUT_BACK_WITHIN_MS) return;
    this.#earliestMs = Infinity;
    for (const slot of this.#slots.values()) {
      const dueAtMs = slot.wanted?.dueAtMs ?? Infinity;
      const remainingMs = dueAtMs - nowMs;
      this.#earliestMs = Math.min(this.#earliestMs, dueAtMs);
      if (slot.state !== "fired" && remainingMs < (slot.state === "put-back" ? -OVERDUE_MS : PUT_BACK_WITHIN_MS))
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
    this.options.scope.spawn(busy);
  }

  async #store(subject: string, slot: Slot): Promise<void> {
    const { scope, plan, readiness } = this.options;
    const { membership } = scope;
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

  /** Nothing tells when a timer that no key opens is due. Its key runs at once, and that run sets a new one. */
  async #read(message: RawMessage): Promise<Timer | undefined> {
    const timer = await decodeOrSetAside(this.options.scope.bus.timers, message, timerSchema);
    const key = timer === null ? keyIn(message.subject) : undefined;
    if (key === undefined) return timer ?? undefined;
    return {
      v: FORMAT,
      key,
      attempt: 0,
      dueAtMs: this.options.scope.clock.nowMs(),
      cause: { type: "requeue", run: "" },
    };
  }

  /** Someone else wrote this key's message, such as `reckon requeue`. What they asked for counts as a delayed trigger. */
  async #reread(subject: string, slot: Slot): Promise<void> {
    const { scope, plan } = this.options;
    const message = await scope.bus.timers.last(subject);
    const seq = message?.seq ?? 0;
    if (seq === slot.seq) return;
    const value = message && (await this.#read(message));
    slot.seq = seq;
    slot.stored = seq === 0 ? undefined : null;
    if (value?.dueAtMs === undefined || subjects.timer(plan.name, value.key) !== subject) return;
    const wake = { dueAtMs: value.dueAtMs, cause: value.cause };
    // During a handover the machine takes nothing in any more, and the timer must still be kept for the next owner.
    this.#want(slot, withWake(value.key, slot.wanted, wake));
    this.options.keys.wake(value.key, wake);
  }

  deliveriesLost(): void {
    for (const slot of this.#slots.values()) {
      if (slot.reply === undefined) continue;
      slot.reply = undefined;
      if (slot.state === "fired") continue;
      slot.state = "undelivered";
      this.#arm(slot);
    }
  }

  delivered(delivery: Delivery): void {
    if (this.#early) return void this.#early.push(delivery);
    const { subject, seq, reply } = delivery;
    const known = this.#slots.get(subject);
    if (known?.seq === seq && !known.busy) return this.#arm(Object.assign(known, { reply }));
    // The delivery of our own message may overtake the answer to its publish.
    const slot = this.#slotAt(subject);
    this.#inTurn(subject, async () => {
      if (slot.seq === seq) return this.#arm(Object.assign(slot, { reply }));
      this.options.scope.bus.timers.acknowledge(reply);
      if (seq < slot.seq) return;
      await this.#reread(subject, slot);
      await this.#store(subject, slot);
    });
  }

  #arm(slot: Slot): void {
    const { scope, keys } = this.options;
    const { wanted, reply } = slot;
    if (wanted?.dueAtMs === undefined || wanted !== slot.stored || this.#stopped.signal.aborted) return;
    // The due time in the message decides. After a crash the server redelivers early.
    const nowMs = scope.clock.nowMs();
    const remainingMs = wanted.dueAtMs - nowMs;
    if (remainingMs <= 0) {
      slot.state = "fired";
      keys.due(wanted.key, nowMs);
    } else if (remainingMs < PUT_BACK_WITHIN_MS && reply) {
      slot.state = "put-back";
      scope.bus.timers.putBack(reply, remainingMs);
    } else if (remainingMs < PUT_BACK_WITHIN_MS && slot.state === "undelivered") {
      this.set(wanted.key, { ...wanted, sinceMs: wanted.sinceMs ?? slot.sinceMs });
    } else if (reply) slot.state = "held";
  }
}
