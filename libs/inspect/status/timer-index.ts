import { isResync } from "../../protocol/decision.js";
import { partitionIn } from "../../protocol/subjects.js";
import { timerSchema, type Timer } from "../../protocol/timer.js";
import { History, isChunk, ownerOf, type Decoded, type LeftOut, type RecordedStreams } from "../history/history.js";

/** A key that is failing, or waiting for its timer. */
export interface KeyStatus extends Omit<Timer, "v"> {
  readonly controller: string;
  /** When its last run ended, or its delayed trigger came. */
  readonly sinceMs: number;
  /** Its error is not retried. It runs again on a change, or at `dueAtMs` for its resync. */
  readonly terminal?: true;
  /** No living worker holds its partition, so it does not run when it is due. */
  readonly unattended?: true;
  /** It is unattended because no running service has its controller. */
  readonly retired?: true;
  /** Its timer is due, and its worker has taken it up. */
  readonly activity?: "queued" | "running";
}

export interface KeyList {
  readonly total: number;
  /** Timers that could not be read. Any of them may belong in this list. */
  readonly unread: number;
  /** The first of them: quarantined keys and then those with the most attempts, or timers that are due soonest. */
  readonly keys: readonly KeyStatus[];
}

export interface KeyQuery {
  readonly limit: number;
  readonly controller?: string;
}

/** The stored timers of one partition. Quarantined keys are among the failing. */
export type Tally = Record<"sleeping" | "failing" | "quarantined" | "unread", number>;

/** By controller, and then by partition. */
export type Tallies = ReadonlyMap<string, ReadonlyMap<number, Tally>>;

interface Entry {
  readonly controller: string;
  readonly partition: number;
  /** Absent if the message cannot be read. */
  readonly status?: KeyStatus;
}

const byName = (a: KeyStatus, b: KeyStatus): number => (a.key < b.key ? -1 : Number(a.key > b.key));

function statusOf(controller: string, { value, atMs }: Decoded<Timer>): KeyStatus {
  const { v, sinceMs = atMs, ...timer } = value;
  if (timer.error === undefined) return { controller, sinceMs, ...timer };
  const terminal = timer.dueAtMs === undefined || isResync(timer.cause);
  // Earlier releases stored no `failedAtMs`. Their message has that time only if no trigger has replaced it since.
  const isAsItFailed = terminal || (timer.cause.type === "retry" && timer.attempt > 0);
  const failedAtMs = timer.failedAtMs ?? (isAsItFailed ? sinceMs : undefined);
  return { controller, sinceMs, ...timer, failedAtMs, ...(terminal && { terminal }) };
}

/** A copy of TIMERS that is brought up to date on request. */
export class TimerIndex {
  /** By subject. A chunk of a large message is `undefined`. */
  readonly #entries = new Map<string, Entry | undefined>();
  readonly #history: History;
  #seq = 0;
  #tallies: Tallies | undefined;

  constructor(private readonly log: RecordedStreams) {
    this.#history = new History(log);
  }

  /** Why timers that are still stored could not be read. */
  get leftOut(): LeftOut[] {
    return this.#history.leftOut.filter(({ name }) =>
      [...(this.tallies().get(name)?.values() ?? [])].some(({ unread }) => unread > 0),
    );
  }

  /**
   * Reads the new timers. A scan does not show removed ones, so if `stored`, the stream's current number of messages,
   * differs from ours, all subjects are listed to find which are gone.
   */
  async refresh(stored?: () => Promise<number>): Promise<void> {
    for await (const batch of this.log.timers.scan({ from: { afterSeq: this.#seq } })) {
      for (const message of batch) {
        const { subject, seq } = message;
        if (isChunk(message)) this.#entries.set(subject, undefined);
        else {
          const [controller, partition] = [ownerOf(message), partitionIn(subject) ?? 0];
          const timer = await this.#history.decode("timers", message, timerSchema);
          this.#entries.set(subject, { controller, partition, status: timer && statusOf(controller, timer) });
        }
        [this.#seq, this.#tallies] = [seq, undefined];
      }
    }
    if (!stored || (await stored()) === this.#entries.size) return;
    const gone = new Set(this.#entries.keys());
    for await (const batch of this.log.timers.scan({ headersOnly: true }))
      for (const { subject } of batch) gone.delete(subject);
    for (const subject of gone) this.#entries.delete(subject);
    this.#tallies = undefined;
  }

  tallies(): Tallies {
    if (this.#tallies) return this.#tallies;
    const tallies = new Map<string, Map<number, Tally>>();
    for (const entry of this.#entries.values()) {
      if (!entry) continue;
      const { controller, partition, status } = entry;
      let own = tallies.get(controller);
      if (!own) tallies.set(controller, (own = new Map()));
      let tally = own.get(partition);
      if (!tally) own.set(partition, (tally = { sleeping: 0, failing: 0, quarantined: 0, unread: 0 }));
      tally[!status ? "unread" : status.error === undefined ? "sleeping" : "failing"]++;
      if (status?.quarantined !== undefined) tally.quarantined++;
    }
    return (this.#tallies = tallies);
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
    let unread = 0;
    for (const entry of this.#entries.values()) {
      if (!entry || (query.controller ?? entry.controller) !== entry.controller) continue;
      if (!entry.status) unread++;
      else if (wanted(entry.status)) found.push(entry.status);
    }
    return { total: found.length, unread, keys: found.sort(order).slice(0, query.limit) };
  }
}
