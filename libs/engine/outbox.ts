import type { Result, Sighting } from "../protocol/result.js";
import { targetId, type Write } from "../protocol/write.js";
import { ConflictError } from "../sdk/errors.js";
import type { KubeObject } from "../sdk/object.js";
import type { Known, KnownObjects } from "./known-objects.js";

/** A run's unsent writes, and its flushes, which go out one at a time. */
export class Outbox {
  #unsent: Write[] = [];
  #lastCondition: Write | undefined;
  #flushing: Promise<unknown> | undefined;

  constructor(
    private readonly known: KnownObjects,
    private readonly overlay: Map<string, Sighting>,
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
  add(write: Write, before: Known | undefined, isCondition = false): void {
    const id = targetId(write.target);
    const last = this.#unsent.at(-1);
    const replaces = isCondition && last !== undefined && last === this.#lastCondition && targetId(last.target) === id;
    if (replaces) this.#unsent.pop();
    this.#lastCondition = isCondition ? write : undefined;
    this.#unsent.push(write);
    this.known.wrote(write, before);
  }

  take(): Write[] {
    return this.#unsent.splice(0).map((write) => this.known.rebased(write));
  }

  flush(): Promise<KubeObject[]> {
    const writes = this.#unsent.splice(0);
    const flushed = this.#flushing ? this.#flushing.then(() => this.#send(writes)) : this.#send(writes);
    this.#flushing = flushed.catch(() => undefined);
    return flushed;
  }

  async #send(taken: Write[]): Promise<KubeObject[]> {
    if (taken.length === 0) return [];
    const writes = taken.map((write) => this.known.rebased(write));
    const result = await this.send(writes);
    for (const { saw } of result.writes) if (saw) this.overlay.set(saw.id, saw);
    this.known.flushed(writes, result, this.#unsent);
    if (result.status === "conflict") throw new ConflictError(result.message);
    if (result.status !== "applied") throw new Error(result.message ?? "The worker has lost this key's partition.");
    return result.writes.flatMap(({ saw }, index) =>
      saw && "object" in saw && writes[index]?.verb !== "delete" ? [saw.object] : [],
    );
  }
}
