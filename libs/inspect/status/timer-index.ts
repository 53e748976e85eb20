import { timerSchema, type Timer } from "../../protocol/timer.js";
import { History, isChunk, ownerOf, type LeftOut, type RecordedStreams } from "../history/history.js";

/** A key that is failing, or waiting for its timer. */
export interface KeyStatus extends Omit<Timer, "v"> {
  readonly controller: string;
  /** When its last run ended, or its delayed trigger came. */
  readonly sinceMs: number;
}

export interface KeyList {
  readonly total: number;
  /** The first of them: quarantined keys and then those with the most attempts, or timers that are due soonest. */
  readonly keys: readonly KeyStatus[];
}

export interface KeyQuery {
  readonly limit: number;
  readonly controller?: string;
}

const byName = (a: KeyStatus, b: KeyStatus): number => (a.key < b.key ? -1 : Number(a.key > b.key));

/** A copy of TIMERS that is brought up to date on request. */
export class TimerIndex {
  /** By subject. A message that cannot be read is `undefined`. */
  readonly #entries = new Map<string, KeyStatus | undefined>();
  readonly #history: History;
  #seq = 0;

  constructor(private readonly log: RecordedStreams) {
    this.#history = new History(log);
  }

  get leftOut(): LeftOut[] {
    return this.#history.leftOut;
  }

  /**
   * Reads the new timers. A scan does not show removed ones, so if `stored`, the stream's current number of messages,
   * differs from ours, all subjects are listed to find which are gone.
   */
  async refresh(stored?: () => Promise<number>): Promise<void> {
    for await (const batch of this.log.timers.scan({ from: { afterSeq: this.#seq } })) {
      for (const message of batch) {
        const { subject, seq, atMs } = message;
        const timer = isChunk(message) ? undefined : await this.#history.decode("timers", message, timerSchema);
        const { v, sinceMs = atMs, ...fields } = timer?.value ?? {};
        const status = timer && { controller: ownerOf(message), sinceMs, ...(fields as Omit<Timer, "v" | "sinceMs">) };
        this.#entries.set(subject, status);
        this.#seq = seq;
      }
    }
    if (!stored || (await stored()) === this.#entries.size) return;
    const gone = new Set(this.#entries.keys());
    for await (const batch of this.log.timers.scan({ headersOnly: true }))
      for (const { subject } of batch) gone.delete(subject);
    for (const subject of gone) this.#entries.delete(subject);
  }

  failing(query: KeyQuery): KeyList {
    return this.#list(
      query,
      ({ error }) => error !== undefined,
      (a, b) =>
        Number(b.quarantined !== undefined) - Number(a.quarantined !== undefined) ||
        b.attempt - a.attempt ||
        byName(a, b),
    );
  }

  sleeping(query: KeyQuery): KeyList {
    return this.#list(
      query,
      ({ error }) => error === undefined,
      (a, b) => (a.dueAtMs ?? 0) - (b.dueAtMs ?? 0) || byName(a, b),
    );
  }

  #list(query: KeyQuery, wanted: (key: KeyStatus) => boolean, order: (a: KeyStatus, b: KeyStatus) => number): KeyList {
    const found: KeyStatus[] = [];
    for (const status of this.#entries.values())
      if (status && wanted(status) && (query.controller ?? status.controller) === status.controller) found.push(status);
    return { total: found.length, keys: found.sort(order).slice(0, query.limit) };
  }
}
