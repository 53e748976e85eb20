import type { Cause, RunOutcome, RunRecord } from "../../protocol/decision.js";
import type { Result } from "../../protocol/result.js";
import type { Checkpoint } from "../../protocol/state.js";
import type { Timer } from "../../protocol/timer.js";
import { Backlog, type Place } from "./backlog.js";
import { IDLE, isBlank, isQuarantined, newRecord, owedBy, type Activity, type KeyRecord } from "./key-record.js";
import { BLOCKED_BACKOFF_MS, DEFAULT_BACKOFF, nextStep, type NextStep } from "./next-step.js";
import type { RunQueue, Work } from "./run-queue.js";
import { timerAfterCrash, timerAfterRun, withResync, withWake, type Wake } from "./timer-rules.js";
import type { Request } from "./triggers.js";

/**
 * `loading`: events are not looked at. `catching-up`: triggers are noted. `active`: keys run as well.
 * `releasing`: no new run starts. `closed`: the last checkpoint is taken, and no input counts any more.
 */
export type Phase = "loading" | "catching-up" | "active" | "releasing" | "closed";

export interface KeyOutputs {
  /** The key's timer has changed; `undefined` removes it. Call `due` when its time has come. */
  storeTimer(key: string, timer: Timer | undefined): void;
  /** A key that was owed no run is owed one now. */
  queued?(): void;
  /** Where a successor could find the trigger at hand again. Without a place, its key is named in the checkpoint. */
  place?(): Place | undefined;
}

export interface RunEnd {
  readonly run: string;
  readonly outcome: RunOutcome;
  /** Only a run of `reconcile` is followed by a resync. In doubt, it was one. */
  readonly phase?: RunRecord["phase"];
  /** Of the run's last writes, if it had any. */
  readonly result?: Pick<Result, "status" | "message">;
  /** It wrote nothing, so the key is slowed down if it keeps asking to run again at once. */
  readonly idle?: boolean;
  /** The run's revision, during its gradual rollout. */
  readonly onTrial?: string;
}

const MOST_CAUSES = 16;

/**
 * Decides when each key of one partition runs. A key is queued once however often it is triggered, never runs twice at
 * once, and runs once more if it was triggered meanwhile. The worker, the test kit, `plan` and `replay --events` all
 * drive this machine, and give it the time. docs/architecture.md has its diagram.
 */
export class KeyMachine<Run = never> {
  /** Keys that are owed a run, that sleep until a requeue, whose last run failed, and whose last run ended a worker. */
  readonly counts = { queued: 0, sleeping: 0, failing: 0, quarantined: 0 };
  /** The unfinished keys that are not named. Only this machine changes it. */
  readonly backlog = new Backlog();
  #phase: Phase = "loading";
  #dirty = false;
  readonly #records = new Map<string, KeyRecord<Run>>();
  /** The records that are not idle, so that a takeover need not look at sleeping keys. Only `#update` changes it. */
  readonly #unfinished = new Map<string, KeyRecord<Run>>();
  /** The unfinished keys that no cursor stands for, so that a checkpoint need not look at the backlog. */
  readonly #named = new Set<string>();

