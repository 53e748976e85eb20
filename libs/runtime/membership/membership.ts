import { EventEmitter } from "node:events";
import type { Bus } from "../../bus/bus.js";
import { BusError } from "../../bus/errors.js";
import type { Cancel, Clock } from "../../platform/clock.js";
import type { Platform } from "../../platform/platform.js";
import { FORMAT } from "../../protocol/format.js";
import { HEARTBEAT_MS, LEASE_MS, PROTOCOL, type Installation, type Member } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import type { Readiness } from "../host/readiness.js";
import { ignoreLostRace, type Memory } from "./generation.js";
import { departed, Heartbeat, type Heart } from "./heartbeat.js";
import { LiveState } from "./live-state.js";
import { Silence } from "./silence.js";

/** A little less than the lease, so that a member doubts itself before others may evict it. */
const FRESH_MS = LEASE_MS - 400;
/** A timer that fires this much early still counts for its beat. */
const TIMER_SLACK_MS = 20;
const HEARTBEAT_TOPIC = "its heartbeats";

export type Description = Pick<Member, "controllers" | "sources" | "reads" | "asks" | "wants" | "stuck" | "trials">;

/**
 * One service's time on the bus. Its heartbeat is a compare-and-set, and so is its eviction, so an evicted member
 * always finds out. Any failure of the bus ends the membership and closes its connection.
 *
 * Events: `beat` just before each heartbeat is sent; `change` after the live state changed, heartbeats included;
 * `shift` just before a `change` that is more than heartbeats and their counters.
 */
export class Membership extends EventEmitter<{ beat: []; change: []; shift: [] }> {
  readonly id: string;
  readonly joinedAtMs: number;
  readonly platform: Platform;
  readonly clock: Clock;
  readonly live: LiveState;
  /** What the service adds to each heartbeat. */
  describe: () => Description = () => ({ controllers: {}, sources: [] });
  /** The controllers in the service's configuration. Set it before `join`. */
  configured: Member["configured"];
  #state: Member["state"] = "active";
  readonly #evicting = new Set<string>();
  #beating: Promise<void> = Promise.resolve();
  #beatQueued = false;

  constructor(
    readonly bus: Bus,
    private readonly service: Member["service"],
    private readonly installation: Installation,
    private readonly readiness: Readiness,
    /** This process's last membership, which this one ends. */
    private readonly previous?: Pick<Memory, "memberId" | "departure">,
    private readonly heart: Heart = new Heartbeat(bus),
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

  get previousId(): string | undefined {
    return this.previous?.memberId;
  }

  get signal(): AbortSignal {
    return this.bus.signal;
  }

  get memory(): Memory {
    const { events, decisions, results, state } = this.bus;
    const { beat, seq } = this.heart.confirmed;
    const own = this.live.members.get(this.id);
    return {
      installation: this.installation,
      memberId: this.id,
      beat,
      seen: own && { seq: own.seq, atMs: own.atMs },
      confirmed: {
        events: events.confirmedSeq,
        decisions: decisions.confirmedSeq,
        results: results.confirmedSeq,
        state: Math.max(state.confirmedSeq, seq),
      },
    };
  }

  /** False if this process may have been evicted without knowing it yet, as after a freeze. */
  isFresh(): boolean {
    return this.heart.ageMs < FRESH_MS && !this.signal.aborted;
  }

  /** Resolves once the live state is up to date. */
  async join(): Promise<void> {
    await this.#beat();
    this.#keepBeating();
    this.spawn(this.#follow());
    await this.until(() => this.live.members.has(this.id));
    await this.until(() => !this.live.isPresent(this.previousId));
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

  /**
   * Resolves when the condition holds, or when `orElse` aborts. Rejects if the membership ends. A condition that reads
   * no counter and no time can be checked on `shift`, which is far rarer.
   */
  until(condition: () => boolean, orElse?: AbortSignal, event: "change" | "shift" = "change"): Promise<void> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (this.signal.aborted) reject(this.signal.reason);
        else if (orElse?.aborted || condition()) resolve();
        else return;
        this.off(event, check);
        for (const signal of [this.signal, orElse]) signal?.removeEventListener("abort", check);
      };
      this.on(event, check);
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
        this.#reportSilence();
        this.announce();
        schedule();
      });
    };
    if (!signal.aborted) schedule();
    signal.addEventListener("abort", () => cancel?.());
  }

  /** A request over a silent connection is repeated for far longer than the lease, and only then fails. */
  #reportSilence(): void {
    if (this.heart.ageMs <= LEASE_MS) return this.readiness.clear(HEARTBEAT_TOPIC);
    const problem = `Waiting for the bus. It has confirmed no heartbeat for over ${LEASE_MS / 1000} s.`;
    this.readiness.fail(HEARTBEAT_TOPIC, problem);
  }

  async #beat(): Promise<void> {
    this.#beatQueued = false;
    if (this.heart.confirmed.beat > 0) this.emit("beat");
    const { id, service, joinedAtMs } = this;
    await this.heart.send({
      v: FORMAT,
      id,
      service,
      host: this.platform.host,
      pid: this.platform.pid,
      joinedAtMs,
      state: this.#state,
      problems: this.readiness.problems,
      protocol: PROTOCOL,
      configured: this.configured,
      ...this.describe(),
    });
  }

  async #follow(): Promise<void> {
    const { live } = this;
    const ownSubject = subjects.member(this.id);
    const silence = new Silence(this.previousId !== undefined);
    let shifted = false;
    for await (const batch of this.bus.state.follow({ filter: subjects.live })) {
      for (const message of batch) {
        if (await live.fold(message)) shifted = true;
        if (message.subject === ownSubject) silence.beat(message.atMs);
      }
      if (!live.members.has(this.id)) continue;
      if (live.installation.value?.generation !== this.generation)
        throw new BusError("The installation has a new generation.");
      for (const [id, { atMs }] of live.members) {
        const silentMs = silence.sinceMs(atMs);
        if (live.isPresent(id) && (silentMs > LEASE_MS || id === this.previousId)) this.spawn(this.#evict(id));
        else if (silentMs > 10 * LEASE_MS && !this.#isHolder(id)) live.members.delete(id);
      }
      if (shifted) this.emit("shift");
      shifted = false;
      this.emit("change");
    }
  }

  /** The record of a member that has left says why, which whoever takes over its partitions needs to know. */
  #isHolder(id: string): boolean {
    return [...this.live.partitions.values()].some(({ value }) =>
      value?.partitions.some(({ holder }) => holder === id),
    );
  }

  async #evict(id: string): Promise<void> {
    const { value, seq } = this.live.members.get(id) ?? {};
    if (!value || value.state === "left" || this.#evicting.has(id)) return;
    const left = departed(value, id === this.previousId ? (this.previous?.departure ?? {}) : { died: true });
    this.#evicting.add(id);
    await this.bus.state.publish(subjects.member(id), left, { expect: seq }).catch(ignoreLostRace);
    this.#evicting.delete(id);
  }
}
