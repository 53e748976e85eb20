import { JETSTREAM_CODES } from "../errors.js";
import { EXPECT_HEADER, ID_HEADER } from "../message.js";

export interface StoredMessage {
  readonly subject: string;
  readonly seq: number;
  readonly atMs: number;
  readonly data: Buffer;
  readonly headers: Readonly<Record<string, string>> | undefined;
}

export interface StreamConfig {
  readonly name: string;
  readonly subjects: readonly [string];
  readonly max_bytes: number;
  readonly max_msgs_per_subject?: number;
}

/** JetStream's answer to a request that it will not carry out. */
export class Refusal {
  constructor(
    readonly code: number,
    readonly description: string,
  ) {}
}

export type Matcher = (subject: string) => boolean;

/** `*` stands for one token, and `>` for all the rest. */
export function matcherFor(filter: string): Matcher {
  const wildcardAt = filter.search(/[*>]/);
  if (wildcardAt < 0) return (subject) => subject === filter;
  const prefix = filter.slice(0, wildcardAt);
  if (filter.slice(wildcardAt) === ">") return (subject) => subject.startsWith(prefix);
  const tokens = filter.split(".");
  return (subject) => {
    const parts = subject.startsWith(prefix) ? subject.split(".") : [];
    const fits = tokens.at(-1) === ">" ? parts.length >= tokens.length : parts.length === tokens.length;
    return fits && tokens.every((token, at) => token === "*" || token === ">" || token === parts[at]);
  };
}

/** About what a file store adds to each message. */
const FRAMING_BYTES = 30;
const sizeOf = ({ subject, data }: Pick<StoredMessage, "subject" | "data">): number =>
  subject.length + data.length + FRAMING_BYTES;

/** One stream's messages. */
export class StoredStream {
  bytes = 0;
  /** By position. A removed message leaves a hole. */
  #messages: (StoredMessage | undefined)[] = [undefined];
  /** The positions of each subject's messages, in order. */
  #bySubject = new Map<string, readonly number[]>();
  #byId = new Map<string, number>();

  readonly takes: Matcher;

  constructor(public config: StreamConfig) {
    this.takes = matcherFor(config.subjects[0]);
  }

  get lastSeq(): number {
    return this.#messages.length - 1;
  }

  get(seq: number): StoredMessage | undefined {
    return this.#messages[seq];
  }

  positionOfId(id: string | undefined): number | undefined {
    return id === undefined ? undefined : this.#byId.get(id);
  }

  lastOn(subject: string): StoredMessage | undefined {
    return this.#messages[this.#bySubject.get(subject)?.at(-1) ?? 0];
  }

  last(filter: string): StoredMessage | undefined {
    if (!/[*>]/.test(filter)) return this.lastOn(filter);
    const matches = matcherFor(filter);
    return this.#messages.findLast((message) => message && matches(message.subject));
  }

  after(seq: number, matches: Matcher = () => true): StoredMessage[] {
    const found: StoredMessage[] = [];
    for (let at = seq + 1; at < this.#messages.length; at++) {
      const message = this.#messages[at];
      if (message && matches(message.subject)) found.push(message);
    }
    return found;
  }

  append(given: Omit<StoredMessage, "seq">): StoredMessage {
    const { max_bytes: maxBytes, max_msgs_per_subject: perSubject } = this.config;
    const previous = this.lastOn(given.subject)?.seq ?? 0;
    if (Number(given.headers?.[EXPECT_HEADER] ?? previous) !== previous)
      throw new Refusal(JETSTREAM_CODES.wrongLastSequence, `wrong last sequence: ${previous}`);
    if (maxBytes > 0 && this.bytes + sizeOf(given) > maxBytes)
      throw new Refusal(JETSTREAM_CODES.storeFailed, "maximum bytes exceeded");
    if (perSubject === 1) this.remove(previous);
    const message = { ...given, seq: this.#messages.length };
    this.#messages.push(message);
    this.#bySubject.set(message.subject, [...(this.#bySubject.get(message.subject) ?? []), message.seq]);
    this.bytes += sizeOf(message);
    const id = given.headers?.[ID_HEADER];
    if (id !== undefined) this.#byId.set(id, message.seq);
    return message;
  }

  /** Returns whether there was such a message. */
  remove(seq: number): boolean {
    const message = this.#messages[seq];
    if (!message) return false;
    this.#messages[seq] = undefined;
    this.#bySubject.set(message.subject, this.#bySubject.get(message.subject)?.filter((one) => one !== seq) ?? []);
    this.bytes -= sizeOf(message);
    return true;
  }

  copy(): StoredStream {
    const copy = new StoredStream(this.config);
    [copy.bytes, copy.#messages, copy.#bySubject] = [this.bytes, [...this.#messages], new Map(this.#bySubject)];
    copy.#byId = new Map(this.#byId);
    return copy;
  }
}
