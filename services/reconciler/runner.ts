import { primaryFor } from "../../libs/core/controller/plan.js";
import type { RunEnd } from "../../libs/core/keys/key-machine.js";
import { endsInConflict } from "../../libs/core/keys/next-step.js";
import { RunQueue, type Work } from "../../libs/core/keys/run-queue.js";
import type { Trial } from "../../libs/protocol/blame.js";
import { logEntrySchema } from "../../libs/protocol/event.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { ControllerFault, type ControllerScope } from "./controller-scope.js";
import { decodeOrSetAside } from "./feeds/sealed.js";
import { LiveRun, type RunEnvironment, type Tombstone } from "./live-run.js";
import type { MemoStore } from "./memo-store.js";
import type { Partition } from "./partitions/partition.js";
import type { RunReporter } from "./run-reporter.js";
import { TimeSlice } from "./time-slice.js";

export interface RunnerOptions extends RunEnvironment {
  readonly scope: ControllerScope;
  readonly partitions: ReadonlyMap<number, Partition>;
  readonly reporter: RunReporter;
  readonly memos: MemoStore;
}

/** Work that has a slot, with what it has had to wait for. */
interface Prepared {
  readonly work: Work<LiveRun>;
  /** For a key without an object: its last state, or `null` if the log has none. */
  readonly tombstone?: Tombstone | null;
  readonly trial?: Trial;
}

const NOT_STARTED = { run: "", outcome: { type: "aborted", reason: "handover", message: "" } } as const;

/** Runs the keys that the queue hands out, as many at once as the controller allows, and tells their machines the end. */
export class Runner {
  readonly queue = new RunQueue<LiveRun>(() => this.startSoon());
  /** Since the controller started on this worker. */
  runs = 0;
  /** Work that was taken from the queue and is not finished, but for the runs that are `waiting`. */
  slotsInUse = 0;
  /** Runs that wait for a limit. Each takes a slot again when its turn comes, even if none is free. */
  waiting = 0;
  readonly #prepared: Prepared[] = [];
  #startScheduled = false;

