import { isPrimary, primaryFor, type Plan } from "../../core/controller/plan.js";
import { KeyMachine } from "../../core/keys/key-machine.js";
import { Needs } from "../../core/keys/needs.js";
import type { NextStep } from "../../core/keys/next-step.js";
import { RunQueue, type Work } from "../../core/keys/run-queue.js";
import { route } from "../../core/keys/routing.js";
import type { Request } from "../../core/keys/triggers.js";
import { callId } from "../../core/run/memo.js";
import { seededRandom } from "../../core/run/random.js";
import type { RunHost } from "../../core/run/run-host.js";
import type { RunReport } from "../../core/run/run.js";
import type { Store } from "../../core/view/store.js";
import type { Cause } from "../../protocol/decision.js";
import { keyOf } from "../../protocol/key.js";
import { rosterOf } from "../../protocol/roster.js";
import type { Source } from "../../protocol/source.js";
import type { Timer } from "../../protocol/timer.js";
import type { Log } from "../../sdk/context.js";
import type { KubeObject } from "../../sdk/object.js";
import type { WatchEvent } from "../../sdk/predicate.js";
import { quietLog } from "../replay/quiet-log.js";
import { PlannedRun, type RunSurroundings, type Unanswered } from "./planned-run.js";

/** What became of one key. */
export interface KeyOutcome {
  runs: number;
  /** After its last run. */
  step?: NextStep;
  /** Its last run's, if that could not be taken to its end. It is then run no more. */
  unanswered?: Unanswered;
  reverted?: Unanswered;
  /** It was still owed a run when the plan gave up. */
  restless?: true;
  lastSeen?: true;
  /** Of all its runs. */
  hidden: RunReport["hidden"];
  /** The names of the effects that it calls, by call. */
  readonly effects: Map<string, string>;
  /** Each as its type and reason. */
  readonly events: Set<string>;
}

export interface WorkerSurroundings extends RunSurroundings {
  readonly timers: ReadonlyMap<string, Timer>;
  nowMs(): number;
  /** How many steps objects have made so far. */
  steps(): number;
}

/** Nothing reads why a key was queued. */
const CAUSE: Cause = { type: "manual" };
const MOST_RETRIES = 3;

/** The object as if its spec, labels and annotations had just been edited. */
function updateOf(object: KubeObject): WatchEvent {
  const { labels, annotations, generation, ...rest } = object.metadata;
  const metadata = { ...rest, generation: generation && generation - 1, resourceVersion: "0" };
  return { type: "update", old: { ...object, metadata }, object };
}

