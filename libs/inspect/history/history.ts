import type { ZodType } from "zod";
import type { Bus } from "../../bus/bus.js";
import type { ConsumeOptions } from "../../bus/consume.js";
import { decodeFrame, isSealed, spilledChunks, UnreadableError } from "../../bus/frame.js";
import { MissingKeyError, type Keyring } from "../../bus/keyring.js";
import type { RawMessage } from "../../bus/message.js";
import { PARTITIONS } from "../../protocol/key.js";
import type { StreamName } from "../../protocol/subjects.js";

export type ScanOptions = Omit<ConsumeOptions, "redeliverable"> & { readonly untilSeq?: number };

/** One stream, for reading only. The bus's streams and a history file's both fit. */
export interface RecordedStream {
  scan(options?: ScanOptions): AsyncGenerator<readonly RawMessage[]>;
  /** Absent for a file, which never grows. */
  follow?(options?: ConsumeOptions): AsyncGenerator<readonly RawMessage[]>;
  get(seq: number): Promise<RawMessage | undefined>;
  last(filter: string): Promise<RawMessage | undefined>;
  frameOf(message: RawMessage): Promise<Buffer>;
}

export interface RecordedStreams extends Readonly<Record<StreamName, RecordedStream>> {
  readonly installation: string;
  readonly keyring: Keyring;
  /** For a file: the time up to which it tells what happened. */
  readonly endMs?: number;
  /** For a file: it has stand-ins in place of Secrets' values, and nothing in it is encrypted. */
  readonly standIns?: true;
  close(): void;
}

export interface Decoded<T> {
  readonly seq: number;
  /** When the bus stored it. */
  readonly atMs: number;
  /** It was encrypted, so what it holds must be masked. */
  readonly sealed: boolean;
  readonly value: T;
}

/** Messages that could not be read. `name` is a source in EVENTS, and a controller in the other streams. */
export interface LeftOut {
  readonly stream: StreamName;
  readonly name: string;
  readonly why: "encrypted" | "unreadable";
  readonly detail: string;
}

/** Both ends are included. */
export interface TimeRange {
  readonly sinceMs?: number;
  readonly untilMs?: number;
}

const IN_ANY_PARTITION = /^[^.*>]+\.\*(\.[^.*>]+){2,3}$/;

export function isChunk({ subject }: RawMessage): boolean {
  return subject.startsWith("~chunk.");
}

/** The source of an event, or the controller of a decision, result or timer. */
export function ownerOf({ subject }: RawMessage): string {
  return subject.split(".", 1)[0] ?? "";
}

/** Reads a log, and remembers what it had to leave out. It holds no other state, so make one for each question. */
export class History {
  readonly #leftOut = new Map<string, LeftOut>();

  static ofBus(bus: Bus): History {
    const { events, decisions, results, timers, state, options } = bus;
    const { installation, keyring } = options;
    return new History({ events, decisions, results, timers, state, installation, keyring, close: () => bus.close() });
  }

  constructor(readonly log: RecordedStreams) {}

  get leftOut(): LeftOut[] {
    return [...this.#leftOut.values()];
  }

  /** `undefined` for a message that cannot be read. */
  async decode<T>(stream: StreamName, message: RawMessage, schema: ZodType<T>): Promise<Decoded<T> | undefined> {
    const { seq, atMs, subject, data } = message;
    const frame = spilledChunks(data) ? await this.log[stream].frameOf(message) : data;
    try {
      return { seq, atMs, sealed: isSealed(frame), value: decodeFrame(frame, subject, schema, this.log.keyring) };
    } catch (error) {
      if (!(error instanceof MissingKeyError || error instanceof UnreadableError)) throw error;
      const [name, why] = [ownerOf(message), error instanceof MissingKeyError ? "encrypted" : "unreadable"] as const;
      this.#leftOut.set(`${stream} ${name} ${why}`, { stream, name, why, detail: error.message });
      return undefined;
    }
  }

  /**
   * The messages that are stored now. For a wildcard NATS walks all of a stream's subjects, so where only an object's
   * partition is open, each partition is asked for instead.
   */
  async *scan(stream: StreamName, options: ScanOptions = {}): AsyncGenerator<readonly RawMessage[]> {
    const [from, { filter = "" }] = [this.log[stream], options];
    if (stream !== "events" || !from.follow || !IN_ANY_PARTITION.test(filter)) return yield* from.scan(options);
    const asked = Array.from({ length: PARTITIONS }, (_, partition) => from.last(filter.replace("*", `${partition}`)));
    const [only, ...others] = (await Promise.all(asked)).filter((message) => message !== undefined);
    if (only) yield* from.scan(others.length > 0 ? options : { ...options, filter: only.subject });
  }

  /** The readable messages that are stored now. `worth` can turn one down before it is parsed. */
  async *read<T>(
    stream: StreamName,
    schema: ZodType<T>,
    options: ScanOptions & { readonly untilMs?: number; readonly worth?: (message: RawMessage) => boolean } = {},
  ): AsyncGenerator<Decoded<T>> {
    const { untilMs = Infinity, worth } = options;
    for await (const batch of this.scan(stream, options)) {
      for (const message of batch) {
        if (message.atMs > untilMs) return;
        if (isChunk(message) || worth?.(message) === false) continue;
        const decoded = await this.decode(stream, message, schema);
        if (decoded) yield decoded;
      }
    }
  }

  /** The message at a position, or the last one of a subject. */
  async one<T>(stream: StreamName, which: number | string, schema: ZodType<T>): Promise<Decoded<T> | undefined> {
    if (which === 0) return undefined;
    const message = await (typeof which === "number" ? this.log[stream].get(which) : this.log[stream].last(which));
    return message && this.decode(stream, message, schema);
  }
}

export function startingAt(sinceMs: number | undefined): ScanOptions["from"] {
  return sinceMs === undefined || sinceMs <= 0 ? undefined : { sinceMs };
}
