import type { RunOutcome, RunRecord } from "../../protocol/decision.js";
import { objectId } from "../../protocol/key.js";
import type { Result } from "../../protocol/result.js";
import type { Write } from "../../protocol/write.js";
import type { Finalizer, Gone } from "../../sdk/controller.js";
import { delayMs } from "../../sdk/duration.js";
import { ConflictError, RetryError, TerminalError } from "../../sdk/errors.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { requeueAfter } from "../../sdk/outcome.js";
import { describeError, UndeclaredError } from "../controller/errors.js";
import { primaryFor, type Plan } from "../controller/plan.js";
import { shownBy, typedUnlessPartial } from "../view/partial.js";
import { InvalidObjectError } from "../view/typed.js";
import { remoteFinalizer } from "../writes/remote-owner.js";
import { reportInvalid } from "./invalid-object.js";
import { handleFailure, type Ending } from "./on-error.js";
import { removeRemoteChildren } from "./remote-children.js";
import { RunContext } from "./run-context.js";
import type { RunHost } from "./run-host.js";

export interface RunReport extends Pick<
  RunRecord,
  "phase" | "reads" | "clock" | "effects" | "outcome" | "rules" | "needless" | "hidden"
> {
  /** The writes that no flush has sent. */
  readonly writes: Write[];
  /** What was thrown, with its stack. */
  readonly error?: unknown;
  /** With `onError`, the engine sends the last writes itself. This is their result, if it is not `applied`. */
  readonly stopped?: Result;
}

export type AbortReason = Extract<RunOutcome, { type: "aborted" }>["reason"];

const LONGEST_MESSAGE = 4000;
/** What a run waits for wakes it. This timer only makes the wait visible, and outlasts a worker's memory of it. */
const PUT_OFF_MS = 60_000;

function outcomeOfValue(value: unknown): RunOutcome {
  if (value === undefined || value === null) return { type: "done" };
  const afterMs = fieldOf(value, "requeueAfterMs");
  if (typeof afterMs === "number") return { type: "requeue", afterMs: delayMs(afterMs) };
  throw new TypeError(`The run returned a value of type ${typeof value}. Return nothing, or requeueAfter("10m").`);
}

function outcomeOfError(error: unknown, { rules: { strict }, secrecy }: RunContext): RunOutcome {
  // It is masked before it is cut, since the cut could leave too little of a value to know it by.
  const text = describeError(error).slice(0, 2 * LONGEST_MESSAGE);
  const message = (secrecy?.redact(text) ?? text).slice(0, LONGEST_MESSAGE);
  if (error instanceof ConflictError) return { type: "conflict", message };
  const terminal = error instanceof TerminalError && (strict || !(error instanceof UndeclaredError));
  const afterMs = error instanceof RetryError ? error.afterMs : undefined;
  return { type: terminal ? "terminal" : "error", message, ...(Number.isFinite(afterMs) && { afterMs }) };
}

/** One run of one key. This is all that a worker, a replay and the test kit do to run a controller. */
export class Run {
  /** Settles once the run has ended and none of its flushes is under way. It never rejects. */
  readonly report: Promise<RunReport>;
  readonly #context: RunContext;
  #quiet = false;
  #stopped: Result | undefined;
  #resolve: ((report: RunReport | Promise<RunReport>) => void) | undefined;

  constructor(
    private readonly plan: Plan,
    private readonly host: RunHost,
  ) {
    this.#context = new RunContext(plan, host, (reason) => this.#putOff(reason));
    this.report = new Promise((resolve) => (this.#resolve = resolve));
  }

  get ended(): boolean {
    return this.#resolve === undefined;
  }

  /** Whether the run has ended with no unsent write and without ever calling `ctx.flush()`. */
  get endedQuietly(): boolean {
    return this.#quiet;
  }

  /** Calls the controller. A synchronous controller has ended when this returns. */
  start(): this {
    const fail = (error: unknown): void => this.#end(outcomeOfError(error, this.#context), error);
    const finish = (value: unknown): void => this.#end(outcomeOfValue(value));
    try {
      const value = this.#call();
      if (value instanceof Promise) value.then(finish).catch(fail);
      else finish(value);
    } catch (error) {
      fail(error);
    }
    return this;
  }

  /** Ends the run now, and drops its unsent writes. The controller's code may go on, but its `ctx` is closed. */
  abort(reason: AbortReason, message: string): void {
    this.#end({ type: "aborted", reason, message });
  }

  /** A message about this run, without the values of the Secrets that it has seen or written. */
  redact(message: string): string {
    return this.#context.secrecy?.redact(message) ?? message;
  }

  /** Takes in the result of the report's writes. */
  answered(result: Pick<Result, "writes">): void {
    this.#context.outbox.answered(result);
  }

  /** The run has ended even if its code catches this. */
  #putOff(reason: string): never {
    this.#end({ type: "requeue", afterMs: PUT_OFF_MS, putOff: reason });
    throw new Error(`This run is put off. ${reason}`);
  }

  #end(outcome: RunOutcome, error?: unknown): void {
    const resolve = this.#resolve;
    if (!resolve) return;
    this.#resolve = undefined;
    const { outbox, reads, clock, effects, receipts, rules, secrecy } = this.#context;
    this.#context.close();
    this.#quiet = outbox.empty;
    const report = (): RunReport => {
      const writes = outcome.type === "aborted" || "putOff" in outcome ? [] : outbox.take();
      secrecy?.wrote(writes);
      return {
        phase: this.#context.phase,
        reads,
        clock,
        effects: effects.records.map((effect) => ({ ...effect, steps: [...effect.steps] })),
        outcome,
        writes,
        needless: receipts.needless.length > 0 ? receipts.needless : undefined,
        hidden: secrecy?.hidden(effects.records),
        rules: rules.version,
        error,
        stopped: this.#stopped,
      };
    };
    resolve(outbox.flushing ? outbox.flushing.then(report) : report());
  }