/** One controller in a plan. It runs a key when it is told to. */
export class PlannedWorker {
  readonly plan: Plan;
  readonly outcomes = new Map<string, KeyOutcome>();
  /** The keys that a deploy runs at once. */
  readonly started = new Set<string>();
  /** The objects of the `for` kind that no trigger accepts, and that have no timer. */
  readonly ignored = new Set<string>();
  /** What triggers have thrown. */
  readonly triggerErrors = new Set<string>();
  readonly #queue = new RunQueue();
  readonly #keys: KeyMachine;
  readonly #needs = new Needs();
  readonly #tombstones = new Map<string, RunHost["tombstone"]>();
  /** The keys that a timer, a delayed trigger or an edit would run some time. */
  readonly #later = new Set<string>();
  /** By key: the count of steps when its last run failed. */
  readonly #failed = new Map<string, number>();
  /** By key: when it wants to go on with what it has begun. */
  readonly #requeued = new Map<string, number>();
  readonly #random = seededRandom(1);
  readonly #log: Log = {
    ...quietLog,
    error: (first: unknown, message?: string) => void this.triggerErrors.add(message ?? String(first)),
  };

  constructor(private readonly surroundings: WorkerSurroundings) {
    this.plan = surroundings.plan;
    this.#keys = new KeyMachine(this.#queue, { storeTimer: () => undefined }, this.plan.timing);
    this.#keys.enter("active");
  }

  get queued(): number {
    return this.#keys.counts.queued;
  }

  /** The earliest time in `#requeued`. */
  get nextRequeueMs(): number {
    return [...this.#requeued.values()].reduce((a, b) => Math.min(a, b), Infinity);
  }

  /** As a new revision does: every object arrives as a create, and the timers are kept. */
  start(): void {
    const { views, timers, nowMs } = this.surroundings;
    for (const timer of timers.values()) {
      const { key, dueAtMs, quarantined } = timer;
      this.#keys.restoreTimer({ ...timer, quarantined: undefined });
      if (quarantined !== undefined)
        this.#outcomeOf(key).unanswered = { reason: "its last run ended a worker, so the plan does not run it" };
      else if (dueAtMs === undefined) continue;
      else if (dueAtMs <= nowMs()) this.#request({ type: "now", key });
      else this.#later.add(key);
    }
    for (const [source, object] of views.objects()) this.#trigger(source, { type: "create", object });
    for (const key of this.#keys.unfinishedKeys()) this.started.add(key);
    for (const [source, object] of views.objects()) {
      const key = keyOf(object.metadata);
      if (!isPrimary(this.plan, source.id) || this.started.has(key) || this.#later.has(key) || this.outcomes.has(key))
        continue;
      const isAccepted = this.#route(source, updateOf(object)).some(({ type }) => type !== "reset-backoff");
      (isAccepted ? this.#later : this.ignored).add(key);
    }
  }

  /** Queues the keys that are owed a run some time. */
  startLater(): void {
    for (const key of this.#later) this.#request({ type: "now", key });
  }

  /** Queues the keys that have failed before the latest change, and those whose requeue is due. */
  retry(): void {
    const { steps, nowMs } = this.surroundings;
    for (const [key, at] of this.#failed) if (at < steps()) this.#request({ type: "now", key });
    for (const [key, dueAtMs] of this.#requeued) if (dueAtMs <= nowMs()) this.#request({ type: "now", key });
  }

  changed(type: WatchEvent["type"], object: KubeObject): void {
    for (const [source, event] of this.surroundings.views.fold(type, object)) {
      if (event.type === "delete" && isPrimary(this.plan, source.id))
        this.#tombstones.set(keyOf(object.metadata), type === "delete" ? { object } : { object, unselected: true });
      this.#trigger(source, event);
    }
  }

  /** `undefined` if no key is queued. */
  runNext(): Promise<void> | undefined {
    const work = this.#queue.take();
    return work && this.#run(work);
  }

  /** Runs none of the keys that are queued. */
  abandon(): void {
    for (let work = this.#queue.take(); work; work = this.#queue.take()) {
      this.#outcomeOf(work.key).restless = true;
      this.#forget(work.key);
      this.#keys.finish(work, { run: "", outcome: { type: "done" } }, this.surroundings.nowMs());
    }
  }

  async #run(work: Work): Promise<void> {
    const { key } = work;
    const { views, nowMs, steps } = this.surroundings;
    const outcome = this.#outcomeOf(key);
    const tombstone = this.#tombstones.get(key) ?? views.tombstoneOf(primaryFor(this.plan, key).source, key);
    this.#forget(key);
    if (outcome.unanswered) return void this.#keys.finish(work, { run: "", outcome: { type: "done" } }, nowMs());
    const run = new PlannedRun(this.surroundings, key, outcome.runs++, this.#keys.attemptOf(key), nowMs(), tombstone);
    run.need = (topic) => this.#needs.add(key, topic);
    const { report, result } = await run.play();
    this.#needs.finish(key, report, undefined);
    const { phase, hidden } = report;
    if (this.plan.sensitive) outcome.hidden = hidden && outcome.hidden && [...new Set([...outcome.hidden, ...hidden])];
    for (const effect of run.answered) outcome.effects.set(callId(effect), effect.name);
    for (const { type, reason } of run.events) outcome.events.add(`${type} ${reason}`);
    if (run.lastSeen) outcome.lastSeen = true;
    outcome.unanswered = run.unanswered;
    outcome.reverted ??= run.reverted;
    const end = run.unanswered ? { outcome: { type: "done" as const } } : { outcome: report.outcome, result };
    const step = (outcome.step = this.#keys.finish(work, { run: "", phase, ...end }, nowMs()));
    if (step.type === "sleep" && run.changed) this.#requeued.set(key, nowMs() + step.delayMs);
    const failures = this.#keys.attemptOf(key) - (this.surroundings.timers.get(key)?.attempt ?? 0);
    if (step.type === "retry" && failures <= MOST_RETRIES) this.#failed.set(key, steps());
  }

  #forget(key: string): void {
    for (const keys of [this.#later, this.#failed, this.#requeued, this.ignored]) keys.delete(key);
  }

  #outcomeOf(key: string): KeyOutcome {
    const outcome = this.outcomes.get(key) ?? { runs: 0, hidden: [], effects: new Map(), events: new Set() };
    this.outcomes.set(key, outcome);
    return outcome;
  }

  #route(source: Source, event: WatchEvent): readonly Request[] {
    const { views, nowMs } = this.surroundings;
    const view = (wanted: Source): Store => {
      const found = views.of(wanted);
      if (typeof found === "string") throw new Error(found);
      return found;
    };
    const partitions = [{ needs: this.#needs, keys: this.#keys }];
    const host = { view, log: this.#log, nowMs, random: this.#random, partitions: () => partitions };
    // Without its roster, an event counts for nothing. That is among the gaps.
    if (source.across && typeof views.of(rosterOf(source)) === "string") return [];
    return route(this.plan, host, source.id, event).requests;
  }

  #trigger(source: Source, event: WatchEvent): void {
    for (const request of this.#route(source, event)) this.#request(request);
  }

  #request(request: Request): void {
    const { unanswered, restless } = this.outcomes.get(request.key) ?? {};
    if (unanswered || restless) return;
    if (request.type !== "after") this.#keys.request(request, CAUSE, this.surroundings.nowMs());
    else this.#later.add(request.key);
  }
}
