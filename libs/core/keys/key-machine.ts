import type { Cause, RunOutcome } from "../../protocol/decision.js";
import type { Result } from "../../protocol/result.js";
import type { Checkpoint } from "../../protocol/state.js";
import type { Timer } from "../../protocol/timer.js";
import { nextStep, type NextStep } from "./next-step.js";
import type { RunQueue, Work } from "./run-queue.js";
import { timerAfterRun, withWake, type Wake } from "./timer-rules.js";
import type { Request } from "./triggers.js";

/**
 * `loading`: events are not looked at. `catching-up`: triggers are noted. `active`: keys run as well.
 * `releasing`: no new run starts. `closed`: the last checkpoint is taken, and no input counts any more.
 */
export type Phase = "loading" | "catching-up" | "active" | "releasing" | "closed";

type Activity<Run> =
  | { readonly type: "idle" }
  | { readonly type: "waiting"; readonly work: Work<Run> }
  /** `next` gathers the triggers that come during the run, and `wake` is the earliest of the delayed ones. */
  | { readonly type: "running"; readonly work: Work<Run>; readonly next?: Work<Run>; readonly wake?: Wake };

/** All that is known of one key. A key with nothing to remember has no record. */
interface KeyRecord<Run> {
  activity: Activity<Run>;
  /** When it runs next, and how many times in a row it has failed. */
  timer: Timer | undefined;
  /** Runs in a row that met a conflict. */
  conflicts: number;
  /** Decisions of an earlier owner that a writer may still be carrying out. The key does not run while there are any. */
  blocks: number;
}

export interface KeyOutputs {
  /** The key's timer has changed; `undefined` removes it. Call `due` when its time has come. */
  storeTimer(key: string, timer: Timer | undefined): void;
  /** A key that was owed no run is owed one now. */
  queued?(): void;
}

export interface RunEnd {
  readonly run: string;
  readonly outcome: RunOutcome;
  /** Of the run's last writes, if it had any. */
  readonly result?: Pick<Result, "status" | "message">;
}

const IDLE = { type: "idle" } as const;
const MOST_CAUSES = 16;

/**
 * Decides when each key of one partition runs. A key is queued once however often it is triggered, never runs twice at
 * once, and runs once more if it was triggered meanwhile. The worker, the test kit and `replay --events` all drive this
 * machine, and give it the time. docs/architecture.md has its diagram.
 */
export class KeyMachine<Run = never> {
  /** Keys that are owed a run, that sleep until a requeue, and whose last run failed. */
  readonly counts = { queued: 0, sleeping: 0, failing: 0 };
  #phase: Phase = "loading";
  #dirty = true;
  readonly #records = new Map<string, KeyRecord<Run>>();
  /** The records that are not idle, so that a checkpoint need not look at sleeping keys. Only `#update` changes it. */
  readonly #unfinished = new Map<string, KeyRecord<Run>>();

  /** The partitions of one controller share a queue. */
  constructor(
    private readonly queue: RunQueue<Run>,
    private readonly outputs: KeyOutputs,
  ) {}

  get phase(): Phase {
    return this.#phase;
  }

  /** Whether a successor would repeat or miss something if it started from the last checkpoint. */
  get dirty(): boolean {
    return this.#dirty;
  }

  get unfinishedCount(): number {
    return this.#unfinished.size;
  }

