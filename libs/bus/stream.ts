import type { ZodType } from "zod";
import { FORMAT } from "../protocol/format.js";
import { isLog, subjects, type StreamName } from "../protocol/subjects.js";
import { CapacityGuard, type Fill } from "./capacity-guard.js";
import type { Connection } from "./connection.js";
import { consume, NS_PER_MS, type ConsumeOptions } from "./consume.js";
import { BusFullError, hasCode, JETSTREAM_CODES } from "./errors.js";
import { decodeFrame, encodeFrame, encodeSpill, spilledChunks, UnreadableError } from "./frame.js";
import { LARGEST_MESSAGE_BYTES } from "./in-flight.js";
import type { Keyring } from "./keyring.js";
import { SUMMARY_HEADER, type Delivery, type RawMessage } from "./message.js";
import { managesStreams } from "./rights.js";
import { provesNothingStored, storeOnce } from "./store-once.js";
import { StreamHealth } from "./stream-health.js";

export interface PublishOptions {
  /** Compare-and-set: the position of the subject's last message, or 0 for none. */
  readonly expect?: number;
  readonly summary?: string;
  readonly encrypt?: boolean;
  /** How long the first attempt waits for its answer. */
  readonly timeoutMs?: number;
}

export interface StreamInfo extends Fill {
  /** Nothing lies before it. After a purge that empties several of its files, NATS 2.9 leaves it behind: see `first`. */
  readonly firstSeq: number;
  readonly lastSeq: number;
  readonly messages: number;
}

export interface StreamOptions {
  readonly installation: string;
  readonly keyring: Keyring;
  /** Told of each message that `decode` sets aside. */
  readonly onUnreadable?: (stream: StreamName, message: RawMessage, reason: string) => void;
}

interface ApiMessage {
  readonly message: { subject: string; seq: number; time: string; data?: string; hdrs?: string };
}

/** Leaves room for headers within the server's limit on a message. */
const HEADER_ROOM = 4096;
/** More than the server stores for a message besides its subject, summary and data. */
const FRAMING_BYTES = 160;
const SUMMARY_LINE = new RegExp(`^${SUMMARY_HEADER}: (.*)$`, "m");

/** One stream of one installation. Subjects are given and returned without the installation's prefix. */
export class Stream {
  readonly name: string;
  readonly prefix: string;
  /** The latest position that the server has confirmed storing for this connection. */
  confirmedSeq = 0;
  readonly health: StreamHealth;
  /** Whether this connection's user may create and change the stream. */
  readonly isManaged: boolean;
  readonly #capacity = new CapacityGuard(() => this.info());

  constructor(
    readonly connection: Connection,
    readonly role: StreamName,
    private readonly options: StreamOptions,
  ) {
    this.name = `${options.installation}_${role.toUpperCase()}`;
    this.prefix = `reckon.${options.installation}.${role}.`;
    this.health = new StreamHealth(connection, this.name);
    this.isManaged = managesStreams(options.installation, connection.inbox);
  }

