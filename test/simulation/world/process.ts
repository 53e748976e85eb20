import { Clock, type Cancel } from "../../../libs/platform/clock.js";
import type { Platform } from "../../../libs/platform/platform.js";
import type { Task } from "../../../libs/protocol/blame.js";
import type { Scheduler } from "./scheduler.js";

/** The time of day when a run begins. */
export const EPOCH_MS = Date.UTC(2030, 0, 1);

/**
 * Where a fault can strike. `any`: a use of the clock, of chance or of the network, which is all that the rest of the
 * world can tell apart. `guarded`: such a use in a task that has begun to start runs. The others are sends.
 */
export type Point = "any" | "guarded" | "bus" | "api";

/** One process, with its own clock and chance. It can be frozen or killed in the middle of a task. */
export class SimProcess extends Clock implements Platform {
  readonly clock: Clock = this;
  readonly host: string;
  skewMs = 0;
  dead = false;
  /** Called when it dies. */
  readonly onDeath: (() => void)[] = [];
  #thawsAtMs = 0;
  /** After a freeze, timers run either before or after the input that has piled up. */
  #timersLagMs = 0;
  /** The task whose code is running, up to its first await. */
  task: Task | undefined;
  #startingRuns = false;
  #traps: { readonly point: Point; left: number; readonly spring: () => void }[] = [];

  constructor(
    readonly name: string,
    readonly pid: number,
    private readonly scheduler: Scheduler,
    private readonly chance: () => number,
    /** For a thread: its process, whose freezes, death, clock and traps it shares. */
    private readonly parent?: SimProcess,
  ) {
    super();
    this.host = name;
  }

  /** The rest of a task that was frozen in the middle happens at the time of the thaw. */
  get timeMs(): number {
    return Math.max(this.parent?.timeMs ?? this.scheduler.nowMs, this.#thawsAtMs);
  }

  /** A thread can also be frozen or killed by itself. */
  newThread(): SimProcess {
    const thread = new SimProcess(this.name, this.pid, this.scheduler, this.chance, this);
    this.onDeath.push(() => thread.kill());
    return thread;
  }

  freeze(forMs: number): void {
    this.#thawsAtMs = this.timeMs + forMs;
    this.#timersLagMs = this.chance() < 0.5 ? 0 : 0.001;
  }

  kill(): void {
    if (this.dead) return;
    this.dead = true;
    for (const listener of this.onDeath) listener();
  }

  /** Calls `spring` when the process has passed such a point this many times. */
  setTrap(point: Point, passes: number, spring: () => void): void {
    this.#traps.push({ point, left: passes, spring });
  }

  clearTraps(): void {
    this.#traps = [];
  }

  pass(point: Point): void {
    (this.parent ?? this).#spring(point, this.#startingRuns);
  }

  #spring(point: Point, guarded: boolean): void {
    for (const trap of this.#traps) {
      const hit = trap.point === "any" || trap.point === point || (trap.point === "guarded" && guarded);
      if (!hit || trap.left-- > 0) continue;
      this.#traps = this.#traps.filter((other) => other !== trap);
      trap.spring();
    }
  }

  /** Runs a task in this process: now, after its thaw, or never. */
  run(task: () => void, lagMs = 0): void {
    if (this.dead) return;
    this.#startingRuns = false;
    if (this.scheduler.nowMs >= this.timeMs) task();
    else this.scheduler.at(this.timeMs + lagMs, () => this.run(task, lagMs));
  }

  nowMs(): number {
    return Math.floor(EPOCH_MS + this.monotonicMs() + (this.parent ?? this).skewMs);
  }

  monotonicMs(): number {
    this.pass("any");
    return this.timeMs;
  }

  after(delayMs: number, task: () => void): Cancel {
    let cancelled = false;
    const fire = (): void =>
      this.run(() => void (cancelled || task()), this.#timersLagMs || (this.parent ?? this).#timersLagMs);
    const cancel = this.scheduler.at(this.monotonicMs() + Math.max(1, delayMs) + this.chance(), fire);
    return () => ((cancelled = true), cancel());
  }

  soon(task: () => void): void {
    this.scheduler.at(this.monotonicMs() + 0.05 + this.chance() / 2, () => this.run(task));
  }

  random(): number {
    this.pass("any");
    return this.chance();
  }

  randomBytes(count: number): Buffer {
    return Buffer.from(Array.from({ length: count }, () => this.chance() * 256));
  }

  attribute<T>(task: Task, code: () => T): T {
    const outer = this.task;
    this.task = task;
    this.#startingRuns ||= task.key !== undefined;
    try {
      return code();
    } finally {
      this.task = outer;
    }
  }
}
