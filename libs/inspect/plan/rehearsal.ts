// Runs one configuration on a snapshot until nothing changes.
import { kindsOf } from "../../core/controller/conversion.js";
import type { Plan } from "../../core/controller/plan.js";
import type { KubeObject } from "../../sdk/object.js";
import type { EffectResults } from "./effect-results.js";
import { idOf, KnownCluster } from "./known-cluster.js";
import { PlannedServer, type Step } from "./planned-server.js";
import { PlannedViews } from "./planned-views.js";
import { PlannedWorker } from "./planned-worker.js";
import type { Snapshot } from "./snapshot.js";

/** An object that the plan has written. */
export interface Touched extends Pick<Step, "before" | "collected"> {
  readonly cluster: string;
  /** In any of its states. */
  readonly object: KubeObject;
  after: KubeObject | undefined;
  doubt?: string;
  /** The keys whose runs wrote it, the first one first. */
  readonly by: Map<string, { readonly worker: PlannedWorker; readonly key: string }>;
  /** No run that the deploy itself causes writes it. */
  readonly later: boolean;
}

export interface RehearsalOptions {
  /** Their webhooks admit the writes, even if they are not run. */
  readonly others?: readonly Plan[];
  readonly onRun?: (progress: { readonly runs: number; readonly queued: number }) => void;
}

/** About as long as a write takes to come back as an event. */
const ROUND_MS = 10;
/** A key that has changed something is followed through the requeues that come this soon after the deploy. */
const FOLLOW_MS = 10_000;
/** The plan gives up after this many rounds, or after as many runs as the larger of the other two allows. */
const [MOST_ROUNDS, MOST_RUNS, MOST_RUNS_PER_KEY] = [1000, 20_000, 12];
/** Runs that wait for something outside `ctx` go on side by side, up to this many. */
const MOST_WAITING = 256;

export class Rehearsal {
  readonly workers: PlannedWorker[] = [];
  readonly touched = new Map<string, Touched>();
  readonly gaps = new Map<string, readonly string[]>();
  runs = 0;
  #nowMs: number;
  #steps = 0;
  #later = false;

  constructor(
    plans: readonly Plan[],
    private readonly snapshot: Snapshot,
    effects: EffectResults,
    private readonly options: RehearsalOptions = {},
  ) {
    this.#nowMs = snapshot.nowMs;
    const clock = { nowMs: () => this.#nowMs, steps: () => this.#steps };
    for (const name of new Set(plans.map(({ cluster }) => cluster))) {
      const all = [...plans, ...(options.others ?? [])].filter(({ cluster }) => cluster === name);
      const cluster = new KnownCluster(name, snapshot, [...new Set(all.flatMap(kindsOf))], clock.nowMs);
      const server = new PlannedServer(cluster, all);
      for (const plan of plans.filter((one) => one.cluster === name)) {
        const [views, timers] = [
          new PlannedViews(plan, snapshot, cluster),
          snapshot.timers.get(plan.name) ?? new Map(),
        ];
        const worker: PlannedWorker = new PlannedWorker({
          plan,
          views,
          server,
          effects,
          timers,
          ...clock,
          onStep: ({ key }, step) => this.#take(worker, key, step),
        });
        this.workers.push(worker);
        this.gaps.set(plan.name, views.gaps);
      }
    }
  }

  async play(): Promise<this> {
    for (const worker of this.workers) worker.start();
    await this.#settle(this.snapshot.nowMs + FOLLOW_MS);
    this.#later = true;
    for (const worker of this.workers) worker.startLater();
    await this.#settle(this.#nowMs + FOLLOW_MS);
    return this;
  }

  get #queued(): number {
    return this.workers.reduce((sum, { queued }) => sum + queued, 0);
  }

  async #settle(followUntilMs: number): Promise<void> {
    const lastRun = this.runs + Math.max(MOST_RUNS, MOST_RUNS_PER_KEY * this.#queued);
    for (let round = 0; ; round++, this.#nowMs += ROUND_MS) {
      if (this.#queued === 0) for (const worker of this.workers) worker.retry();
      if (this.#queued === 0) {
        const nextMs = Math.min(...this.workers.map(({ nextRequeueMs }) => nextRequeueMs));
        if (nextMs > followUntilMs) return;
        this.#nowMs = Math.max(this.#nowMs, nextMs);
        for (const worker of this.workers) worker.retry();
      }
      if (round === MOST_ROUNDS || this.runs >= lastRun) return this.workers.forEach((worker) => worker.abandon());
      await this.#round();
    }
  }

  /** Runs each key that is queued now. */
  async #round(): Promise<void> {
    const waiting = new Set<Promise<void>>();
    for (const worker of this.workers) {
      for (let left = worker.queued; left > 0; left--) {
        const run = worker.runNext();
        if (!run) break;
        this.runs++;
        this.options.onRun?.({ runs: this.runs, queued: this.#queued });
        const ended = await new Promise<boolean>((resolve, reject) => {
          const turn = setImmediate(() => resolve(false));
          run.then(() => (clearImmediate(turn), resolve(true)), reject);
        });
        if (ended) continue;
        waiting.add(run);
        run.then(
          () => waiting.delete(run),
          () => undefined,
        );
        if (waiting.size >= MOST_WAITING) await Promise.race(waiting);
      }
    }
    await Promise.all(waiting);
  }

  #take(worker: PlannedWorker, key: string, { before, after, doubt, collected }: Step): void {
    const [object, { cluster }] = [after ?? before, worker.plan];
    if (!object || (before === after && doubt === undefined)) return;
    const id = `${cluster} ${idOf(object)}`;
    const touched: Touched = this.touched.get(id) ?? {
      cluster: object.metadata.cluster ?? cluster,
      object,
      before,
      after,
      collected,
      by: new Map(),
      later: this.#later,
    };
    this.touched.set(id, touched);
    touched.after = after;
    touched.doubt ??= doubt;
    touched.by.set(`${worker.plan.name} ${key}`, { worker, key });
    if (before === after) return;
    this.#steps++;
    const type = after ? (before ? "update" : "create") : "delete";
    for (const other of this.workers) if (other.plan.cluster === cluster) other.changed(type, object);
  }
}
