import { BusError } from "../../libs/bus/errors.js";
import { nextStep } from "../../libs/core/keys/next-step.js";
import { WorkQueue, type Work } from "../../libs/core/keys/queue.js";
import type { Cause } from "../../libs/protocol/decision.js";
import { logEntrySchema } from "../../libs/protocol/event.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { formatDuration } from "../../libs/sdk/duration.js";
import { BLOCK_LIMIT_MS, withinBlockLimit } from "./block-guard.js";
import { LiveRun, type RunEnvironment, type Tombstone } from "./live-run.js";
import type { Partition } from "./partitions/partition.js";
import type { RunReporter } from "./run-reporter.js";
import type { Fold } from "./source-feed.js";

export interface SchedulerOptions extends RunEnvironment {
  readonly membership: Membership;
  readonly partitions: ReadonlyMap<number, Partition>;
  readonly folds: ReadonlyMap<string, Fold>;
  readonly reporter: RunReporter;
}

/** How long one turn of the event loop may spend starting runs. */
const TURN_MS = 20;
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** Runs one controller's queued keys, as many at once as its concurrency allows, and acts on how each run ends. */
export class Scheduler {
  readonly queue = new WorkQueue();
  runs = 0;
  /** Conflicts in a row, by key. */
  readonly #conflicts = new Map<string, number>();
  /** Last states that were fetched for keys without an object; `undefined` if the log has none. */
  readonly #fetched: [Work, Tombstone | undefined][] = [];
  readonly #idPrefix: string;
  #pumping = false;

  constructor(private readonly options: SchedulerOptions) {
    this.#idPrefix = `${options.membership.id.replace(/^.*-/, "")}${Math.random().toString(36).slice(2, 5)}-`;
  }

  enqueue(partition: Partition, key: string, cause: Cause, backlog = false): void {
    if (partition.state === "closed") return;
    if (!partition.unfinished.has(key)) partition.unfinished.set(key, { cause, backlog });
    partition.dirty = true;
    if (partition.state === "loading" || partition.state === "catching-up" || partition.blocked.has(key)) return;
    if (!this.queue.peek(key)) this.options.reporter.queued();
    this.queue.add(key, cause, backlog, Date.now());
    this.pump();
  }

  /** Queues what a partition noted before it could run. */
  resume(partition: Partition, keys: Iterable<string> = partition.unfinished.keys()): void {
    for (const key of keys) {
      const unfinished = partition.unfinished.get(key);
      if (unfinished) this.enqueue(partition, key, unfinished.cause, unfinished.backlog);
    }
  }

