import { UnavailableError } from "./errors.js";
import { withSkipped } from "./last-per-subject.js";
import type { Delivery } from "./message.js";
import { placeConsumer } from "./placement.js";
import { CUT_SHORT, isFull, NS_PER_MS, PullConsumer } from "./pull-consumer.js";
import type { Stream } from "./stream.js";

export { NS_PER_MS };

export interface ConsumeOptions {
  /** Default: the whole stream. */
  readonly filter?: string;
  /** Where to begin: after a position, at a time, or with each subject's last message. Default: the beginning. */
  readonly from?: { readonly afterSeq: number } | { readonly sinceMs: number } | "last-per-subject";
  readonly headersOnly?: boolean;
  /** Messages stay pending until they are acknowledged, so that they can be put back with a delay. */
  readonly redeliverable?: boolean;
  /** Ends the iteration quietly. */
  readonly signal?: AbortSignal;
  /**
   * The consumer was lost and has been made again. What was put back before will not come, and nor will anything that
   * is put back with the `reply` of an earlier delivery. It is called between the old one's batches and the new one's.
   */
  readonly onRestart?: () => void;
}

/** Where a scan ends. It moves up to `untilSeq` when a subject's last message may lie beyond it. */
export interface ScanEnd {
  seq: number;
  readonly untilSeq: number;
}

const INACTIVE_MS = 5000;
/** Finding the last message of each of very many subjects takes the server a while, and starting again repeats all. */
const LAST_PER_SUBJECT = { inactiveMs: 60_000, retries: { timeoutMs: 5000, patienceMs: 60_000 } };
const MOST_SILENT_CONSUMERS = 4;

function configOf({ prefix }: Stream, options: ConsumeOptions, inactiveMs: number): object {
  return {
    filter_subject: prefix + (options.filter ?? ">"),
    ...startOf(options.from),
    ...(options.redeliverable
      ? { ack_policy: "explicit", max_ack_pending: -1, ack_wait: 24 * 3_600_000 * NS_PER_MS }
      : { ack_policy: "none" }),
    headers_only: options.headersOnly,
    inactive_threshold: inactiveMs * NS_PER_MS,
  };
}

function startOf(from: ConsumeOptions["from"]): object {
  if (from === "last-per-subject") return { deliver_policy: "last_per_subject" };
  if (from && "sinceMs" in from)
    return { deliver_policy: "by_start_time", opt_start_time: new Date(from.sinceMs).toISOString() };
  return from?.afterSeq
    ? { deliver_policy: "by_start_sequence", opt_start_seq: from.afterSeq + 1 }
    : { deliver_policy: "all" };
}

/**
 * Delivers a stream's messages in order and in batches, for ever. An empty batch means that the server has had nothing
 * to send for a while. The server pauses while the caller is slow. A consumer that is lost is made again where it was,
 * so nothing is skipped or repeated. Throws `LostDataError`, or the reason why the connection ended.
 */
export function consume(stream: Stream, options: ConsumeOptions, end?: ScanEnd): AsyncGenerator<Delivery[]> {
  const reading = new Reading(stream, options, end);
  return reading.maySkip ? withSkipped(stream, options, end, reading.batches()) : reading.batches();
}

/** One reader's way through a stream, over as many consumers as it takes. */
class Reading {
  /** See `withSkipped`. */
  readonly maySkip: boolean;
  #position: number;
  /** From this position on, every message is wanted. Before it, `options.from` chooses. */
  #plainFromSeq: number;
  /** Up to this position the stream is known to hold nothing that has not been delivered. */
  #checkedSeq = 0;
  #wake = (): void => undefined;
  readonly #rouse = (): void => this.#wake();

  constructor(
    private readonly stream: Stream,
    private readonly options: ConsumeOptions,
    private readonly end: ScanEnd | undefined,
  ) {
    const { from, headersOnly } = options;
    this.maySkip = from === "last-per-subject" && !headersOnly;
    this.#position = typeof from === "object" && "afterSeq" in from ? from.afterSeq : 0;
    this.#plainFromSeq = from === "last-per-subject" ? Infinity : 1;
  }

  async *batches(): AsyncGenerator<Delivery[]> {
    const { connection, health, name } = this.stream;
    const { signal, onRestart } = this.options;
    let consumer: PullConsumer | undefined;
    const stop = (): void => consumer?.close("done");
    connection.signal.addEventListener("abort", stop);
    signal?.addEventListener("abort", stop);
    try {
      for (let silent = 0, behind = 0; !signal?.aborted;) {
        connection.signal.throwIfAborted();
        const batch = consumer?.take();
        if (consumer && batch) {
          if (batch === CUT_SHORT && !this.maySkip) continue;
          if (batch.length === 0 && batch !== CUT_SHORT && !(await this.#isLevel())) {
            if (++behind > 1) consumer.close("lost");
            continue;
          }
          behind = 0;
          for (const { seq } of batch) if (seq > this.#position) this.#position = seq;
          yield batch;
          // A long backlog must leave room for heartbeats and other work.
          if (isFull(batch)) await connection.platform.clock.nextTurn();
        } else if (consumer && !consumer.closed) {
          await new Promise<void>((resolve) => (this.#wake = resolve));
        } else {
          const lost = consumer?.closed === "lost";
          silent = consumer?.heard === false ? silent + 1 : 0;
          if (silent >= MOST_SILENT_CONSUMERS)
            connection.close(new UnavailableError(`Consumers of ${name} stay silent. Look at the log of NATS.`));
          if (lost) await health.whole();
          consumer = await this.#open();
          if (lost && !signal?.aborted) onRestart?.();
        }
      }
    } finally {
      connection.signal.removeEventListener("abort", stop);
      signal?.removeEventListener("abort", stop);
      stop();
    }
  }

  async #open(): Promise<PullConsumer> {
    const { stream, options, end } = this;
    const afterSeq = this.#position;
    const from = afterSeq >= this.#plainFromSeq ? { afterSeq } : options.from;
    const { inactiveMs = INACTIVE_MS, retries = {} } = from === "last-per-subject" ? LAST_PER_SUBJECT : {};
    let starting = end && stream.connection.inFlight.scanStarts;
    const onStarted = (): void => {
      starting?.release();
      starting = undefined;
    };
    if (starting && !starting.tryTake()) await starting.take();
    try {
      const placed = await placeConsumer(stream, configOf(stream, { ...options, from }, inactiveMs), retries);
      if (from === "last-per-subject") {
        this.#plainFromSeq = (await stream.last(options.filter ?? ">"))?.seq ?? 0;
        if (end) end.seq = Math.min(Math.max(end.seq, this.#plainFromSeq), end.untilSeq);
      }
      const { headersOnly, redeliverable } = options;
      const pulling = { afterSeq, headersOnly, redeliverable, inactiveMs, end, onStarted, onChange: this.#rouse };
      return new PullConsumer(stream, placed, pulling);
    } catch (error) {
      onStarted();
      throw error;
    }
  }

  /** In a cluster, an idle consumer may be on a replica that is behind or cut off. A scan checks its end by itself. */
  async #isLevel(): Promise<boolean> {
    const { stream, options } = this;
    const position = this.#position;
    if (this.end || !stream.connection.transport.clustered) return true;
    const { lastSeq } = await stream.info();
    if (lastSeq <= Math.max(position, this.#checkedSeq)) return true;
    const last = await stream.last(options.filter ?? ">");
    const sinceMs = typeof options.from === "object" && "sinceMs" in options.from ? options.from.sinceMs : 0;
    if (last && last.seq > position && last.atMs >= sinceMs) return false;
    this.#checkedSeq = lastSeq;
    return true;
  }
}
