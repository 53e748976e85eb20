import type { Result, WriteResult } from "../../protocol/result.js";
import type { Write } from "../../protocol/write.js";

export type Answered = Pick<Result, "status" | "message" | "writes">;

/**
 * The result of one flush, for whatever stands in for the writer. The first conflict or failure ends it and the later
 * writes are skipped, unless the flush settles or the write is an Event.
 */
export class Answers {
  readonly #writes: WriteResult[] = [];
  #stop: Pick<Result, "status" | "message"> | undefined;

  constructor(
    private readonly writes: readonly Write[],
    private readonly settle: boolean,
  ) {}

  get result(): Answered {
    const writes = this.writes.map((_, index): WriteResult => this.#writes[index] ?? { status: "skipped" });
    return { status: this.#stop?.status ?? "applied", message: this.#stop?.message, writes };
  }

  /** The writes to try, with their places. Call `add` for each before taking the next. */
  *pending(): Generator<[number, Write]> {
    for (const entry of this.writes.entries()) if (!this.#stop) yield entry;
  }

  add(answer: WriteResult): void {
    const { status, message } = answer;
    const isEvent = this.writes[this.#writes.length]?.verb === "event";
    this.#writes.push(answer);
    if (!this.settle && !isEvent && (status === "conflict" || status === "failed")) this.#stop = { status, message };
  }
}