  constructor(private readonly options: RunnerOptions) {
    options.scope.signal.addEventListener("abort", () => {
      for (const { trial } of this.#prepared) if (trial) options.worker.trials.end(trial);
    });
  }

  /** Call it whenever something that held runs back may have changed. */
  startSoon(): void {
    if (this.#startScheduled || (this.queue.isEmpty && this.#prepared.length === 0)) return;
    this.#startScheduled = true;
    this.options.scope.clock.soon(() => {
      this.#startScheduled = false;
      try {
        this.#startRuns();
      } catch (error) {
        this.options.scope.fail(error);
      }
    });
  }

  /** Lets go of the responses to a key's writes that the log has caught up with. */
  pruneOverlay({ keys, overlays }: Partition, key: string): void {
    const run = keys.activityOf(key) === "running" ? undefined : overlays.prune(key);
    if (run !== undefined) keys.enqueue(key, { type: "conflict", run }, this.options.scope.clock.nowMs());
  }

  #startRuns(): void {
    const { scope, view, decisions, plan, platform, worker } = this.options;
    if (!scope.membership.isFresh() || decisions.recorder.congested || !view.listed) return;
    const slice = new TimeSlice(scope.clock);
    // A run that is over gives up its slot at once, so that one turn fills every slot and its writes share a message.
    let slots = plan.concurrency;
    for (let next = this.#next(slots); next; next = this.#next(slots)) {
      const { work, partition, tombstone, trial } = next;
      partition.overlays.prune(work.key);
      this.runs++;
      const live = (work.run = new LiveRun(worker.newRunId(), work, partition, this.options, tombstone ?? undefined));
      if (plan.limits.size > 0) live.onWait = this.#onWait;
      platform.attribute({ controller: plan.name, key: live.key }, () => live.run.start());
      scope.spawn(this.#finish(live, trial));
      if (live.run.endedQuietly) slots++;
      if (slice.isOver) return this.startSoon();
    }
  }

  readonly #onWait = (waiting: boolean): void => {
    this.waiting += waiting ? 1 : -1;
    this.slotsInUse -= waiting ? 1 : -1;
    if (waiting) this.startSoon();
  };

  /** The next work that can start now. */
  #next(slots: number): (Prepared & { readonly partition: Partition }) | undefined {
    const { plan, partitions, view, scope, worker } = this.options;
    for (;;) {
      let next = this.#prepared.shift();
      const work = next?.work ?? (this.slotsInUse < slots ? this.queue.take() : undefined);
      if (!work) return undefined;
      if (!next) this.slotsInUse++;
      next ??= { work };
      const { key, machine } = work;
      const partition = partitions.get(partitionOf(key));
      const isGone = (): boolean => !view.caches.get(primaryFor(plan, key).source.id)?.store.get(key);
      if (!partition || machine.phase !== "active") {
        machine.finish(work, NOT_STARTED, scope.clock.nowMs());
        this.slotsInUse--;
        if (next.trial) worker.trials.end(next.trial);
      } else if (partition.suspects.has(key)) {
        const trial: Trial = { controller: plan.name, key, alone: partition.suspects.get(key) || undefined };
        partition.suspects.delete(key);
        worker.trials.begin(trial, () => this.#ready({ work, trial }));
      } else if (plan.definition.gone && next.tombstone === undefined && isGone())
        scope.spawn(this.#fetchTombstone(next));
      else return { ...next, partition };
    }
  }

  #ready(prepared: Prepared): void {
    const { scope, worker } = this.options;
    if (scope.signal.aborted) return prepared.trial && worker.trials.end(prepared.trial);
    this.#prepared.push(prepared);
    this.startSoon();
  }

  async #fetchTombstone(prepared: Prepared): Promise<void> {
    const { plan, scope, view } = this.options;
    const { id } = primaryFor(plan, prepared.work.key).source;
    const message = await scope.bus.events.last(subjects.event(id, prepared.work.key));
    const event = message && (await decodeOrSetAside(scope.bus.events, message, logEntrySchema));
    const seq = message?.seq ?? 0;
    const folded = seq <= (view.caches.get(id)?.store.position ?? 0);
    this.#ready({ ...prepared, tombstone: event?.type === "delete" && folded ? { event, seq } : null });
  }

  async #finish(live: LiveRun, trial: Trial | undefined): Promise<void> {
    const { plan, reporter, memos, scope, worker } = this.options;
    const { clock } = scope;
    const { key, partition, work, id: run } = live;
    const report = await live.ended();
    if (trial) worker.trials.end(trial);
    const answer = (await live.commit(report)) ?? report.stopped;
    // The API server quotes the values that it refuses, and its message goes into the timer and the log.
    const redact = (message: string): string => live.run.redact(message);
    const result = answer?.message === undefined ? answer : { ...answer, message: redact(answer.message) };

    const nowMs = clock.nowMs();
    const { change, writes, startedAtMs } = live;
    const { keys, probation } = partition;
    const { outcome, phase } = report;
    const end: RunEnd = { run, outcome, phase, result, idle: writes === 0, onTrial: probation?.revision };
    const step = keys.finish(work, end, nowMs);
    if (plan.rosters.length > 0) partition.needs.finish(key, report, keys.timerOf(key));
    memos.note(live, report, step.type === "again" ? 0 : "delayMs" in step ? step.delayMs : undefined);
    const times = { waitedMs: startedAtMs - work.queuedAtMs, tookMs: nowMs - startedAtMs };
    reporter.finished({ run, key, change, report, writes, step, redact, ...times });
    if (keys.phase === "closed") partition.onLateEnd?.(live, end);
    else if (result?.status === "fenced")
      throw new ControllerFault(`This worker has lost a partition of ${plan.name}.`);
    else this.pruneOverlay(partition, key);
    if (probation) {
      const met = endsInConflict(outcome, result) ? live.met : undefined;
      probation.ran(key, { again: step.type === "again" || step.type === "hand-over", met }, clock.monotonicMs());
      if (probation.regression !== undefined || keys.unfinishedCount === 0) scope.look();
    }
    // Work that has waited is in the old generation, and would keep all of the run alive until a full collection.
    work.run = undefined;
    this.slotsInUse--;
    this.startSoon();
  }
}
