import type { ReceivedMessage, WireMessage } from "../transport.js";

type Values = Readonly<Record<string, string>>;

export const EMPTY = Buffer.alloc(0);

/** A message on its way to a client. */
export class MemoryMessage implements ReceivedMessage {
  constructor(
    readonly subject: string,
    readonly data: Uint8Array,
    readonly reply?: string,
    private readonly values?: Values,
    readonly code = 0,
  ) {}

  get headers(): WireMessage["headers"] {
    return this;
  }

  get(name: string): string {
    return this.values?.[name] ?? "";
  }

  size(): number {
    return this.subject.length + (this.reply?.length ?? 0) + this.data.length;
  }
}

export function statusMessage(subject: string, code: number, values?: Values): MemoryMessage {
  return new MemoryMessage(subject, EMPTY, undefined, values, code);
}
