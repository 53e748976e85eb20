import { setMaxListeners } from "node:events";
import { isPrimary, type Plan } from "../../libs/core/controller/plan.js";
import type { Work } from "../../libs/core/keys/run-queue.js";
import { unwatchedIn } from "../../libs/core/run/memo.js";
import type { FlushMode } from "../../libs/core/run/outbox.js";
import type { RunHost } from "../../libs/core/run/run-host.js";
import { Run, type AbortReason, type RunReport } from "../../libs/core/run/run.js";
import type { ViewProvider } from "../../libs/core/view/reader.js";
import type { EventCorrelator } from "../../libs/core/writes/event-correlator.js";
import type { ReceiptStore } from "../../libs/core/writes/receipts.js";
import { releasesOwner } from "../../libs/core/writes/remote-owner.js";
import { linkedAbort, onAbort } from "../../libs/platform/abort.js";
import type { Platform } from "../../libs/platform/platform.js";
import type { Cause, Decision, Fetch, ResultRef } from "../../libs/protocol/decision.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import type { KeptObject } from "../../libs/protocol/memo.js";
import type { Result, ObservedState } from "../../libs/protocol/result.js";
import type { Source } from "../../libs/protocol/source.js";
import { targetId, type Target, type Write } from "../../libs/protocol/write.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import type { Log } from "../../libs/sdk/context.js";
import { formatDuration } from "../../libs/sdk/duration.js";
import type { DecisionChannel } from "./decision-channel.js";
import type { ControllerView } from "./feeds/controller-view.js";
import type { Partition } from "./partitions/partition.js";
import { TimeLimit } from "./time-limit.js";
import type { Worker } from "./worker.js";

/** An effect that ignores its signal keeps its place in a limit for this long after the abort. */
const ABORT_GRACE_MS = 5000;

