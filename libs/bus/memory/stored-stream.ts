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

const matchers = new Map<string, Matcher>();
const MOST_MATCHERS = 4096;

/** `*` stands for one token, and `>` for all the rest. */
export function matcherFor(filter: string): Matcher {
  const wildcardAt = filter.search(/[*>]/);
  if (wildcardAt < 0) return (subject) => subject === filter;
  let matcher = matchers.get(filter);
  if (matcher) return matcher;
  const escaped = filter.replace(/[^\w*>]/g, "\\$&");
  const pattern = new RegExp(`^${escaped.replaceAll("*", "[^.]*").replace(/>$/, ".*")}$`);
  if (matchers.size >= MOST_MATCHERS) matchers.clear();
  matchers.set(filter, (matcher = (subject) => pattern.test(subject)));
  return matcher;
}

/** About what a file store adds to each message. */
const FRAMING_BYTES = 30;
const sizeOf = ({ subject, data }: Pick<StoredMessage, "subject" | "data">): number =>
  subject.length + data.length + FRAMING_BYTES;

/** One stream's messages. */
export class StoredStream {
  bytes = 0;
  count = 0;
  /** No message lies before this. */
  #firstSeq = 1;
  /** By position. A removed message leaves a hole. */
  #messages: (StoredMessage | undefined)[] = [undefined];
  /** The positions of each subject's messages, in order. */
  #bySubject = new Map<string, number[]>();
  #byId = new Map<string, number>();

  readonly takes: Matcher;

  constructor(public config: StreamConfig) {
    this.takes = matcherFor(config.subjects[0]);
  }

  get firstSeq(): number {
    while (this.#firstSeq <= this.lastSeq && !this.#messages[this.#firstSeq]) this.#firstSeq++;
    return this.lastSeq && this.#firstSeq;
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
    for (let at = this.lastSeq, { firstSeq } = this; at >= firstSeq; at--) {
      const message = this.#messages[at];
      if (message && matches(message.subject)) return message;
    }
    return undefined;
  }

  after(seq: number, matches: Matcher = () => true): StoredMessage[] {
    const found: StoredMessage[] = [];
    for (let at = Math.max(seq + 1, this.firstSeq); at < this.#messages.length; at++) {
      const message = this.#messages[at];
      if (message && matches(message.subject)) found.push(message);
    }
    return found;
  }

  append(given: Omit<StoredMessage, "seq">): StoredMessage {
    const { max_bytes: maxBytes, max_msgs_per_subject: perSubject } = this.config;
    const { subject, atMs, data, headers } = given;
    let seqs = this.#bySubject.get(subject);
    const previous = seqs?.at(-1) ?? 0;
    if (Number(headers?.[EXPECT_HEADER] ?? previous) !== previous)
      throw new Refusal(JETSTREAM_CODES.wrongLastSequence, `wrong last sequence: ${previous}`);
    if (maxBytes > 0 && this.bytes + sizeOf(given) > maxBytes)
      throw new Refusal(JETSTREAM_CODES.storeFailed, "maximum bytes exceeded");
    if (perSubject === 1) this.remove(previous);
    const message = { subject, seq: this.#messages.length, atMs, data, headers };
    this.#messages.push(message);
    if (!seqs) this.#bySubject.set(subject, (seqs = []));
    seqs.push(message.seq);
    this.count++;
    this.bytes += sizeOf(message);
    const id = headers?.[ID_HEADER];
    if (id !== undefined) this.#byId.set(id, message.seq);
    return message;
  }

  /** Returns whether there was such a message. */
  remove(seq: number): boolean {
    const message = this.#messages[seq];
    if (!message) return false;
    this.#messages[seq] = undefined;
    const seqs = this.#bySubject.get(message.subject);
    seqs?.splice(seqs.indexOf(seq), 1);
    this.count--;
    this.bytes -= sizeOf(message);
    return true;
  }

  copy(): StoredStream {
    const copy = new StoredStream(this.config);
    [copy.bytes, copy.count, copy.#messages] = [this.bytes, this.count, [...this.#messages]];
    for (const [subject, seqs] of this.#bySubject) copy.#bySubject.set(subject, [...seqs]);
    copy.#byId = new Map(this.#byId);
    return copy;
  }
}
