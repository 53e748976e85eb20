import { JETSTREAM_CODES } from "../errors.js";
import { ID_HEADER } from "../message.js";
import type { Envelope } from "../transport.js";
import { Consumer, type ConsumerConfig, type PullRequest, type Router } from "./consumer.js";
import { bytesOf } from "./memory-message.js";
import { matcherFor, Refusal, StoredStream, type StoredMessage, type StreamConfig } from "./stored-stream.js";

/** Every field that some request of ours has. */
interface Request extends StreamConfig, Omit<PullRequest, "max_bytes"> {
  readonly seq?: number;
  readonly last_by_subj?: string;
  readonly filter?: string;
  readonly config: ConsumerConfig;
}

const OPERATION = /^\$JS\.API\.((?:STREAM|CONSUMER)(?:\.MSG|\.DURABLE)?\.[A-Z]+)(?:\.([^.]+))?(?:\.([^.]+))?$/;

/** The streams and consumers of one server, and the part of JetStream's API that Reckon uses. */
export class JetStream {
  readonly streams = new Map<string, StoredStream>();
  /** By stream, then by name. */
  readonly #consumers = new Map<StoredStream, Map<string, Consumer>>();

  constructor(
    private readonly router: Router,
    private readonly onStored: (message: StoredMessage) => void,
  ) {}

  /** What is on disk now, as a server that starts from it has it. */
  copy(): JetStream {
    const copy = new JetStream(this.router, this.onStored);
    for (const [stream, consumers] of this.#consumers) {
      const stored = stream.copy();
      const durable = [...consumers].filter(([, { config }]) => config.durable_name);
      copy.streams.set(stream.config.name, stored);
      copy.#consumers.set(stored, new Map(durable.map(([name, consumer]) => [name, consumer.copyOn(stored)])));
    }
    return copy;
  }

  /** Ends the consumers that `which` picks. */
  removeConsumers(which: (config: ConsumerConfig) => boolean): void {
    for (const consumers of this.#consumers.values())
      for (const [name, consumer] of consumers) if (which(consumer.config) && consumers.delete(name)) consumer.stop();
  }

  /** Returns the answer: `null` if the subject needs none, and `undefined` if nothing listens on it. */
  handle(subject: string, data: string | Buffer, { reply, headers }: Envelope): object | null | undefined {
    try {
      if (!subject.startsWith("$JS.")) return this.#store(subject, bytesOf(data), headers);
      if (subject.startsWith("$JS.ACK.")) {
        const [, , stream = "", consumer, , seq] = subject.split(".");
        this.#consumer(stream, consumer)?.answer(Number(seq), data.toString());
        return null;
      }
      const [, operation, stream = "", consumer = ""] = OPERATION.exec(subject) ?? [];
      if (operation === undefined) return undefined;
      const request = JSON.parse(data.toString() || "{}") as Request;
      if (operation !== "CONSUMER.MSG.NEXT") return this.#api(operation, stream, consumer, request);
      const pulled = this.#consumer(stream, consumer);
      pulled?.pull(reply ?? "", request);
      return pulled && null;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return { error: { err_code: error.code, description: error.description } };
    }
  }

  #consumer(stream: string, name = ""): Consumer | undefined {
    const stored = this.streams.get(stream);
    return stored && this.#consumers.get(stored)?.get(name);
  }

  #store(subject: string, data: Buffer, headers: Envelope["headers"]): object | undefined {
    for (const [stream, consumers] of this.#consumers) {
      if (!stream.takes(subject)) continue;
      const repeated = stream.positionOfId(headers?.[ID_HEADER]);
      if (repeated) return { stream: stream.config.name, seq: repeated, duplicate: true };
      const message = stream.append({ subject, data, headers, atMs: this.router.clock.nowMs() });
      this.onStored(message);
      for (const consumer of consumers.values()) consumer.stored(message);
      return { stream: stream.config.name, seq: message.seq };
    }
    return undefined;
  }

  #api(operation: string, name: string, consumerName: string, request: Request): object {
    if (operation === "STREAM.NAMES") return { streams: [...this.streams.keys()] };
    if (operation === "STREAM.CREATE") {
      if (this.streams.has(name)) throw new Refusal(JETSTREAM_CODES.streamNameInUse, "stream name already in use");
      const created = new StoredStream(request);
      this.streams.set(name, created);
      this.#consumers.set(created, new Map());
      return {};
    }
    const stream = this.streams.get(name);
    const consumers = stream && this.#consumers.get(stream);
    if (!stream || !consumers) throw new Refusal(JETSTREAM_CODES.streamNotFound, "stream not found");
    if (operation === "STREAM.DELETE") {
      for (const consumer of consumers.values()) consumer.delete();
      return { success: this.#consumers.delete(stream) && this.streams.delete(name) };
    }
    if (operation.startsWith("STREAM.")) return streamApi(operation, stream, request);
    if (operation === "CONSUMER.NAMES") return { consumers: [...consumers.keys()] };
    if (operation.endsWith(".CREATE")) {
      const remove = (): void => {
        consumers.get(consumerName)?.stop();
        consumers.delete(consumerName);
      };
      if (!consumers.has(consumerName))
        consumers.set(consumerName, new Consumer(consumerName, stream, request.config, this.router, remove));
      return { name: consumerName };
    }
    const consumer = consumers.get(consumerName);
    if (!consumer) throw new Refusal(JETSTREAM_CODES.consumerNotFound, "consumer not found");
    if (operation === "CONSUMER.INFO") return consumer.info();
    if (operation !== "CONSUMER.DELETE") throw new Error(`The bus in memory has no ${operation}.`);
    consumer.delete();
    return { success: consumers.delete(consumerName) };
  }
}

/** A lease is read many times for each time that it changes. */
const encodings = new WeakMap<StoredMessage, object>();

function encoded(stored: StoredMessage): object {
  let answer = encodings.get(stored);
  if (answer) return answer;
  const { subject, seq, atMs, headers = {}, data } = stored;
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  const hdrs = Buffer.from(`NATS/1.0\r\n${lines.join("")}\r\n`).toString("base64");
  answer = { message: { subject, seq, time: new Date(atMs).toISOString(), hdrs, data: data.toString("base64") } };
  encodings.set(stored, answer);
  return answer;
}

function streamApi(operation: string, stream: StoredStream, request: Request): object {
  const { seq, last_by_subj: lastOn, filter = ">" } = request;
  switch (operation) {
    case "STREAM.INFO": {
      const { config, bytes, count, firstSeq, lastSeq } = stream;
      const state = { first_seq: firstSeq, last_seq: lastSeq, messages: count, bytes };
      return { config, state, created: "2000-01-01T00:00:00Z" };
    }
    case "STREAM.UPDATE":
      stream.config = request;
      return {};
    case "STREAM.PURGE":
      for (const message of stream.after(0, matcherFor(filter)))
        if (message.seq < (seq ?? Infinity)) stream.remove(message.seq);
      return {};
    case "STREAM.MSG.DELETE":
      if (stream.remove(seq ?? 0)) return {};
      throw new Refusal(JETSTREAM_CODES.deleteFailed, "no message found");
    case "STREAM.MSG.GET": {
      const found = lastOn === undefined ? stream.get(seq ?? 0) : stream.last(lastOn);
      if (!found) throw new Refusal(JETSTREAM_CODES.noMessage, "no message found");
      return encoded(found);
    }
    default:
      throw new Error(`The bus in memory has no ${operation}.`);
  }
}