  #call(): unknown {
    const { definition, primary } = this.plan;
    const { ctx, reader } = this.#context;
    const { logged, object: stored } = reader.own(this.host.key);
    if (!this.#isInFleet()) return undefined;
    if (!stored) {
      if (!definition.gone) return undefined;
      this.#context.phase = "gone";
      return definition.gone(this.#gone(logged), ctx);
    }
    this.#context.own = stored;
    const { finalizer } = definition;
    const { finalizers = [], deletionTimestamp } = stored.metadata;
    const cleansUp = finalizer !== undefined && finalizers.includes(finalizer.name);
    if (deletionTimestamp !== undefined && !cleansUp && finalizers.includes(remoteFinalizer(this.plan.name)))
      return this.#release(stored);
    const object = typedUnlessPartial(primary.kind, stored);
    if (object instanceof InvalidObjectError)
      throw this.#context.rules.strict ? reportInvalid(this.plan, ctx, stored, object) : object;
    if (finalizer && deletionTimestamp !== undefined)
      return cleansUp ? this.#guarded(object, () => this.#cleanUp(finalizer, object)) : undefined;
    if (finalizer && !finalizers.includes(finalizer.name)) {
      // A run of its own, so that nothing that would need cleaning up can happen before the finalizer is stored.
      this.#context.phase = "add-finalizer";
      ctx.patch(object, { metadata: { finalizers: [...finalizers, finalizer.name] } });
      return requeueAfter(0);
    }
    this.#context.phase = "reconcile";
    return this.#guarded(object, () => definition.reconcile(object, ctx));
  }

  /** No code runs for a key whose cluster has left. One whose cluster is not listed is put off. */
  #isInFleet(): boolean {
    const [{ primary }, { ctx, clusters }] = [this.plan, this.#context];
    const { cluster } = ctx.key;
    if (!clusters.covers(primary, cluster)) return false;
    return cluster === undefined || clusters.shows(primary, cluster, true);
  }

  async #release(object: KubeObject): Promise<undefined> {
    this.#context.phase = "cleanup";
    const waiting = await removeRemoteChildren(this.plan, this.#context, object);
    return waiting === undefined
      ? this.#removeFinalizer(object, remoteFinalizer(this.plan.name))
      : this.#putOff(waiting);
  }

  #removeFinalizer(object: KubeObject, name: string): undefined {
    const { ctx, known } = this.#context;
    const finalizers = known.of(object).object.metadata.finalizers?.filter((one) => one !== name);
    ctx.patch(object, { metadata: { finalizers } });
  }

  #guarded(object: KubeObject, code: () => unknown): unknown {
    return this.plan.definition.onError ? this.#withOnError(object, code) : code();
  }

  async #withOnError(object: KubeObject, code: () => unknown): Promise<unknown> {
    let first: Ending;
    try {
      first = { value: await code() };
      outcomeOfValue(first.value);
    } catch (error) {
      first = { error };
    }
    const { ending, stopped } = await handleFailure(this.plan, this.#context, object, first);
    this.#stopped = stopped;
    if ("error" in ending) throw ending.error;
    return ending.value;
  }

  async #cleanUp(finalizer: Finalizer, object: KubeObject): Promise<unknown> {
    const { ctx, outbox } = this.#context;
    this.#context.phase = "cleanup";
    const outcome: unknown = await finalizer.cleanup(object, ctx);
    if (outcome !== undefined && outcome !== null) return outcome;
    // A failure in another cluster would not keep the finalizer from being removed.
    if (outbox.writesOutside(object.metadata.cluster)) await ctx.flush();
    return this.#removeFinalizer(object, finalizer.name);
  }

  /** `logged` is set if only the overlay hides the object: this key's own write deleted or unselected it. */
  #gone(logged: KubeObject | undefined): Gone {
    const { tombstone, key } = this.host;
    const input = primaryFor(this.plan, key);
    const observed = this.#context.overlay.get(objectId(input.kind, key));
    const elsewhere = observed && "object" in observed ? observed.object : undefined;
    const state = elsewhere ?? logged ?? tombstone?.object;
    const last = state && shownBy(input, state);
    if (last && !(last instanceof InvalidObjectError)) this.#context.secrecy?.saw(last);
    if (!last || last instanceof InvalidObjectError) return { reason: "unknown" };
    return { reason: elsewhere || (!logged && tombstone?.unselected) ? "unselected" : "deleted", last };
  }
}
