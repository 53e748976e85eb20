import { partId, resultBatchSchema, type Result } from "../../../libs/protocol/result.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import { decodeOrSetAside } from "./sealed.js";

/** Above this share of a log's cap, compaction may soon need fresh checkpoints. */
const CROWDED = 0.35;

/** Reads the writers' answers to all controllers of a worker, through one consumer, and tracks where the logs end. */
export class ResultFollower {
  /** Whatever is published from now on, and its results, will lie after these positions. */
  readonly known = { decisionsAfter: 0, resultsAfter: 0 };
  crowded = false;
  /** By controller and part. */
  readonly #awaited = new Map<string, (result: Result, seq: number) => void>();

  constructor(private readonly membership: Membership) {}

  async start(): Promise<void> {
    await this.refresh();
    this.membership.spawn(this.#follow(this.known.resultsAfter));
  }

  /** Moves `known` past what others have published, so that this worker's checkpoints do not hold compaction back. */
  async refresh(): Promise<void> {
    const { decisions, results, events } = this.membership.bus;
    const logs = await Promise.all([decisions.info(), results.info(), events.info()]);
    this.known.decisionsAfter = Math.max(this.known.decisionsAfter, logs[0].lastSeq);
    this.known.resultsAfter = Math.max(this.known.resultsAfter, logs[1].lastSeq);
    this.crowded = logs.some(({ bytes, maxBytes }) => maxBytes > 0 && bytes > CROWDED * maxBytes);
  }

  /** Calls `onResult` with the part's first result. Without it, the part is no longer waited for. */
  expect(controller: string, part: string, onResult?: (result: Result, seq: number) => void): void {
    if (onResult) this.#awaited.set(`${controller} ${part}`, onResult);
    else this.#awaited.delete(`${controller} ${part}`);
  }

  async #follow(afterSeq: number): Promise<void> {
    const { bus, id } = this.membership;
    for await (const messages of bus.results.follow({ filter: subjects.results("*", id), from: { afterSeq } })) {
      for (const message of messages) {
        const batch = await decodeOrSetAside(bus.results, message, resultBatchSchema);
        for (const result of batch?.results ?? []) {
          const name = `${batch?.controller} ${partId(result)}`;
          const onResult = this.#awaited.get(name);
          this.#awaited.delete(name);
          onResult?.(result, message.seq);
        }
        this.known.resultsAfter = Math.max(this.known.resultsAfter, message.seq);
      }
    }
  }
}
