import type { RawMessage } from "../../bus/message.js";
import type { ResultRef } from "../../protocol/decision.js";
import { partId, resultBatchSchema, type Result, type ObservedState } from "../../protocol/result.js";
import { Cursor } from "../history/cursor.js";
import { isChunk, type History } from "../history/history.js";
import type { RecordedPart } from "../history/recorded-run.js";

interface Held {
  readonly message: RawMessage;
  results?: readonly Result[];
}

const WINDOW_BYTES = 8 * 1024 * 1024;
/** Streams on different servers stamp their messages by different clocks. */
const STAMP_SKEW_MS = 1000;

/** Finds results through a window that slides along RESULTS. A message is parsed only if it is asked about. */
export class ResultWindow {
  readonly #held = new Map<number, Held>();
  /** The first result of each part, in the messages of `#held` that are not in `#unindexed`. */
  readonly #byPart = new Map<string, Result>();
  readonly #unindexed = new Set<Held>();
  #cursor: Cursor | undefined;
  #bytes = 0;
  #lastSeq = 0;
  /** The window holds every message after this one. */
  #begins = { seq: 0, atMs: Infinity };
  #busy: Promise<unknown> = Promise.resolve();

  constructor(private readonly history: History) {}

  observed({ seq, run, part, index }: ResultRef): Promise<ObservedState | undefined> {
    return this.#inTurn(async () => {
      while (this.#lastSeq < seq && (await this.#take(seq - 1)));
      const held = this.#held.get(seq);
      const results = held
        ? await this.#parse(held)
        : (await this.history.one("results", seq, resultBatchSchema))?.value.results;
      return results?.find((result) => result.run === run && result.part === part)?.writes[index]?.saw;
    });
  }

  resultOf(run: string, { part, resultsAfter, atMs }: RecordedPart): Promise<Result | undefined> {
    const id = partId({ run, part });
    return this.#inTurn(async () => {
      if (!this.#cursor) await this.#take(resultsAfter);
      if (resultsAfter >= this.#begins.seq || this.#begins.atMs < atMs - STAMP_SKEW_MS) {
        do await this.#index();
        while (!this.#byPart.has(id) && (await this.#take(resultsAfter)));
        return this.#byPart.get(id);
      }
      for await (const { value } of this.history.read("results", resultBatchSchema, {
        from: { afterSeq: resultsAfter },
      })) {
        const result = value.results.find((one) => partId(one) === id);
        if (result) return result;
      }
      return undefined;
    });
  }

  async close(): Promise<void> {
    await this.#cursor?.close();
  }

  #inTurn<T>(task: () => Promise<T>): Promise<T> {
    const done = this.#busy.then(task);
    this.#busy = done.catch(() => undefined);
    return done;
  }

  /** Moves the window on by one message; false at the end. The first call says where it begins. */
  async #take(afterSeq: number): Promise<boolean> {
    if (!this.#cursor) {
      this.#cursor = new Cursor(this.history.log.results, { from: { afterSeq } });
      this.#begins = { seq: afterSeq, atMs: Infinity };
    }
    if (!this.#cursor.next && !(await this.#cursor.fill())) this.#cursor.resume();
    const message = this.#cursor.next ?? (await this.#cursor.fill());
    if (!message) return false;
    this.#cursor.pass();
    this.#lastSeq = message.seq;
    this.#begins.atMs = Math.min(this.#begins.atMs, message.atMs);
    if (isChunk(message)) return true;
    const added = { message };
    this.#held.set(message.seq, added);
    this.#unindexed.add(added);
    this.#bytes += message.data.length;
    for (const [seq, held] of this.#held) {
      if (this.#bytes <= WINDOW_BYTES || held === added) break;
      this.#held.delete(seq);
      if (!this.#unindexed.delete(held)) for (const result of held.results ?? []) this.#byPart.delete(partId(result));
      this.#bytes -= held.message.data.length;
      this.#begins = { seq, atMs: held.message.atMs };
    }
    return true;
  }

  async #parse(held: Held): Promise<readonly Result[]> {
    return (held.results ??=
      (await this.history.decode("results", held.message, resultBatchSchema))?.value.results ?? []);
  }

  async #index(): Promise<void> {
    for (const held of this.#unindexed)
      for (const result of await this.#parse(held))
        if (!this.#byPart.has(partId(result))) this.#byPart.set(partId(result), result);
    this.#unindexed.clear();
  }
}
