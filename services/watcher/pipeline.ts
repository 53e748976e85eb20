import { setMaxListeners } from "node:events";
import { linkedAbort } from "../../libs/platform/abort.js";

const LOOKUPS_AT_ONCE = 32;
/** The watch is read no further while this much waits for lookups. */
const LARGEST_WAITING_BYTES = 32 * 1024 * 1024;

/**
 * The publishes of a list or a watch that are under way. One batch is stored while the next is fetched, and no more,
 * which bounds the memory. A publish that waits for a lookup in the cluster is set aside, and holds up only later
 * publishes on its own subject and the steps that say how far the log has got.
 */
export class Pipeline {
  readonly #abort: AbortController;
  #failure: { readonly error: unknown } | undefined;
  /** Resolves once all that was added so far is stored, and each step so far has been taken. */
  #stored: Promise<unknown> = Promise.resolve();
  #batch: Promise<unknown> = Promise.resolve();
  /** The last publish that was set aside on each subject. */
  readonly #aside = new Map<string, Promise<void>>();
  #asideBytes = 0;
  #lookups = 0;
  readonly #turns: (() => void)[] = [];

  constructor(parent: AbortSignal) {
    this.#abort = linkedAbort(parent);
    setMaxListeners(0, this.signal);
  }

  /** Aborts at the first failure, since a watch may stay quiet for a long time. */
  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  hasSetAside(subject: string): boolean {
    return this.#aside.has(subject);
  }

  setAside(subject: string, publish: Promise<void>, bytes: number): void {
    this.#aside.set(subject, publish);
    this.#asideBytes += bytes;
    const done = (): void => {
      this.#asideBytes -= bytes;
      if (this.#aside.get(subject) === publish) this.#aside.delete(subject);
    };
    this.#add(publish.then(done));
  }

  /** Resolves when the next batch may be fetched. */
  async push(publishes: readonly Promise<void>[]): Promise<void> {
    const before = this.#batch;
    this.#add((this.#batch = Promise.all(publishes)));
    await before;
    for (const publish of this.#aside.values()) {
      if (this.#asideBytes <= LARGEST_WAITING_BYTES) break;
      await publish;
    }
  }

  /** Takes the step once all that was added before it is stored, and never if any of that fails. */
  whenStored(step: () => unknown): void {
    this.#add(this.#stored.then(step));
  }

  /** Runs the task when few enough others are running. */
  async lookUp<T>(task: () => Promise<T>): Promise<T> {
    if (this.#lookups < LOOKUPS_AT_ONCE) this.#lookups++;
    else await new Promise<void>((resolve) => this.#turns.push(resolve));
    try {
      this.signal.throwIfAborted();
      return await task();
    } finally {
      const next = this.#turns.shift();
      if (next) next();
      else this.#lookups--;
    }
  }

  /** Waits for everything, and throws the first failure. */
  async finish(): Promise<void> {
    await this.#stored.catch(() => undefined);
    this.#abort.abort();
    if (this.#failure) throw this.#failure.error;
  }

  #add(work: Promise<unknown>): void {
    this.#stored = Promise.all([this.#stored, work]).then(() => undefined);
    this.#stored.catch((error: unknown) => {
      this.#failure ??= { error };
      this.#abort.abort(error);
    });
  }
}
