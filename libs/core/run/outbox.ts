import type { Result } from "../../protocol/result.js";
import { targetId, type Write } from "../../protocol/write.js";
import type { SettledWrite } from "../../sdk/context.js";
import { ConflictError, KubeApiError } from "../../sdk/errors.js";
import type { KubeObject } from "../../sdk/object.js";
import { observe, type KnownState } from "../view/overlay.js";
import type { Known, KnownObjects } from "../writes/known-objects.js";
import type { Receipts } from "../writes/receipts.js";
import { settledWrite, type WriteCall } from "./settled.js";

export interface WriteFlags {
  readonly isCondition?: boolean;
  readonly force?: boolean;
}

/** `settle`: every write is tried. `closing`: the engine's own flush, which tells it whether to call `onError`. */
export type FlushMode = "settle" | "closing";

interface Sent {
  /** Those that were not needless, as they were added. */
  readonly writes: readonly Write[];
  readonly result?: Result;
}

/** What stopped a flush. Call it only for a result that is not `applied`. */
export function errorIn({ status, message, writes }: Result): Error {
  if (status === "conflict") return new ConflictError(message);
  if (status === "fenced") return new Error(message ?? "The worker has lost this key's partition.");
  const failures = writes.filter((one) => one.status === "failed");
  const failed = failures.findLast((one) => one.message === message) ?? failures.at(-1);
  return new KubeApiError(message ?? "A write failed.", failed);
}

/** A run's unsent writes, and its flushes, which go out one at a time. */
export class Outbox {
  #unsent: Write[] = [];
  /** Since the last flush. */
  #calls: WriteCall[] = [];
  #lastCondition: Write | undefined;
  #flushing: Promise<unknown> | undefined;
  #taken: Write[] = [];

  constructor(
    private readonly known: KnownObjects,
    private readonly receipts: Receipts,
    private readonly overlay: Map<string, KnownState>,
    private readonly send: (writes: Write[], mode?: FlushMode) => Promise<Result>,
  ) {}

  /** Settles when no flush is under way. */
  get flushing(): Promise<unknown> | undefined {
    return this.#flushing;
  }

  get empty(): boolean {
    return this.#unsent.length === 0 && !this.#flushing;
  }

  writesOutside(cluster: string | undefined): boolean {
    return this.#unsent.some(({ target }) => target.cluster !== cluster);
  }

  /** Conditions set on one object in a row become one write, since each holds the whole list. */
  add(write: Write, before: Known | undefined, { isCondition, force }: WriteFlags = {}): void {
    const id = targetId(write.target);
    const last = this.#unsent.at(-1);
    const replaces = isCondition && last !== undefined && last === this.#lastCondition && targetId(last.target) === id;
    if (replaces) {
      this.#unsent.pop();
      for (const call of this.#calls)
        if (call.sentAs.includes(last)) call.sentAs = call.sentAs.map((one) => (one === last ? write : one));
    }
    this.#lastCondition = isCondition ? write : undefined;
    this.#unsent.push(write);
    if (write.verb !== "event") this.#calls.push({ write, sentAs: [write] });
    this.receipts.note(write, force ? "forced" : before?.stored);
    this.known.wrote(write, before);
  }

  /** A write that is needless after unsent ones is only as good as they are. */
  drop(write: Write, dropped: WriteCall["dropped"], unrecorded: boolean): void {
    if (write.verb === "event") return;
    const id = targetId(write.target);
    const sentAs = this.known.hasUnsent(id)
      ? this.#unsent.filter(({ verb, target }) => verb !== "event" && targetId(target) === id)
      : [];
    this.#calls.push({ write, dropped, sentAs, unrecorded });
  }

  /** The writes that are left when the run has ended. */
  take(): Write[] {
    this.#taken = this.receipts.screen(this.#unsent.splice(0));
    return this.#taken.map((write) => this.known.rebased(write));
  }

  /** Takes in the result of the writes that `take` gave. */
  answered(result: Pick<Result, "writes">): void {
    this.receipts.learn(this.#taken, result);
  }

  async flush(): Promise<KubeObject[]> {
    const { writes, result } = await this.#flush();
    if (!result) return [];
    if (result.status !== "applied") throw errorIn(result);
    return result.writes.flatMap(({ status, saw }, index) =>
      status === "applied" && saw && "object" in saw && writes[index]?.verb !== "delete" ? [saw.object] : [],
    );
  }

  async settle(inEffect: boolean): Promise<SettledWrite[]> {
    const calls = this.#calls.filter(({ unrecorded }) => inEffect || !unrecorded);
    const { writes, result } = await this.#flush("settle");
    if (result && result.status !== "applied") throw errorIn(result);
    const results = new Map(writes.map((write, index) => [write, result?.writes[index]]));
    return calls.map((call) => settledWrite(call, results));
  }

  /** Sends what is left. Gives the result if it is not `applied`. */
  async close(): Promise<Result | undefined> {
    const { result } = await this.#flush("closing");
    return result?.status === "applied" ? undefined : result;
  }

  #flush(mode?: FlushMode): Promise<Sent> {
    const writes = this.#unsent.splice(0);
    this.#calls = [];
    const flushed = this.#flushing ? this.#flushing.then(() => this.#send(writes, mode)) : this.#send(writes, mode);
    this.#flushing = flushed.catch(() => undefined);
    return flushed;
  }

  async #send(taken: Write[], mode: FlushMode | undefined): Promise<Sent> {
    const needed = this.receipts.screen(taken);
    const writes = needed.map((write) => this.known.rebased(write));
    const result = writes.length > 0 ? await this.send(writes, mode) : undefined;
    this.known.settled(taken, this.#unsent);
    if (result) {
      this.receipts.learn(needed, result);
      for (const { saw } of result.writes) if (saw) observe(this.overlay, saw);
      this.known.flushed(writes, result);
    }
    return { writes: needed, result };
  }
}
