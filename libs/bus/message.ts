import type { WireMessage } from "./transport.js";

/** The one header of ours: an event's summary, or the subject that a chunk belongs to. */
export const SUMMARY_HEADER = "Reckon";

/** Makes a publish a compare-and-set on its subject. */
export const EXPECT_HEADER = "Nats-Expected-Last-Subject-Sequence";

/** The server stores only the first of the publishes that carry the same one. */
export const ID_HEADER = "Nats-Msg-Id";

/** A message as it is stored, not yet decoded. */
export interface RawMessage {
  /** Within its stream: without the installation's prefix. */
  readonly subject: string;
  readonly seq: number;
  /** When the bus stored it, by the bus's clock. */
  readonly atMs: number;
  readonly data: Buffer;
  readonly summary: string | undefined;
}

/** A message from a consumer. */
export class Delivery implements RawMessage {
  readonly subject: string;
  readonly seq: number;
  readonly atMs: number;
  /** 1 on the first delivery. */
  readonly deliveries: number;
  readonly consumerSeq: number;
  /** How many more messages the consumer had waiting. */
  readonly pending: number;
  /** Where to acknowledge it. */
  readonly reply: string;

  /** For a message that was fetched by its position. It cannot be acknowledged or put back. */
  static of({ subject, seq, atMs, data, summary = "" }: RawMessage, pending: number): Delivery {
    // Half a millisecond keeps the time exact when it is read as a double.
    const reply = `$JS.ACK.none.none.1.${seq}.0.${atMs}500000.${pending}`;
    return new Delivery({ subject, reply, data, headers: { code: 0, get: () => summary } }, 0);
  }

  constructor(
    private readonly message: WireMessage,
    prefixLength: number,
  ) {
    this.subject = message.subject.slice(prefixLength);
    this.reply = message.reply ?? "";
    // $JS.ACK[.domain.account].stream.consumer.deliveries.seq.consumerSeq.nanoseconds.pending
    const parts = this.reply.split(".");
    const at = parts.length === 9 ? 4 : 6;
    this.deliveries = Number(parts[at]);
    this.seq = Number(parts[at + 1]);
    this.consumerSeq = Number(parts[at + 2]);
    this.atMs = Math.floor(Number(parts[at + 3]) / 1e6);
    this.pending = Number(parts[at + 4]);
  }

  get data(): Buffer {
    const { data } = this.message;
    return Buffer.isBuffer(data) ? data : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  }

  get summary(): string | undefined {
    try {
      return this.message.headers?.get(SUMMARY_HEADER) || undefined;
    } catch {
      return undefined;
    }
  }
}

export function isDelivery(message: WireMessage): boolean {
  return message.reply?.startsWith("$JS.ACK.") ?? false;
}
