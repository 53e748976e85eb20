import type { ReceivedMessage, WireMessage } from "../transport.js";

type Values = Readonly<Record<string, string>>;

export const EMPTY = Buffer.alloc(0);

export function bytesOf(body: string | Buffer): Buffer {
  return typeof body === "string" ? Buffer.from(body) : body;
}

/** A message on its way to a client. */
export class MemoryMessage implements ReceivedMessage {
  constructor(
    readonly subject: string,
    private readonly body: string | Buffer,
    readonly reply?: string,
    private readonly values?: Values,
    readonly code = 0,
  ) {}

  get data(): Buffer {
    return bytesOf(this.body);
  }

  get headers(): WireMessage["headers"] {
    return this;
  }

  get(name: string): string {
    return this.values?.[name] ?? "";
  }

  size(): number {
    return this.subject.length + (this.reply?.length ?? 0) + this.body.length;
  }

  string(): string {
    return this.body.toString();
  }
}

export function statusMessage(subject: string, code: number, values?: Values): MemoryMessage {
  return new MemoryMessage(subject, EMPTY, undefined, values, code);
}
