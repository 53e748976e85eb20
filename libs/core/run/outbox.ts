import type { Result } from "../../protocol/result.js";
import { targetId, type Write } from "../../protocol/write.js";
import { ConflictError } from "../../sdk/errors.js";
import type { KubeObject } from "../../sdk/object.js";
import { observe, type KnownState } from "../view/overlay.js";
import type { Known, KnownObjects } from "../writes/known-objects.js";
import type { Receipts } from "../writes/receipts.js";

export interface WriteFlags {
  readonly isCondition?: boolean;
  readonly force?: boolean;
}

/** A run's unsent writes, and its flushes, which go out one at a time. */
export class Outbox {
  #unsent: Write[] = [];
  #lastCondition: Write | undefined;
  #flushing: Promise<unknown> | undefined;
  #taken: Write[] = [];

  constructor(
    private readonly known: KnownObjects,
    private readonly receipts: Receipts,
    private readonly overlay: Map<string, KnownState>,
    private readonly send: (writes: Write[]) => Promise<Result>,
  ) {}

  /** Settles when no flush is under way. */
  get flushing(): Promise<unknown> | undefined {
    return this.#flushing;
  }

  get empty(): boolean {
    return this.#unsent.length === 0 && !this.#flushing;
  }

  /** Conditions set on one object in a row become one write, since each holds the whole list. */
  add(write: Write, before: Known | undefined, { isCondition, force }: WriteFlags = {}): void {
    const id = targetId(write.target);
    const last = this.#unsent.at(-1);
    const replaces = isCondition && last !== undefined && last === this.#lastCondition && targetId(last.target) === id;
    if (replaces) this.#unsent.pop();
    this.#lastCondition = isCondition ? write : undefined;
    this.#unsent.push(write);
    this.receipts.note(write, force ? "forced" : before?.stored);
    this.known.wrote(write, before);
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

  flush(): Promise<KubeObject[]> {
    const writes = this.#unsent.splice(0);
    const flushed = this.#flushing ? this.#flushing.then(() => this.#send(writes)) : this.#send(writes);
    this.#flushing = flushed.catch(() => undefined);
    return flushed;
  }

  async #send(taken: Write[]): Promise<KubeObject[]> {
    const needed = this.receipts.screen(taken);
    const writes = needed.map((write) => this.known.rebased(write));
    const result = writes.length > 0 ? await this.send(writes) : undefined;
    this.known.settled(taken, this.#unsent);
    if (!result) return [];
    this.receipts.learn(needed, result);
    for (const { saw } of result.writes) if (saw) observe(this.overlay, saw);
    this.known.flushed(writes, result);
    if (result.status === "conflict") throw new ConflictError(result.message);
    if (result.status !== "applied") throw new Error(result.message ?? "The worker has lost this key's partition.");
    return result.writes.flatMap(({ status, saw }, index) =>
      status === "applied" && saw && "object" in saw && writes[index]?.verb !== "delete" ? [saw.object] : [],
    );
  }
}