export interface RunEnvironment {
  readonly plan: Plan;
  readonly platform: Platform;
  readonly decisions: DecisionChannel;
  readonly log: Logger;
  readonly view: ControllerView;
  readonly receipts: ReceiptStore;
  readonly events: EventCorrelator;
  readonly worker: Worker;
  /** What the controller's `setup` returned. */
  readonly deps: unknown;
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
  readonly deps: unknown;
  readonly run: Run;
  /** Told when it begins and ends to wait for a limit. */
  onWait: ((waiting: boolean) => void) | undefined;
  /** In all parts so far. */
  writes = 0;
  /** Names the state of the object that its last conflict met. */
  met: string | undefined;
  /** What its fetches and writes showed that the log will not, in order. */
  readonly unwatched: KeptObject[] = [];
  readonly doubts: readonly Target[] | undefined;
  readonly #overlayRefs: ResultRef[];
  #doubts: Target[];
  readonly #absent: string[] | undefined;
  #wideSeed: string | undefined;
  #timeLimit: TimeLimit | undefined;
  /** Aborts when the run has ended, so that no effect starts later. */
  #waiting: AbortController | undefined;
  #waits = 0;
  #hadTurn = false;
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
    this.#absent = environment.view.absent();
    this.deps = environment.deps;
    this.overlay = entries.map(({ observed }) => observed);
    this.#overlayRefs = entries.map(({ ref }) => ref);
    this.#doubts = partition.overlays.doubtsOf(key);
    this.doubts = this.#doubts.length > 0 ? this.#doubts : undefined;
    this.tombstone = lastEvent?.event;
    this.view = environment.view.provider;
    this.receipts = environment.receipts;
    this.log = lazyLog(() => log.child({ change: this.change, controller: plan.name, key, run: id }));
    this.run = new Run(plan, this);
  }

  /** It has done nothing under a limit yet, so it loses little if it starts again elsewhere. */
  get awaitsFirstTurn(): boolean {
    return this.#waits > 0 && !this.#hadTurn;
  }

  /** Resolves when the run has ended, at the latest at its time limit. */
  async ended(): Promise<RunReport> {
    const { plan, platform } = this.environment;
    if (!this.run.ended) {
      const message = `The run passed its time limit of ${formatDuration(plan.timeoutMs)}. Raise \`timeout\` if it needs longer.`;
      this.#timeLimit = new TimeLimit(platform.clock, plan.timeoutMs, () => this.abort("timeout", message));
      if (this.#waits === 0) this.#timeLimit.resume();
    }
    const report = await this.run.report;
    this.#timeLimit?.pause();
    this.#timeLimit = undefined;
    this.#waiting?.abort(new Error("The run ended before this effect had its turn."));
    return report;
  }

  wideSeed(): string {
    return (this.#wideSeed ??= this.environment.platform.randomBytes(32).toString("hex"));
  }

  isAbsent({ id }: Source): boolean {
    return this.#absent?.includes(id) === true;
  }

  need(topic: string): void {
    this.partition.needs.add(this.key, topic);
  }

  async withinLimit(name: string, call: () => unknown): Promise<unknown> {
    const { plan, worker, platform } = this.environment;
    const limiter = worker.limiter(plan, name);
    if (limiter.full && this.#waits === 0 && !this.#hadTurn) {
      const { key, partition } = this;
      partition.keys.block(key);
      limiter.whenRoom(() => partition.keys.unblock(key));
      this.abort("handover", `Many runs wait for the limit "${name}", so this one starts again when there is room.`);
    }
    const signal = this.signal();
    signal.throwIfAborted();
    if (!this.#waiting) setMaxListeners(0, signal, (this.#waiting = linkedAbort(signal)).signal);
    this.#wait(1);
    const release = await limiter.acquire(this.startedAtMs, this.#waiting.signal).finally(() => this.#wait(-1));
    this.#hadTurn = true;
    const over = new AbortController();
    onAbort(signal, over.signal, () => void platform.clock.pause(ABORT_GRACE_MS, over.signal).then(release));
    try {
      signal.throwIfAborted();
      return await call();
    } finally {
      over.abort();
      release();
    }
  }

  #wait(change: 1 | -1): void {
    this.#waits += change;
    if (this.#waits !== (change === 1 ? 1 : 0)) return;
    if (change === 1) this.#timeLimit?.pause();
    else this.#timeLimit?.resume();
    this.onWait?.(change === 1);
  }

  signal(): AbortSignal {
    return (this.#abort ??= new AbortController()).signal;
  }

  nowMs(): number {
    return this.environment.platform.clock.nowMs();
  }

  flush(writes: Write[], mode?: FlushMode): Promise<Result> {
    return this.#decide({ ...this.#part(writes), ...(mode === "settle" && { settle: true }) });
  }

  async fetch(fetch: Fetch): Promise<Result> {
    const result = await this.environment.decisions.decide(this.partition, { ...this.#part([]), fetch });
    const { object, applied } = result.fetched ?? {};
    if (result.status === "applied" && !fetch.inEffect)
      this.unwatched.push({ id: targetId(fetch.target), atMs: this.nowMs(), object, applied });
    return result;
  }

  abort(reason: AbortReason, message: string): void {
    if (this.run.ended) return;
    this.run.abort(reason, message);
    (this.#abort ??= new AbortController()).abort(new Error(message));
  }

  /** Sends the last part, with the record. Resolves with its result if it has writes. */
  commit(report: RunReport): Promise<Result> | undefined {
    const { writes, phase, reads, clock, effects, rules, needless, hidden, outcome } = report;
    const { startedAtMs, attempt, seed, positions } = this;
    const decision = this.#part(writes);
    decision.record = {
      startedAtMs,
      durationMs: this.nowMs() - startedAtMs,
      phase,
      causes: this.work.causes,
      attempt,
      seed,
      wideSeed: this.#wideSeed,
      absent: this.#absent,
      doubts: this.doubts,
      positions,
      overlay: this.#overlayRefs,
      tombstone: this.lastEvent?.seq,
      reads,
      clock,
      effects,
      rules,
      needless,
      hidden,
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
    const isOwn = (cause: Cause): boolean => "source" in cause && isPrimary(plan, cause.source);
    if (this.work.causes.every(isOwn)) decision.ownEventsOnly = true;
    // A child that nobody has heard of must be found before its owner is let go.
    const releases =
      decision.record?.phase === "cleanup" && decision.writes.some((one) => releasesOwner(plan.name, one));
    const doubts = this.#doubts.filter(
      ({ cluster }) => releases || decision.writes.some(({ target }) => target.cluster === cluster),
    );
    if (doubts.length > 0) decision.doubts = doubts;
    const result = await decisions.decide(this.partition, decision);
    const open = this.#doubts.filter((one) => !result.checked?.includes(targetId(one)));
    this.#doubts = [...open, ...result.writes.flatMap(({ doubt }) => doubt ?? [])];
    events.answered(plans, result);
    this.unwatched.push(...unwatchedIn(plan, decision.writes, result, this.nowMs()));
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
