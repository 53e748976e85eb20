import type { Plan } from "../../libs/core/controller/plan.js";
import type { Work } from "../../libs/core/keys/run-queue.js";
import type { RunHost } from "../../libs/core/run/run-context.js";
import { Run, type AbortReason, type RunReport } from "../../libs/core/run/run.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import type { EventCorrelator } from "../../libs/core/writes/event-correlator.js";
import type { ReceiptStore } from "../../libs/core/writes/receipts.js";
import type { Platform } from "../../libs/platform/platform.js";
import type { Cause, Decision, ResultRef } from "../../libs/protocol/decision.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import type { Result, ObservedState } from "../../libs/protocol/result.js";
import type { Write } from "../../libs/protocol/write.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import type { Log } from "../../libs/sdk/context.js";
import type { DecisionChannel } from "./decision-channel.js";
import type { ControllerView } from "./feeds/controller-view.js";
import type { Partition } from "./partitions/partition.js";

export interface RunEnvironment {
  readonly plan: Plan;
  readonly platform: Platform;
  readonly decisions: DecisionChannel;
  readonly log: Logger;
  readonly view: ControllerView;
  readonly receipts: ReceiptStore;
  readonly events: EventCorrelator;
}

export interface Tombstone {
  readonly event: ObjectEvent;
  readonly seq: number;
}

/** Most runs log nothing, so the child logger is made on first use. */
function lazyLog(make: () => Logger): Log {
  let logger: Logger | undefined;
  const at =
    (level: keyof Log) =>
    (first: string | object, message?: string): void =>
      typeof first === "string" ? (logger ??= make())[level](first) : (logger ??= make())[level](first, message);
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

/** One run on a worker: the engine's host, and the parts that it sends to the writers. */
export class LiveRun implements RunHost {
  readonly key: string;
  readonly change: string | undefined;
  readonly attempt: number;
  readonly seed: number;
  readonly startedAtMs: number;
  readonly positions: Record<string, number>;
  readonly overlay: ObservedState[];
  readonly tombstone: ObjectEvent | undefined;
  readonly view: ViewProvider;
  readonly receipts: ReceiptStore;
  readonly log: Log;
  readonly run: Run;
  /** In all parts so far. */
  writes = 0;
  /** Names the state of the object that its last conflict met. */
  met: string | undefined;
  readonly #overlayRefs: ResultRef[];
  #parts = 0;
  #abort: AbortController | undefined;

  constructor(
    readonly id: string,
    readonly work: Work<LiveRun>,
    readonly partition: Partition,
    private readonly environment: RunEnvironment,
    private readonly lastEvent?: Tombstone,
  ) {
    const { key, causes } = work;
    const { plan, log, platform } = environment;
    const entries = partition.overlays.of(key);
    this.key = key;
    this.change = causes.map((cause) => ("change" in cause ? cause.change : undefined)).findLast(Boolean);
    this.attempt = partition.keys.attemptOf(key);
    this.seed = (platform.random() * 2 ** 32) | 0;
    this.startedAtMs = platform.clock.nowMs();
    this.positions = environment.view.positions();
    this.overlay = entries.map(({ observed }) => observed);
    this.#overlayRefs = entries.map(({ ref }) => ref);
    this.tombstone = lastEvent?.event;
    this.view = environment.view.provider;
    this.receipts = environment.receipts;
    this.log = lazyLog(() => log.child({ change: this.change, controller: plan.name, key, run: id }));
    this.run = new Run(plan, this);
  }

  signal(): AbortSignal {
    return (this.#abort ??= new AbortController()).signal;
  }

  nowMs(): number {
    return this.environment.platform.clock.nowMs();
  }

  flush(writes: Write[]): Promise<Result> {
    return this.#decide(this.#part(writes));
  }

  abort(reason: AbortReason, message: string): void {
    if (this.run.ended) return;
    this.run.abort(reason, message);
    (this.#abort ??= new AbortController()).abort(new Error(message));
  }

  /** Sends the last part, with the record. Resolves with its result if it has writes. */
  commit({ writes, phase, reads, clock, effects, rules, needless, outcome }: RunReport): Promise<Result> | undefined {
    const { startedAtMs, attempt, seed, positions } = this;
    const decision = this.#part(writes);
    decision.record = {
      startedAtMs,
      durationMs: this.nowMs() - startedAtMs,
      phase,
      causes: this.work.causes,
      attempt,
      seed,
      positions,
      overlay: this.#overlayRefs,
      tombstone: this.lastEvent?.seq,
      reads,
      clock,
      effects,
      rules,
      needless,
      outcome,
    };
    if (writes.length > 0) return this.#decide(decision).then((result) => (this.run.answered(result), result));
    this.environment.decisions.recorder.record(decision);
    return undefined;
  }

  async #decide(decision: Decision): Promise<Result> {
    const { plan, decisions, events } = this.environment;
    const plans = events.plan(decision.writes, this.nowMs());
    if (plans.length > 0) decision.events = plans;
    const isOwn = (cause: Cause): boolean => "source" in cause && cause.source === plan.primary.source.id;
    if (this.work.causes.every(isOwn)) decision.ownEventsOnly = true;
    const result = await decisions.decide(this.partition, decision);
    events.answered(plans, result);
    const saw = result.writes.find(({ status }) => status === "conflict")?.saw;
    if (saw) this.met = `${saw.id} ${"object" in saw ? saw.object.metadata.resourceVersion : saw.goneUid}`;
    return result;
  }

  #part(writes: Write[]): Decision {
    this.writes += writes.length;
    return {
      run: this.id,
      part: this.#parts++,
      key: this.key,
      token: this.partition.token,
      change: this.change,
      writes,
    };
  }
}
