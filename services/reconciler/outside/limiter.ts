// One limit over all workers. They stand in a line on the bus, and only the first may start effects. It spaces its own
// starts, and the next waits a whole gap after it has left, so no clocks of different machines are compared.
import { WrongSequenceError } from "../../../libs/bus/errors.js";
import { linkedAbort } from "../../../libs/platform/abort.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { limitSchema, type LimitState } from "../../../libs/protocol/limit.js";
import { memberSchema } from "../../../libs/protocol/state.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { jsonEqual } from "../../../libs/sdk/merge-patch.js";
import type { Limit } from "../../../libs/sdk/setup.js";

/** How long the first in line goes on before it looks whether others wait. */
const SLICE_MS = 250;
const POLL_MS = 20;
/** Each waiting run holds memory, and what it has read gets older. */
const MOST_WAITING = 256;

interface Waiter {
  readonly rank: number;
  readonly start: () => void;
}

interface Seen {
  readonly seq: number;
  readonly stored: LimitState;
  /** Without the members that have left. */
  readonly state: LimitState;
  /** For at least this long, no earlier worker has started an effect. */
  readonly quietMs: number;
}

/** One worker's share in one limit of one controller. */
export class Limiter {
  readonly #waiting: Waiter[] = [];
  readonly #turnedAway: (() => void)[] = [];
  readonly #gapMs: number;
  #busy = 0;
  #serving = false;
  #pause: AbortController | undefined;
  /** By the monotonic clock. */
  #nextStartMs = 0;
  #nextRoomMs = 0;
  /** While this worker is first in line. `yields`: it has just started an effect, so it is another's turn. */
  #lead: { readonly untilMs: number; started: boolean; yields: boolean } | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly subject: string,
    private readonly limit: Limit,
  ) {
    this.#gapMs = 1000 / (limit.perSecond ?? Infinity);
  }

  get full(): boolean {
    return this.#waiting.length >= MOST_WAITING;
  }

  /** For a run that came while it was `full`. */
  whenRoom(callback: () => void): void {
    this.#turnedAway.push(callback);
  }

  /**
   * Resolves when an effect may start, with the function to call when it has ended. Lower ranks go first. Rejects if
   * the signal aborts before that.
   */
  acquire(rank: number, signal: AbortSignal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      let released = false;
      const release = (): void => {
        if (!released) this.#busy--;
        released = true;
        this.#look();
      };
      const giveUp = (): void => {
        this.#waiting.splice(this.#waiting.indexOf(waiter), 1);
        reject(signal.reason);
      };
      const waiter = { rank, start: () => (signal.removeEventListener("abort", giveUp), resolve(release)) };
      signal.addEventListener("abort", giveUp, { once: true });
      this.#waiting.splice(this.#waiting.findLastIndex((other) => other.rank <= rank) + 1, 0, waiter);
      if (!this.#serving) this.#look();
    });
  }

  #look(): void {
    this.#pause?.abort();
    if (this.#serving || this.membership.signal.aborted) return;
    this.#serving = true;
    this.membership.spawn(this.#serve());
  }

  async #serve(): Promise<void> {
    const { id, bus } = this.membership;
    for (;;) {
      this.#makeRoom();
      const { seq, stored, state, quietMs } = await this.#read();
      const wanted = this.#withOwnPart(state);
      if (!jsonEqual([wanted.line, wanted.busy], [stored.line, stored.busy])) {
        try {
          await bus.state.publish(this.subject, wanted, { expect: seq });
          if (wanted.line[0] !== id) this.#lead = undefined;
        } catch (error) {
          if (!(error instanceof WrongSequenceError)) throw error;
        }
      } else if (wanted.line[0] === id) await this.#startSome(state, quietMs);
      else if (this.#waiting.length + this.#turnedAway.length > 0) await this.#rest(POLL_MS);
      else return void (this.#serving = false);
    }
  }

  async #read(): Promise<Seen> {
    const { bus, live } = this.membership;
    const message = await bus.state.last(this.subject);
    const value = message && (await bus.state.decode(message, limitSchema));
    const stored = value ?? { v: FORMAT, line: [], busy: {} };
    const left = new Set<string>();
    for (const id of new Set([...stored.line, ...Object.keys(stored.busy)])) {
      const { value: member } = live.members.get(id) ?? (await bus.state.read(subjects.member(id), memberSchema));
      if ((member?.state ?? "left") === "left") left.add(id);
    }
    const { atMs = 0, seq = 0 } = message ?? {};
    const state: LimitState = {
      v: FORMAT,
      line: stored.line.filter((id) => !left.has(id)),
      busy: Object.fromEntries(Object.entries(stored.busy).filter(([id]) => !left.has(id))),
      quietSinceMs: left.has(stored.line[0] ?? "") ? undefined : (stored.quietSinceMs ?? atMs),
    };
    return { seq, stored, state, quietMs: Math.max(0, atMs - (state.quietSinceMs ?? atMs)) };
  }

  /** Joins, leaves or goes to the end of the line, and says how many effects are under way here. */
  #withOwnPart(state: LimitState): LimitState {
    const { id } = this.membership;
    const others = state.line.filter((one) => one !== id);
    const stays = state.line.includes(id) && !(this.#lead?.yields && others.length > 0);
    const line = this.#waiting.length === 0 ? others : stays ? state.line : [...others, id];
    if (line[0] === id) return { ...state, line };
    const busy = Object.entries({ ...state.busy, [id]: this.#busy }).filter(([, count]) => count > 0);
    const quietSinceMs = this.#lead?.started ? undefined : state.quietSinceMs;
    return { ...state, line, busy: Object.fromEntries(busy), quietSinceMs };
  }

  async #startSome({ line, busy }: LimitState, quietMs: number): Promise<void> {
    const { id, clock } = this.membership;
    const beganAtMs = clock.monotonicMs();
    if (!this.#lead) this.#nextStartMs = Math.max(this.#nextStartMs, beganAtMs + this.#gapMs - quietMs);
    const untilMs = beganAtMs + SLICE_MS;
    const lead = (this.#lead ??= { untilMs, started: false, yields: false });
    const elsewhere = Object.entries(busy).reduce((sum, [member, count]) => sum + (member === id ? 0 : count), 0);
    lead.yields = false;
    for (let nowMs = beganAtMs; this.#waiting.length > 0; nowMs = clock.monotonicMs()) {
      const hasPlace = this.#busy + elsewhere < (this.limit.concurrency ?? Infinity);
      if (hasPlace && nowMs >= this.#nextStartMs && this.membership.isFresh()) {
        this.#busy++;
        this.#waiting.shift()?.start();
        lead.started = true;
        // The gap counts from when the effect has really begun.
        if (this.#gapMs > 0) await clock.nextTurn();
        this.#nextStartMs = clock.monotonicMs() + this.#gapMs;
        if (this.#nextStartMs >= (line.length > 1 ? lead.untilMs : untilMs)) return void (lead.yields = true);
      } else if (nowMs >= untilMs) return;
      else if (!hasPlace && elsewhere > 0) return this.#rest(POLL_MS);
      else await this.#rest((nowMs < this.#nextStartMs ? Math.min(this.#nextStartMs, untilMs) : untilMs) - nowMs);
    }
  }

  #makeRoom(): void {
    const nowMs = this.membership.clock.monotonicMs();
    if (nowMs < this.#nextRoomMs) return;
    this.#nextRoomMs = nowMs + SLICE_MS;
    for (const callback of this.#turnedAway.splice(0, Math.max(0, MOST_WAITING - this.#waiting.length))) callback();
  }

  /** It ends early when an effect ends here. */
  async #rest(delayMs: number): Promise<void> {
    const { clock, signal } = this.membership;
    const pause = (this.#pause = linkedAbort(signal));
    await clock.pause(Math.ceil(delayMs), pause.signal);
    pause.abort();
    signal.throwIfAborted();
  }
}
