import { EventEmitter } from "node:events";
import type { Bus } from "../../bus/bus.js";
import { BusError, WrongSequenceError } from "../../bus/errors.js";
import type { Cancel, Clock } from "../../platform/clock.js";
import type { Platform } from "../../platform/platform.js";
import { FORMAT } from "../../protocol/format.js";
import { HEARTBEAT_MS, LEASE_MS, PROTOCOL, type Installation, type Member } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import type { Readiness } from "../host/readiness.js";
import { ignoreLostRace, type Memory } from "./generation.js";
import { LiveState } from "./live-state.js";

/** A little less than the lease, so that a member doubts itself before others may evict it. */
const FRESH_MS = LEASE_MS - 400;
const HEARTBEAT_TIMEOUT_MS = LEASE_MS - HEARTBEAT_MS;
/** A timer that fires this much early still counts for its beat. */
const TIMER_SLACK_MS = 20;

export type Description = Pick<Member, "controllers" | "sources" | "reads" | "asks" | "stuck" | "trials">;

/**
 * One service's time on the bus. Its heartbeat is a compare-and-set, and so is its eviction, so an evicted member
 * always finds out. Any failure of the bus ends the membership and closes its connection.
 *
 * Events: `beat` just before each heartbeat is sent; `change` after the live state changed, heartbeats included.
 */
export class Membership extends EventEmitter<{ beat: []; change: [] }> {
  readonly id: string;
  readonly joinedAtMs: number;
  readonly platform: Platform;
  readonly clock: Clock;
  readonly live: LiveState;
  /** What the service adds to each heartbeat. */
  describe: () => Description = () => ({ controllers: {}, sources: [] });
  #state: Member["state"] = "active";
  #confirmed = { beat: 0, seq: 0, sentAtMs: 0 };
  #beating: Promise<void> = Promise.resolve();
  #beatQueued = false;

  constructor(
    readonly bus: Bus,
    private readonly service: Member["service"],
    private readonly installation: Installation,
    private readonly readiness: Readiness,
  ) {
    super();
    this.setMaxListeners(0);
    this.platform = bus.platform;
    this.clock = bus.platform.clock;
    this.joinedAtMs = this.clock.nowMs();
    this.id = `${service}-${bus.platform.randomBytes(5).toString("hex")}`;
    this.live = new LiveState(bus.state);
  }

  get generation(): string {
    return this.installation.generation;
  }

  get signal(): AbortSignal {
    return this.bus.signal;
  }

  get memory(): Memory {
    const { events, decisions, results } = this.bus;
    const confirmed = { events: events.confirmedSeq, decisions: decisions.confirmedSeq, results: results.confirmedSeq };
    return { installation: this.installation, memberId: this.id, beat: this.#confirmed.beat, confirmed };
  }

  /** False if this process may have been evicted without knowing it yet, as after a freeze. */
  isFresh(): boolean {
    return this.clock.monotonicMs() - this.#confirmed.sentAtMs < FRESH_MS && !this.signal.aborted;
  }

  /** Resolves once the live state is up to date. `previousId` is this process's last membership, which it ends. */
  async join(previousId: string | undefined): Promise<void> {
    await this.#beat();
    this.#keepBeating();
    this.spawn(this.#follow());
    await this.until(() => this.live.members.has(this.id));
    if (previousId !== undefined) await this.#evict(previousId);
  }

  /** Sends a heartbeat now, so that others learn of a change without waiting for the next. */
  announce(): void {
    if (this.#beatQueued || this.#state === "left") return;
    this.#beatQueued = true;
    this.#beating = this.#beating.then(() => this.#beat()).catch((error: unknown) => this.fail(error));
  }

  /** Resolves once a heartbeat with the present description is stored. Rejects if the membership ends. */
  async announced(): Promise<void> {
    this.announce();
    await this.#beating;
    this.signal.throwIfAborted();
  }

  drain(): void {
    this.#state = "draining";
    this.announce();
  }

  /** Voids every lease of this member at once. */
  async leave(): Promise<void> {
    this.#state = "left";
    await this.#beating;
    await this.#beat();
  }

  fail(error: unknown): void {
    this.bus.close(error);
  }

  /** Lets a task run in the background. If it fails, the membership ends. */
  spawn(task: Promise<unknown>): void {
    task.catch((error: unknown) => this.fail(error));
  }

  /** Resolves when the condition holds after a change, or when `orElse` aborts. Rejects if the membership ends. */
  until(condition: () => boolean, orElse?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (this.signal.aborted) reject(this.signal.reason);
        else if (orElse?.aborted || condition()) resolve();
        else return;
        this.off("change", check);
        for (const signal of [this.signal, orElse]) signal?.removeEventListener("abort", check);
      };
      this.on("change", check);
      for (const signal of [this.signal, orElse]) signal?.addEventListener("abort", check);
      check();
    });
  }

  /** All members beat at the same times of day, so each wakes once for everyone's heartbeats and not for each. */
  #keepBeating(): void {
    const { signal } = this;
    let cancel: Cancel | undefined;
    const schedule = (): void => {
      const delayMs = HEARTBEAT_MS + TIMER_SLACK_MS - ((this.clock.nowMs() + TIMER_SLACK_MS) % HEARTBEAT_MS);
      cancel = this.clock.after(delayMs, () => {
        this.announce();
        schedule();
      });
    };
    if (!signal.aborted) schedule();
    signal.addEventListener("abort", () => cancel?.());
  }

  async #beat(): Promise<void> {
    this.#beatQueued = false;
    if (this.#confirmed.beat > 0) this.emit("beat");
    const { id, service, joinedAtMs } = this;
    const beat = this.#confirmed.beat + 1;
    const { problems } = this.readiness;
    const member: Member = {
      v: FORMAT,
      id,
      service,
      host: this.platform.host,
      pid: this.platform.pid,
      joinedAtMs,
      beat,
      state: this.#state,
      problems,
      protocol: PROTOCOL,
      ...this.describe(),
    };
    const sentAtMs = this.clock.monotonicMs();
    try {
      const seq = await this.bus.state.publish(subjects.member(id), member, {
        expect: this.#confirmed.seq,
        timeoutMs: HEARTBEAT_TIMEOUT_MS,
      });
      this.#confirmed = { beat, seq, sentAtMs };
    } catch (error) {
      throw error instanceof WrongSequenceError
        ? new BusError("This service missed its heartbeats and lost its leases.")
        : error;
    }
  }

  async #follow(): Promise<void> {
    const { live } = this;
    for await (const batch of this.bus.state.follow({ filter: subjects.live })) {
      for (const message of batch) await live.fold(message);
      const own = live.members.get(this.id);
      if (!own) continue;
      if (live.installation.value?.generation !== this.generation)
        throw new BusError("The installation has a new generation.");
      // A member's silence is measured up to our own latest heartbeat. The bus stamped both, and we have read all that
      // lies between them, so neither this process's clock nor its lag can get a living member evicted.
      for (const [id, { value, atMs }] of live.members) {
        const silentMs = own.atMs - atMs;
        if (value?.state !== "left" && value && silentMs > LEASE_MS) this.spawn(this.#evict(id, true));
        else if (silentMs > 10 * LEASE_MS) live.members.delete(id);
      }
      this.emit("change");
    }
  }

  async #evict(id: string, died?: true): Promise<void> {
    const { value, seq } = this.live.members.get(id) ?? {};
    if (!value || value.state === "left") return;
    const left: Member = { ...value, state: "left", died, problems: [], controllers: {}, sources: [] };
    await this.bus.state.publish(subjects.member(id), left, { expect: seq }).catch(ignoreLostRace);
  }
}
