import { BusError } from "../../libs/bus/errors.js";
import { RunQueue, type Work } from "../../libs/core/keys/run-queue.js";
import type { SourceCache } from "../../libs/core/view/source-cache.js";
import { logEntrySchema } from "../../libs/protocol/event.js";
import { partitionOf } from "../../libs/protocol/key.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { formatDuration } from "../../libs/sdk/duration.js";
import { LiveRun, type RunEnvironment, type Tombstone } from "./live-run.js";
import type { Partition } from "./partitions/partition.js";
import type { RunReporter } from "./run-reporter.js";

export interface RunnerOptions extends RunEnvironment {
  readonly membership: Membership;
  readonly partitions: ReadonlyMap<number, Partition>;
  readonly caches: ReadonlyMap<string, SourceCache>;
  readonly reporter: RunReporter;
}

/** How long one turn of the event loop may spend starting runs. */
const TURN_MS = 20;
/** Shorter than a lease, so that a controller stuck in a loop does not cost the worker its partitions. */
const BLOCK_LIMIT_MS = 2000;
const NOT_STARTED = { run: "", outcome: { type: "aborted", reason: "handover", message: "" } } as const;

/** Runs the keys that the queue hands out, as many at once as the controller allows, and tells their machines the end. */
export class Runner {
  readonly queue = new RunQueue<LiveRun>(() => this.startSoon());
  /** Since this worker joined. */
  runs = 0;
  /** Work that was taken from the queue and is not finished. */
  slotsInUse = 0;
  /** Work for keys without an object, with the last state that was fetched for it if the log has one. */
  readonly #fetched: [Work<LiveRun>, Tombstone | undefined][] = [];
  readonly #idPrefix: string;
  #startScheduled = false;

  constructor(private readonly options: RunnerOptions) {
    const { id, platform } = options.membership;
    this.#idPrefix = `${id.replace(/^.*-/, "")}${platform.random().toString(36).slice(2, 5)}-`;
  }

  /** Call it whenever something that held runs back may have changed. */
  startSoon(): void {
    if (this.#startScheduled || (this.queue.isEmpty && this.#fetched.length === 0)) return;
    this.#startScheduled = true;
    this.options.membership.clock.soon(() => {
      this.#startScheduled = false;
      try {
        this.#startRuns();
      } catch (error) {
        this.options.membership.fail(error);
      }
    });
  }

  /** Lets go of the responses to a key's writes that the log has caught up with. */
  pruneOverlay({ keys, overlays }: Partition, key: string): void {
    const run = keys.activityOf(key) === "running" ? undefined : overlays.prune(key);
    if (run !== undefined) keys.enqueue(key, { type: "conflict", run }, this.options.membership.clock.nowMs());
  }

  #startRuns(): void {
    const { membership, caches, decisions, plan } = this.options;
    const { clock, platform } = membership;
    if (!membership.isFresh() || decisions.recorder.congested || ![...caches.values()].every(({ listed }) => listed))
      return;
    if (this.#fetched.length === 0 && this.slotsInUse >= plan.concurrency) return;
    const deadlineMs = clock.monotonicMs() + TURN_MS;
    const started: LiveRun[] = [];
    // A run that is over gives up its slot at once, so that one turn fills every slot and its writes share a message.
    let slots = plan.concurrency;
    let inController: LiveRun | undefined;
    const returned = platform.runWithin(BLOCK_LIMIT_MS, () => {
      for (let live = this.#next(slots); live; live = this.#next(slots)) {
        started.push(live);
        inController = live;
        platform.attribute({ controller: plan.name, key: live.key }, () => live.run.start());
        inController = undefined;
        if (live.run.endedQuietly) slots++;
        if (clock.monotonicMs() > deadlineMs) return this.startSoon();
      }
    });
    if (!returned) {
      // A frozen process is stopped at any statement. Outside a controller's code, that can leave a key taken from the
      // queue with no run to finish it, so nothing that this worker holds can be trusted.
      const stuck = inController;
      if (!stuck || stuck.run.ended) throw new BusError("The worker was stalled while it started runs.");
      // The process may merely have been frozen, so only a repeat gets the long backoff.
      stuck.abort(
        stuck.attempt > 0 ? "blocked" : "timeout",
        `The run blocked the process for over ${formatDuration(BLOCK_LIMIT_MS)}. Move long computations into an effect that yields.`,
      );
      this.startSoon();
    }
    for (const live of started) membership.spawn(this.#finish(live));
  }

  /** The next run that can start now. */
  #next(slots: number): LiveRun | undefined {
    const { plan, partitions, caches, membership } = this.options;
    for (;;) {
      const fetched = this.#fetched.pop();
      const work = fetched?.[0] ?? (this.slotsInUse < slots ? this.queue.take() : undefined);
      if (!work) return undefined;
      if (!fetched) this.slotsInUse++;
      const { key, machine } = work;
      const partition = partitions.get(partitionOf(key));
      if (!partition || machine.phase !== "active") {
        machine.finish(work, NOT_STARTED, membership.clock.nowMs());
        this.slotsInUse--;
      } else if (!fetched && plan.definition.gone && !caches.get(plan.primary.source.id)?.store.get(key)) {
        membership.spawn(this.#fetchTombstone(work));
      } else {
        partition.overlays.prune(key);
        const id = this.#idPrefix + (this.runs++).toString(36);
        return (work.run = new LiveRun(id, work, partition, this.options, fetched?.[1]));
      }
    }
  }

  async #fetchTombstone(work: Work<LiveRun>): Promise<void> {
    const { plan, membership, caches } = this.options;
    const { id } = plan.primary.source;
    const { value: event, seq } = await membership.bus.events.read(subjects.event(id, work.key), logEntrySchema);
    const folded = seq <= (caches.get(id)?.store.position ?? 0);
    this.#fetched.push([work, event?.type === "delete" && folded ? { event, seq } : undefined]);
    this.startSoon();
  }

  async #finish(live: LiveRun): Promise<void> {
    const { plan, reporter, membership } = this.options;
    const { clock } = membership;
    const { key, partition, work, id: run } = live;
    const timeOut = (): void =>
      live.abort(
        "timeout",
        `The run passed its time limit of ${formatDuration(plan.timeoutMs)}. Raise \`timeout\` if it needs longer.`,
      );
    const cancelTimeout = live.run.ended ? undefined : clock.after(plan.timeoutMs, timeOut);
    const report = await live.run.report;
    cancelTimeout?.();
    const result = await live.commit(report);

    const nowMs = clock.nowMs();
    const step = partition.keys.finish(work, { run, outcome: report.outcome, result }, nowMs);
    const { change, writes, startedAtMs } = live;
    const times = { waitedMs: startedAtMs - work.queuedAtMs, tookMs: nowMs - startedAtMs };
    reporter.finished({ run, key, change, report, writes, step, ...times });
    if (partition.keys.phase !== "closed") {
      if (result?.status === "fenced") throw new BusError(`This worker has lost a partition of ${plan.name}.`);
      this.pruneOverlay(partition, key);
    }
    this.slotsInUse--;
    this.startSoon();
  }
}