  running(): Work<Run>[] {
    return [...this.#unfinished.values()].flatMap(({ activity }) => (activity.type === "running" ? activity.work : []));
  }

  activityOf(key: string): Activity<Run>["type"] {
    return this.#records.get(key)?.activity.type ?? "idle";
  }

  timerOf(key: string): Timer | undefined {
    return this.#records.get(key)?.timer;
  }

  attemptOf(key: string): number {
    return this.timerOf(key)?.attempt ?? 0;
  }

  enter(phase: Exclude<Phase, "loading">): void {
    if (this.#phase === "closed") return;
    this.#phase = phase;
    if (phase === "active") for (const record of this.#unfinished.values()) this.#offer(record);
  }

  /** Takes in a timer that is already stored. */
  restoreTimer(timer: Timer): void {
    this.#update(timer.key, () => ({ timer }), { stored: true });
  }

  restore({ unfinished }: Pick<Checkpoint, "unfinished">, nowMs: number): void {
    for (const { key, cause, backlog } of unfinished) this.enqueue(key, cause, nowMs, backlog);
  }

  /** The keys that a successor must run, each with its first cause. The caller stores them. */
  checkpoint(): Checkpoint["unfinished"] {
    this.#dirty = false;
    return [...this.#unfinished].flatMap(([key, { activity }]) =>
      activity.type === "idle" ? [] : { key, cause: activity.work.causes[0], backlog: activity.work.backlog },
    );
  }

  /** What a controller's trigger asked for. */
  request(request: Request, cause: Cause, nowMs: number, backlog = false): void {
    const { key } = request;
    switch (request.type) {
      case "now":
        return this.enqueue(key, cause, nowMs, backlog);
      case "after":
        return this.wake(key, { dueAtMs: Math.ceil(nowMs + request.delayMs), cause });
      case "reset-backoff":
        return this.#update(key, ({ timer }) => (timer?.attempt ? { timer: { ...timer, attempt: 0 } } : {}));
    }
  }

  enqueue(key: string, cause: Cause, nowMs: number, backlog = false): void {
    this.#update(key, ({ activity }) => {
      const owed = owedBy(activity);
      owed?.causes.splice(MOST_CAUSES - 1, 1);
      owed?.causes.push(cause);
      if (owed && (backlog || !owed.backlog)) return {};
      // A fresh change moves a key out of the backlog. Its old place in the queue then no longer counts.
      const work: Work<Run> = owed
        ? { ...owed, backlog }
        : { machine: this, key, causes: [cause], queuedAtMs: nowMs, backlog };
      if (!owed) this.outputs.queued?.();
      return { activity: activity.type === "running" ? { ...activity, next: work } : { type: "waiting", work } };
    });
  }

  /** A delayed trigger. One that comes during a run outlasts the timer that the run replaces. */
  wake(key: string, wake: Wake): void {
    this.#update(key, ({ activity, timer }) => {
      const earliest = activity.type === "running" && wake.dueAtMs < (activity.wake?.dueAtMs ?? Infinity);
      return { timer: withWake(key, timer, wake), activity: earliest ? { ...activity, wake } : activity };
    });
  }

  /** The key's timer has come due. A run under way is about to replace it, so it is then of no effect. */
  due(key: string, nowMs: number): void {
    const timer = this.timerOf(key);
    if (timer && this.activityOf(key) !== "running") this.enqueue(key, timer.cause, nowMs);
  }

  /** Keeps a key from running until `unblock` has been called as often. */
  block(key: string): void {
    this.#update(key, ({ blocks }) => ({ blocks: blocks + 1 }));
  }

  unblock(key: string): void {
    this.#update(key, ({ blocks }) => ({ blocks: Math.max(0, blocks - 1) }));
  }

  /** For the queue, which keeps work in line after it has been started, replaced or blocked. */
  canStart(work: Work<Run>): boolean {
    const record = this.#records.get(work.key);
    return record !== undefined && this.#startable(record) === work;
  }

  /** For the queue. */
  start(work: Work<Run>): void {
    this.#update(work.key, () => ({ activity: { type: "running", work } }));
  }

  /** Ends the run of work that the queue handed out, once its writes are answered. Returns what becomes of the key. */
  finish(work: Work<Run>, { run, outcome, result }: RunEnd, nowMs: number): NextStep {
    const { key } = work;
    const conflicts = this.#records.get(key)?.conflicts ?? 0;
    const step = nextStep(outcome, result, { attempt: this.attemptOf(key), conflicts });
    this.#update(key, ({ activity, timer: before }) => {
      if (activity.type !== "running" || activity.work !== work) throw new Error(`${key} is not running this work.`);
      const timer = timerAfterRun(key, before, step, run, nowMs);
      const owed = activity.next ?? (step.type === "hand-over" ? { ...work, run: undefined } : undefined);
      return {
        activity: owed ? { type: "waiting", work: owed } : IDLE,
        timer: activity.wake ? withWake(key, timer, activity.wake) : timer,
        conflicts: result?.status === "conflict" || outcome.type === "conflict" ? conflicts + 1 : 0,
      };
    });
    if (step.type === "again") this.enqueue(key, { type: step.cause, run }, nowMs);
    return step;
  }

  /** The one place where a record changes. The counts, the queue and the stored timer follow from the change. */
  #update(
    key: string,
    change: (record: Readonly<KeyRecord<Run>>) => Partial<KeyRecord<Run>>,
    { stored = false } = {},
  ): void {
    if (this.#phase === "closed") return;
    const record = this.#records.get(key) ?? { activity: IDLE, timer: undefined, conflicts: 0, blocks: 0 };
    const [changes, timer, wasStartable] = [change(record), record.timer, this.#startable(record)];
    this.#count(record, -1);
    Object.assign(record, changes);
    this.#count(record, 1);
    this.#dirty = true;

    const idle = record.activity.type === "idle";
    if (idle) this.#unfinished.delete(key);
    else this.#unfinished.set(key, record);
    if (idle && !record.timer && record.conflicts + record.blocks === 0) this.#records.delete(key);
    else this.#records.set(key, record);
    if (this.#startable(record) !== wasStartable) this.#offer(record);
    if (record.timer !== timer && !stored) this.outputs.storeTimer(key, record.timer);
  }

  #count({ activity, timer }: KeyRecord<Run>, sign: 1 | -1): void {
    if (owedBy(activity)) this.counts.queued += sign;
    if (timer) this.counts[timer.error === undefined ? "sleeping" : "failing"] += sign;
  }

  #startable({ activity, blocks }: KeyRecord<Run>): Work<Run> | undefined {
    return this.#phase === "active" && blocks === 0 && activity.type === "waiting" ? activity.work : undefined;
  }

  #offer(record: KeyRecord<Run>): void {
    const work = this.#startable(record);
    if (work) this.queue.push(work);
  }
}

/** The run that a key is still to start. */
function owedBy<Run>(activity: Activity<Run>): Work<Run> | undefined {
  return activity.type === "waiting" ? activity.work : activity.type === "running" ? activity.next : undefined;
}