  /** Resolves to the message's position once it is stored. A value of any size can be published. */
  async publish(subject: string, value: unknown, options: PublishOptions = {}): Promise<number> {
    const data = encodeFrame(value, subject, options.encrypt ? this.options.keyring : undefined);
    const room = Math.min(this.connection.transport.maxPayloadBytes, LARGEST_MESSAGE_BYTES) - HEADER_ROOM;
    const messages = data.length <= room ? 1 : Math.ceil(data.length / room) + 1;
    const framing = this.prefix.length + subject.length + (options.summary?.length ?? 0) + FRAMING_BYTES;
    // Room for all the pieces is claimed at once, so that attempts on a full stream leave none behind.
    const bytes = data.length + messages * framing;
    if (!(await this.#capacity.claim(bytes)))
      throw new BusFullError(
        `Publishing to ${this.name}: it is full.${isLog(this.role) ? "" : " Raise `bus.maxBytes`."}`,
      );
    try {
      return await (messages === 1
        ? this.#store(subject, data, options)
        : this.#storeInPieces(subject, data, room, options));
    } finally {
      this.#capacity.settle(bytes);
    }
  }

  async #storeInPieces(subject: string, data: Buffer, room: number, options: PublishOptions): Promise<number> {
    const chunks: number[] = [];
    try {
      for (let at = 0; at < data.length; at += room) {
        const summary = `${FORMAT} ${subject}`;
        const id = this.connection.platform.randomBytes(16).toString("hex");
        chunks.push(await this.#store(subjects.chunk(id), data.subarray(at, at + room), { summary }));
      }
      return await this.#store(subject, encodeSpill(chunks), options);
    } catch (error) {
      // Only a refusal proves that nothing points at the chunks. Compaction collects the others, and
      // those that this user may not remove. It does not look at TIMERS, which only the workers write.
      if ((this.isManaged || this.role === "timers") && provesNothingStored(error))
        await Promise.all(chunks.map((seq) => this.remove(seq)));
      throw error;
    }
  }

  /** The whole frame of a message, with its chunks joined if it was stored in pieces. */
  async frameOf(message: RawMessage): Promise<Buffer> {
    const chunks = spilledChunks(message.data);
    if (!chunks) return message.data;
    const pieces: Buffer[] = [];
    for (const seq of chunks) pieces.push((await this.get(seq))?.data ?? Buffer.alloc(0));
    return Buffer.concat(pieces);
  }

  /** `undefined` for a message that is garbage or from a later release. Throws `MissingKeyError`. */
  async decode<T>(message: RawMessage, schema: ZodType<T>): Promise<T | undefined> {
    const { data } = message;
    try {
      return decodeFrame(
        spilledChunks(data) ? await this.frameOf(message) : data,
        message.subject,
        schema,
        this.options.keyring,
      );
    } catch (error) {
      if (!(error instanceof UnreadableError)) throw error;
      this.setAside(message, error.message);
      return undefined;
    }
  }

  setAside(message: RawMessage, reason: string): void {
    this.options.onUnreadable?.(this.role, message, reason);
  }

  get(seq: number): Promise<RawMessage | undefined> {
    return this.#fetch({ seq });
  }

  /** The oldest message. */
  async first(): Promise<RawMessage | undefined> {
    const { firstSeq, messages } = await this.info();
    if (messages === 0) return undefined;
    const message = await this.get(firstSeq);
    if (message) return message;
    for await (const [oldest] of this.scan({ headersOnly: true })) return oldest && this.get(oldest.seq);
    return undefined;
  }

  /** The last message that matches a subject or a filter. */
  last(filter: string): Promise<RawMessage | undefined> {
    return this.#fetch({ last_by_subj: this.prefix + filter });
  }

  /** A subject's last value, and the position to expect when replacing it. */
  async read<T>(subject: string, schema: ZodType<T>): Promise<{ value: T | undefined; seq: number }> {
    const message = await this.last(subject);
    return { value: message && (await this.decode(message, schema)), seq: message?.seq ?? 0 };
  }

  /** Delivers for ever. See `consume`. */
  follow(options: ConsumeOptions = {}): AsyncGenerator<Delivery[]> {
    return consume(this, options);
  }

  /** Delivers what is stored now, or up to `untilSeq`, and ends. It may go on a little past the present end. */
  async *scan(options: ConsumeOptions & { readonly untilSeq?: number } = {}): AsyncGenerator<Delivery[]> {
    const { filter = ">", from, untilSeq = Infinity } = options;
    let position = typeof from === "object" && "afterSeq" in from ? from.afterSeq : 0;
    if (position >= untilSeq) return;
    const last = await this.last(filter);
    if (!last || last.seq <= position || (typeof from === "object" && "sinceMs" in from && last.atMs < from.sinceMs))
      return;
    const end = { seq: Math.min(last.seq, untilSeq), untilSeq };
    for await (const batch of consume(this, options, end)) {
      // The message that was last may have been removed since.
      if (batch.length === 0) end.seq = Math.min(end.seq, (await this.last(filter))?.seq ?? 0);
      position = batch.at(-1)?.seq ?? position;
      const wanted = position > untilSeq ? batch.filter(({ seq }) => seq <= untilSeq) : batch;
      if (wanted.length > 0) yield wanted;
      if (position >= end.seq) return;
    }
    options.signal?.throwIfAborted();
  }

  /** Tells of each publish to the filter by another connection, as it is made. It may yet be refused. */
  overhear(filter: string, listener: () => void, signal: AbortSignal): void {
    const subscription = this.connection.transport.subscribe(this.prefix + filter, listener);
    signal.addEventListener("abort", () => subscription.unsubscribe(), { once: true });
  }

  /** For a redeliverable message: it will not come again. */
  acknowledge(reply: string): void {
    this.connection.send(reply, "+ACK");
  }

  /** For a redeliverable message: it comes again after the delay. */
  putBack(reply: string, delayMs: number): void {
    this.connection.send(reply, delayMs > 0 ? `-NAK {"delay":${Math.ceil(delayMs) * NS_PER_MS}}` : "-NAK");
  }

  /** Removing a message that is already gone is no error. */
  async remove(seq: number): Promise<void> {
    try {
      await this.#api("MSG.DELETE", { seq, no_erase: true });
    } catch (error) {
      if (!hasCode(error, JETSTREAM_CODES.deleteFailed, JETSTREAM_CODES.sequenceNotFound)) throw error;
    }
  }

  /** Removes the messages up to and including a position, or those that match the filter. */
  async purge(what: { readonly throughSeq: number } | { readonly filter: string }): Promise<void> {
    // To the server, a limit of 0 or 1 means everything.
    if ("throughSeq" in what && what.throughSeq < 1) return;
    // Without a filter, NATS 2.9 miscounts what it purges among removed messages, and the stream then looks full for ever.
    const request =
      "filter" in what
        ? { filter: this.prefix + what.filter }
        : { filter: `${this.prefix}>`, seq: what.throughSeq + 1 };
    await this.#api("PURGE", request, 60_000);
  }

  async info(): Promise<StreamInfo> {
    const { state, config } = await this.health.info();
    const { first_seq: firstSeq, last_seq: lastSeq, messages, bytes } = state;
    return { firstSeq, lastSeq, messages, bytes, maxBytes: config.max_bytes };
  }

  async #store(subject: string, data: Uint8Array, options: PublishOptions): Promise<number> {
    const seq = await storeOnce(this, subject, data, options);
    this.confirmedSeq = Math.max(this.confirmedSeq, seq);
    return seq;
  }

  #api<T>(operation: string, body: object, timeoutMs?: number): Promise<T> {
    const attempt = (attemptMs: number): Promise<T> =>
      this.connection.apiOnce(`STREAM.${operation}.${this.name}`, body, attemptMs);
    return this.health.withRetries(attempt, { timeoutMs });
  }

  async #fetch(request: object): Promise<RawMessage | undefined> {
    const { logReads, stateReads } = this.connection.inFlight;
    const reads = isLog(this.role) ? logReads : stateReads;
    if (!reads.tryTake()) await reads.take();
    try {
      const { message } = await this.#api<ApiMessage>("MSG.GET", request);
      this.health.reached(message.seq);
      const headers = Buffer.from(message.hdrs ?? "", "base64").toString();
      return {
        subject: message.subject.slice(this.prefix.length),
        seq: message.seq,
        atMs: Date.parse(message.time),
        data: Buffer.from(message.data ?? "", "base64"),
        summary: SUMMARY_LINE.exec(headers)?.[1],
      };
    } catch (error) {
      if (hasCode(error, JETSTREAM_CODES.noMessage)) return undefined;
      throw error;
    } finally {
      reads.release();
    }
  }
}
