import type { RawMessage } from "../../bus/message.js";
import type { RecordedStream, ScanOptions } from "./history.js";

/** Reads a stream one message at a time, with a look ahead, up to where the stream ended when reading began. */
export class Cursor {
  #batches: AsyncGenerator<readonly RawMessage[]> | undefined;
  #batch: readonly RawMessage[] = [];
  #index = 0;
  #from: ScanOptions["from"];

  constructor(
    private readonly stream: RecordedStream,
    private readonly options: Pick<ScanOptions, "filter" | "from"> = {},
  ) {
    this.#from = options.from;
    this.#batches = stream.scan(options);
  }

  /** The next message, if it is at hand. Otherwise call `fill`. */
  get next(): RawMessage | undefined {
    return this.#batch[this.#index];
  }

  get ended(): boolean {
    return !this.#batches && !this.next;
  }

  /** Where a later scan would go on from. */
  get from(): ScanOptions["from"] {
    return this.#from;
  }

  /** The next message, without passing it; `undefined` at the end. */
  async fill(): Promise<RawMessage | undefined> {
    while (!this.next && this.#batches) {
      const { done, value } = await this.#batches.next();
      if (done) this.#batches = undefined;
      else [this.#batch, this.#index] = [value, 0];
      const last = this.#batch.at(-1);
      if (last) this.#from = { afterSeq: last.seq };
    }
    return this.next;
  }

  pass(): void {
    this.#index++;
  }

  /** After the end: goes on to what has been stored since. */
  resume(): void {
    if (this.stream.follow) this.#batches ??= this.stream.scan({ filter: this.options.filter, from: this.#from });
  }

  async close(): Promise<void> {
    await this.#batches?.return(undefined);
    this.#batches = undefined;
  }
}
