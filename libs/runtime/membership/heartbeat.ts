import type { Bus } from "../../bus/bus.js";
import { BusError, WrongSequenceError } from "../../bus/errors.js";
import { HEARTBEAT_MS, type Member } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";

/** A member's record, before it is numbered. */
export type Report = Omit<Member, "beat">;

/** Why a member did not leave by itself, if it is known. */
export type Departure = Pick<Member, "died" | "blame">;

/** Stores one member's heartbeats. It may do so from another thread, and repeat the last while this one is busy. */
export interface Heart {
  /** The last heartbeat that the bus confirmed, and its position in STATE. */
  readonly confirmed: { readonly beat: number; readonly seq: number };
  /** The time since that heartbeat was sent. */
  readonly ageMs: number;
  /** Resolves once it is stored. After one failure, every later call fails too. */
  send(report: Report): Promise<void>;
}

/** Each heartbeat is a compare-and-set on the one before, so it fails if the member was evicted in between. */
export class Heartbeat implements Heart {
  confirmed = { beat: 0, seq: 0 };
  #sentAtMs = -Infinity;
  #sending: Promise<void> = Promise.resolve();

  constructor(private readonly bus: Bus) {}

  get ageMs(): number {
    return this.bus.platform.clock.monotonicMs() - this.#sentAtMs;
  }

  send(report: Report): Promise<void> {
    return (this.#sending = this.#sending.then(() => this.#store(report)));
  }

  async #store(report: Report): Promise<void> {
    const beat = this.confirmed.beat + 1;
    const sentAtMs = this.bus.platform.clock.monotonicMs();
    try {
      const member: Member = Object.assign({ v: report.v, beat }, report);
      // A heartbeat that is lost has to be sent again well within the lease.
      const options = { expect: this.confirmed.seq, timeoutMs: HEARTBEAT_MS };
      this.confirmed = { beat, seq: await this.bus.state.publish(subjects.member(report.id), member, options) };
      this.#sentAtMs = sentAtMs;
    } catch (error) {
      throw error instanceof WrongSequenceError
        ? new BusError("This service missed its heartbeats and lost its leases.")
        : error;
    }
  }
}

/** The last record of a member that did not leave by itself. Its `trials` stay, for whoever takes over its keys. */
export function departed<T extends Report>(member: T, cause: Departure): T {
  const nothing = { problems: [], controllers: {}, sources: [], reads: undefined, asks: undefined, stuck: undefined };
  return { ...member, ...nothing, wants: undefined, ...cause, state: "left" };
}