  /** Starts runs soon, if there are keys and free slots. */
  pump(): void {
    if (this.#pumping || this.queue.waiting + this.#fetched.length === 0) return;
    this.#pumping = true;
    setImmediate(() => {
      this.#pumping = false;
      try {
        this.#startRuns();
      } catch (error) {
        this.options.membership.fail(error);
      }
    });
  }

  #startRuns(): void {
    const { membership, folds, ledger, plan } = this.options;
    if (!membership.isFresh() || ledger.congested || ![...folds.values()].every((fold) => fold.listed)) return;
    if (this.#fetched.length === 0 && this.queue.running >= plan.concurrency) return;
    const deadlineMs = performance.now() + TURN_MS;
    const started: LiveRun[] = [];
    // A run that is over gives up its slot at once, so that one turn fills every slot and its writes share a message.
    let slots = plan.concurrency;
    const returned = withinBlockLimit(() => {
      for (let live = this.#next(slots); live; live = this.#next(slots)) {
        started.push(live);
        if (live.run.start().endedQuietly) slots++;
        if (performance.now() > deadlineMs) return this.pump();
      }
    });
    if (!returned) {
      const stuck = started.at(-1);
      if (!stuck || stuck.run.ended) throw new BusError("The worker was stalled while it started runs.");
      // The process may merely have been frozen, so only a repeat gets the long backoff.
      stuck.abort(
        stuck.attempt > 0 ? "blocked" : "timeout",
        `The run blocked the process for over ${formatDuration(BLOCK_LIMIT_MS)}. Move long computations into an effect that yields.`,
      );
      this.pump();
    }
    for (const live of started) membership.spawn(this.#finish(live));
  }

  /** The next run that can start now. */
  #next(slots: number): LiveRun | undefined {
    const { plan, partitions, folds, membership } = this.options;
    for (;;) {
      const fetched = this.#fetched.pop();
      const work = fetched?.[0] ?? (this.queue.running < slots ? this.queue.take() : undefined);
      if (!work) return undefined;
      const { key } = work;
      const partition = partitions.get(partitionOf(key));
      if (partition?.state !== "active" || partition.blocked.has(key)) {
        this.queue.done(key);
        continue;
      }
      if (!fetched && plan.definition.gone && !folds.get(plan.primary.source.id)?.store.get(key)) {
        membership.spawn(this.#fetchTombstone(work));
        continue;
      }
      partition.overlays.prune(key);
      const live = new LiveRun(
        this.#idPrefix + (this.runs++).toString(36),
        work,
        partition,
        this.options,
        fetched?.[1],
      );
      partition.running.set(key, live);
      partition.timers.beginRun(key);
      return live;
    }
  }

  async #fetchTombstone(work: Work): Promise<void> {
    const { plan, membership, folds } = this.options;
    const { id } = plan.primary.source;
    const { value: event, seq } = await membership.bus.events.read(subjects.event(id, work.key), logEntrySchema);
    const folded = seq <= (folds.get(id)?.store.position ?? 0);
    this.#fetched.push([work, event?.type === "delete" && folded ? { event, seq } : undefined]);
    this.pump();
  }

  async #finish(live: LiveRun): Promise<void> {
    const { plan, reporter } = this.options;
    const { key, partition, id: run } = live;
    const timeOut = (): void =>
      live.abort(
        "timeout",
        `The run passed its time limit of ${formatDuration(plan.timeoutMs)}. Raise \`timeout\` if it needs longer.`,
      );
    const timer = live.run.ended ? undefined : setTimeout(timeOut, Math.min(plan.timeoutMs, LONGEST_TIMEOUT_MS));
    const report = await live.run.report;
    clearTimeout(timer);
    const result = await live.commit(report);

    const conflicts = this.#conflicts.get(key) ?? 0;
    const step = nextStep(report.outcome, result, { attempt: live.attempt, conflicts });
    const conflicted = result?.status === "conflict" || report.outcome.type === "conflict";
    if (conflicted) this.#conflicts.set(key, conflicts + 1);
    else this.#conflicts.delete(key);
    const { change, writes, startedAtMs, work } = live;
    reporter.finished({
      run,
      key,
      change,
      report,
      writes,
      step,
      waitedMs: startedAtMs - work.queuedAtMs,
      tookMs: Date.now() - startedAtMs,
    });

    partition.running.delete(key);
    if (partition.state !== "closed") {
      if (result?.status === "fenced") throw new BusError(`This worker has lost a partition of ${plan.name}.`);
      partition.timers.endRun(key, step, run);
      if (step.type === "again") this.enqueue(partition, key, { type: step.cause, run });
      const [cause] = this.queue.peek(key)?.causes ?? [];
      if (cause) partition.unfinished.set(key, { cause, backlog: false });
      else if (step.type !== "hand-over") partition.unfinished.delete(key);
      partition.dirty = true;
      this.prune(partition, key);
    }
    this.queue.done(key);
    this.pump();
  }

  /** Lets go of responses that the log has caught up with. */
  prune(partition: Partition, key: string): void {
    const run = partition.running.has(key) ? undefined : partition.overlays.prune(key);
    if (run !== undefined) this.enqueue(partition, key, { type: "conflict", run });
  }
}
