import { sameKind, type Plan } from "../core/controller/plan.js";
import { nextStep, type NextStep } from "../core/keys/next-step.js";
import { WorkQueue } from "../core/keys/queue.js";
import { timerAfterRun, withWake, type Wake } from "../core/keys/timer-rules.js";
import { route, type Request, type Routing } from "../core/keys/triggers.js";
import type { RunHost } from "../core/run/run-context.js";
import { Run } from "../core/run/run.js";
import { inScope } from "../core/view/overlay.js";
import { Store } from "../core/view/store.js";
import { ReceiptStore } from "../core/writes/receipts.js";
import type { Applied } from "../protocol/applied.js";
import type { Cause } from "../protocol/decision.js";
import { keyOf } from "../protocol/key.js";
import type { Result } from "../protocol/result.js";
import type { Source } from "../protocol/source.js";
import type { Timer } from "../protocol/timer.js";
import type { Write } from "../protocol/write.js";
import type { KubeObject } from "../sdk/object.js";
import type { WatchEvent } from "../sdk/predicate.js";
import {
  recordingLog,
  showEvent,
  showWrite,
  type TestEvent,
  type TestLog,
  type TestRun,
  type TestWrite,
} from "./records.js";

export interface WorkerWorld {
  nowMs(): number;
  random(): number;
  log(line: TestLog): void;
  send(writes: readonly Write[]): Pick<Result, "status" | "message" | "writes">;
}

/** The kit keeps no history, so nothing reads why a key was queued. */
const CAUSE: Cause = { type: "manual" };

function showStep(step: NextStep): Pick<TestRun, "outcome" | "delayMs" | "error"> {
  switch (step.type) {
    case "rest":
    case "hand-over":
      return { outcome: "done" };
    case "again":
      return step.cause === "conflict" ? { outcome: "conflict" } : { outcome: "requeue", delayMs: 0 };
    case "sleep":
      return { outcome: "requeue", delayMs: step.delayMs };
    case "retry":
      return { outcome: "retry", delayMs: step.delayMs, error: step.error };
    case "give-up":
      return { outcome: "terminal", error: step.error };
  }
}

/** A reconciler with no bus: it folds changes as they happen, and runs one key at a time when it is told to. */
export class MemoryWorker {
  readonly timers = new Map<string, Timer>();
  readonly #queue = new WorkQueue();
  readonly #stores = new Map<string, Store>();
  readonly #tombstones = new Map<string, RunHost["tombstone"]>();
  readonly #conflicts = new Map<string, number>();
  /** Delayed triggers for the key that is running. They outlast the timer that the run replaces. */
  readonly #wakes: Wake[] = [];
  readonly #receipts = new ReceiptStore();
  #seq = 0;

  constructor(
    private readonly plan: Plan,
    private readonly world: WorkerWorld,
  ) {}

  /** Updates the views, and gives the change as each source that shows the object would report it. */
  fold(before: KubeObject | undefined, after: KubeObject | undefined, applied?: Applied): [Source, WatchEvent][] {
    const inputs = new Map(this.plan.inputs.map((input) => [input.source.id, input]));
    return [...inputs.values()].flatMap((input): [Source, WatchEvent][] => {
      const [old, object] = [before, after].map((one) =>
        one && sameKind(input.kind, one) && inScope(input, one) ? one : undefined,
      );
      const shown = object ?? old;
      if (!shown) return [];
      const [store, key] = [this.#view(input.source), keyOf(shown.metadata)];
      store.position = ++this.#seq;
      if (object) {
        store.set(key, { object, seq: this.#seq, applied });
        return [[input.source, old ? { type: "update", old, object } : { type: "create", object }]];
      }
      store.delete(key);
      if (input.source.id === this.plan.primary.source.id) {
        this.#tombstones.set(key, after ? { object: after, unselected: true } : { object: shown });
      }
      return [[input.source, { type: "delete", object: shown }]];
    });
  }

  trigger(source: Source, event: WatchEvent): Routing {
    const { nowMs, random, log } = this.world;
    const routing = route(this.plan, { view: this.#view, log: recordingLog(log), nowMs, random }, source.id, event);
    for (const request of routing.requests) this.request(request);
    return routing;
  }

  request(request: Request): void {
    const { key } = request;
    const timer = this.timers.get(key);
    if (request.type === "after") {
      const wake = { dueAtMs: Math.ceil(this.world.nowMs() + request.delayMs), cause: CAUSE };
      if (this.#queue.isRunning(key)) this.#wakes.push(wake);
      else this.timers.set(key, withWake(key, timer, wake));
    } else if (request.type === "now") this.#queue.add(key, CAUSE, false, this.world.nowMs());
    else if (timer) this.timers.set(key, { ...timer, attempt: 0 });
  }

  /** Runs the next key that is queued or due. */
  async step(): Promise<TestRun | undefined> {
    if (this.#queue.running > 0) throw new Error("A run is still going. Await step, settle and advance.");
    for (const { key, dueAtMs = Infinity } of this.timers.values()) {
      if (dueAtMs <= this.world.nowMs()) this.request({ type: "now", key });
    }
    const key = this.#queue.take()?.key;
    if (key === undefined) return undefined;
    try {
      return await this.#run(key);
    } finally {
      this.#queue.done(key);
    }
  }

  readonly #view = ({ id }: Source): Store => {
    const store = this.#stores.get(id) ?? new Store();
    this.#stores.set(id, store);
    return store;
  };

  async #run(key: string): Promise<TestRun> {
    const { world } = this;
    const [writes, events, logs]: [TestWrite[], TestEvent[], TestLog[]] = [[], [], []];
    const send = (batch: readonly Write[]): Result => {
      const result = world.send(batch);
      for (const [index, write] of batch.entries()) {
        if (write.verb !== "event") writes.push(showWrite(write, result.writes[index]));
        else if (result.writes[index]?.status === "applied") events.push(showEvent(write));
      }
      return { ...result, run: "", part: 0, key };
    };
    const [startedAtMs, attempt] = [world.nowMs(), this.timers.get(key)?.attempt ?? 0];
    const { signal } = new AbortController();
    const run = new Run(this.plan, {
      key,
      attempt,
      startedAtMs,
      seed: Math.floor(world.random() * 2 ** 31),
      overlay: [],
      tombstone: this.#tombstones.get(key),
      view: this.#view,
      receipts: this.#receipts,
      log: recordingLog((line) => (logs.push(line), world.log(line))),
      signal: () => signal,
      nowMs: world.nowMs,
      flush: async (batch) => send(batch),
    });
    const report = await run.start().report;

    const result = report.writes.length > 0 ? send(report.writes) : undefined;
    if (result) run.answered(result);
    const conflicts = this.#conflicts.get(key) ?? 0;
    this.#conflicts.set(key, result?.status === "conflict" || report.outcome.type === "conflict" ? conflicts + 1 : 0);
    const step = nextStep(report.outcome, result, { attempt: this.timers.get(key)?.attempt ?? 0, conflicts });
    let timer = timerAfterRun(key, this.timers.get(key), step, "", world.nowMs());
    for (const wake of this.#wakes.splice(0)) timer = withWake(key, timer, wake);
    if (timer) this.timers.set(key, timer);
    else this.timers.delete(key);
    if (step.type === "again") this.request({ type: "now", key });
    const { phase } = report;
    return { key, startedAt: new Date(startedAtMs), phase, attempt, ...showStep(step), writes, events, logs };
  }
}