  /** The partitions of one controller share a queue. */
  constructor(
    private readonly queue: RunQueue<Run>,
    private readonly outputs: KeyOutputs,
    private readonly timing = DEFAULT_BACKOFF,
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
    return [...this.#named].flatMap((key) => {
      const activity = this.#records.get(key)?.activity;
      return activity?.type === "running" ? activity.work : [];
    });
  }

  unfinishedKeys(): string[] {
    return [...this.#unfinished.keys()];
  }

  timers(): Timer[] {
    return [...this.#records.values()].flatMap(({ timer }) => timer ?? []);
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
    const { dueAtMs, cause } = timer;
    this.#update(
      timer.key,
      ({ activity }) => {
        // A delayed trigger may have come during a run that was adopted, and must then outlast it.
        const isTrigger = cause.type === "event" || cause.type === "manual";
        const wakes = activity.type === "running" && dueAtMs !== undefined && isTrigger;
        return { timer, activity: wakes ? { ...activity, wake: { dueAtMs, cause } } : activity };
      },
      { stored: true },
    );
  }

  restore({ unfinished }: Pick<Checkpoint, "unfinished">, nowMs: number): void {
    for (const { key, cause, backlog, run } of unfinished) {
      const activity = this.#records.get(key)?.activity;
      const settled = run !== undefined && activity?.type === "running" && activity.work.outlasts === run;
      if (!settled) this.enqueue(key, cause, nowMs, backlog);
    }
  }

  /** Counts a key as running while an earlier owner finishes this run of it. Call it before any trigger or `due`. */
  adopt(key: string, run: string, nowMs: number): Work<Run> {
    const causes: Work["causes"] = [{ type: "conflict", run }];
    const work: Work<Run> = { machine: this, key, causes, queuedAtMs: nowMs, backlog: false, outlasts: run };
    this.start(work);
    return work;
  }

  /** The key's code ended a worker of this revision. It waits for its timer now, whatever it was owed. */
  quarantine(key: string, crash: { readonly error: string; readonly revision: string }, nowMs: number): void {
    this.#update(key, ({ activity, timer }) =>
      activity.type === "running" ? {} : { activity: IDLE, timer: timerAfterCrash(key, timer, crash, nowMs) },
    );
  }

  /** Runs the keys that other revisions have quarantined, since this one may have the fix. */
  pardon(revision: string, nowMs: number): void {
    for (const timer of this.counts.quarantined > 0 ? this.timers() : []) {
      if ((timer.quarantined ?? revision) === revision) continue;
      this.#update(timer.key, () => ({ timer: { ...timer, quarantined: undefined } }));
      this.enqueue(timer.key, timer.cause, nowMs);
    }
  }

  /** Someone has edited the key's object, perhaps to mend it. A long quarantine is cut to the length of the first. */
  edited(key: string, cause: Cause, nowMs: number): void {
    const timer = this.timerOf(key);
    if (timer?.quarantined === undefined) return;
    this.#update(key, () => ({ timer: withWake(key, timer, { dueAtMs: nowMs + BLOCKED_BACKOFF_MS, cause }) }));
  }

  /** The keys that a successor must run, each with its first cause. The caller stores them, and the backlog's cursors. */
  checkpoint(): Checkpoint["unfinished"] {
    this.#dirty = false;
    return [...new Set([...this.#named, ...this.backlog.few()])].flatMap((key) => {
      const { activity = IDLE, timer } = this.#records.get(key) ?? {};
      if (activity.type === "idle") return [];
      const { causes, backlog, outlasts } = activity.work;
      // A delayed trigger leaves no trace in a timer that was due earlier, so the successor must run the key for it.
      const wake = activity.type === "running" ? activity.wake : undefined;
      const owed = owedBy(activity) ?? (wake && wake.cause !== timer?.cause);
      const running = activity.type === "running" && { running: true as const };
      return { key, cause: causes[0], backlog, ...(outlasts !== undefined && !owed && { run: outlasts }), ...running };
    });
  }

  /** No cursor leads to this key any more. */
  name(key: string): void {
    if (!this.#unfinished.has(key)) return;
    this.backlog.remove(key);
    this.#named.add(key);
    this.#dirty = true;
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
    if (!this.#isQuarantined(key)) this.#owe(key, cause, nowMs, backlog);
  }

  #owe(key: string, cause: Cause, nowMs: number, backlog: boolean): void {
    const wasNamed = this.#named.has(key);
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
    const activity = this.#records.get(key)?.activity;
    if (!backlog || activity?.type !== "waiting" || !activity.work.backlog || this.backlog.isSureOf(key)) return;
    const place = this.outputs.place?.();
    // A named key is owed a run for reasons that its place does not show, so that must lead to it whatever happens.
    if (!place || (wasNamed && !(place.sure && place.type === "start"))) return this.name(key);
    this.backlog.add(key, place);
    this.#named.delete(key);
  }

  /** A delayed trigger. One that comes during a run outlasts the timer that the run replaces. */
  wake(key: string, wake: Wake): void {
    if (this.#isQuarantined(key) && (wake.cause.type !== "manual" || wake.cause.outside)) return;
    this.#update(key, ({ activity, timer }) => {
      const earliest = activity.type === "running" && wake.dueAtMs < (activity.wake?.dueAtMs ?? Infinity);
      return { timer: withWake(key, timer, wake), activity: earliest ? { ...activity, wake } : activity };
    });
  }

  /** The key's timer has come due. A run under way is about to replace it, so it is then of no effect. */
  due(key: string, nowMs: number): void {
    const timer = this.timerOf(key);
    if (timer && this.activityOf(key) !== "running") this.#owe(key, timer.cause, nowMs, false);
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
  finish(work: Work<Run>, end: RunEnd, nowMs: number): NextStep {
    const { key } = work;
    const { run, outcome, result } = end;
    const { conflicts = 0, repeats = 0 } = this.#records.get(key) ?? {};
    const repeated = end.idle === true && outcome.type === "requeue" && outcome.afterMs === 0;
    const history = { attempt: this.attemptOf(key), conflicts, repeats: repeated ? repeats : 0 };
    const step = nextStep(outcome, result, history, this.timing);
    const isOver = step.type !== "again" && step.type !== "hand-over";
    const periodMs = isOver && (end.phase ?? "reconcile") === "reconcile" ? this.timing.resyncMs : undefined;
    this.#update(key, ({ activity, timer: before }) => {
      if (activity.type !== "running" || activity.work !== work) throw new Error(`${key} is not running this work.`);
      const left = timerAfterRun(key, before, step, end, nowMs);
      const timer = periodMs === undefined ? left : withResync(key, left, { before, run, periodMs }, nowMs);
      const owed =
        activity.next ?? (step.type === "hand-over" ? { ...work, run: undefined, outlasts: undefined } : undefined);
      return {
        activity: owed ? { type: "waiting", work: owed } : IDLE,
        timer: activity.wake ? withWake(key, timer, activity.wake) : timer,
        conflicts: result?.status === "conflict" || outcome.type === "conflict" ? conflicts + 1 : 0,
        repeats: repeated ? repeats + 1 : 0,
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
    const record = this.#records.get(key) ?? newRecord<Run>();
    const [changes, timer, wasStartable] = [change(record), record.timer, this.#startable(record)];
    this.#count(record, -1);
    Object.assign(record, changes);
    this.#count(record, 1);
    this.#dirty ||= !stored;

    const { activity } = record;
    if (activity.type === "idle") this.#unfinished.delete(key);
    else this.#unfinished.set(key, record);
    if (activity.type !== "waiting" || !activity.work.backlog) this.backlog.remove(key);
    if (activity.type === "idle") this.#named.delete(key);
    else if (!this.backlog.has(key)) this.#named.add(key);
    if (isBlank(record)) this.#records.delete(key);
    else this.#records.set(key, record);
    if (this.#startable(record) !== wasStartable) this.#offer(record);
    if (record.timer !== timer && !stored) this.outputs.storeTimer(key, record.timer);
  }

  #count({ activity, timer }: KeyRecord<Run>, sign: 1 | -1): void {
    if (owedBy(activity)) this.counts.queued += sign;
    if (timer) this.counts[timer.error === undefined ? "sleeping" : "failing"] += sign;
    if (timer?.quarantined !== undefined) this.counts.quarantined += sign;
  }

  #isQuarantined(key: string): boolean {
    const record = this.counts.quarantined > 0 ? this.#records.get(key) : undefined;
    return record !== undefined && isQuarantined(record);
  }

  #startable({ activity, blocks }: KeyRecord<Run>): Work<Run> | undefined {
    return this.#phase === "active" && blocks === 0 && activity.type === "waiting" ? activity.work : undefined;
  }

  #offer(record: KeyRecord<Run>): void {
    const work = this.#startable(record);
    if (work) this.queue.push(work);
  }
}
