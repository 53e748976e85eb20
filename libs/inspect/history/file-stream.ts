import type { FileHandle } from "node:fs/promises";
import type { RawMessage } from "../../bus/message.js";
import { linesOf, parseLine } from "./file-format.js";
import type { RecordedStream, ScanOptions } from "./history.js";

/** A stretch of whole lines of one stream. Only these are kept in memory, and not the messages. */
export interface Block {
  readonly start: number;
  end: number;
  lastSeq: number;
  lastAtMs: number;
}

const CACHED_BLOCKS = 32;

/** Matches as NATS does: `*` is one token, and `>` is the rest. */
function matcher(filter = ">"): (message: RawMessage) => boolean {
  if (!/[*>]/.test(filter)) return ({ subject }) => subject === filter;
  const tokens = filter
    .split(".")
    .map((one) => (one === "*" ? "[^.]+" : one === ">" ? ".+" : one.replace(/\W/g, "\\$&")));
  const pattern = new RegExp(`^${tokens.join("\\.")}$`);
  return ({ subject }) => pattern.test(subject);
}

/** One stream of a history file. */
export class FileStream implements RecordedStream {
  readonly #cache = new Map<Block, RawMessage[]>();

  constructor(
    private readonly file: FileHandle,
    private readonly blocks: readonly Block[],
  ) {}

  async *scan({ filter, from, untilSeq = Infinity }: ScanOptions = {}): AsyncGenerator<readonly RawMessage[]> {
    const matches = matcher(filter);
    const afterSeq = typeof from === "object" && "afterSeq" in from ? from.afterSeq : 0;
    const sinceMs = typeof from === "object" && "sinceMs" in from ? from.sinceMs : 0;
    const latest = new Map<string, RawMessage>();
    for (const block of this.blocks) {
      if (block.lastSeq <= afterSeq || block.lastAtMs < sinceMs) continue;
      const batch = (await this.#load(block)).filter(
        (one) => one.seq > afterSeq && one.seq <= untilSeq && one.atMs >= sinceMs && matches(one),
      );
      // Copied, so that one kept message does not keep its whole block.
      if (from === "last-per-subject")
        for (const one of batch) latest.set(one.subject, { ...one, data: Buffer.from(one.data) });
      else if (batch.length > 0) yield batch;
      if (block.lastSeq >= untilSeq) break;
    }
    if (latest.size > 0) yield [...latest.values()].sort((a, b) => a.seq - b.seq);
  }

  async get(seq: number): Promise<RawMessage | undefined> {
    const block = this.blocks.find(({ lastSeq }) => lastSeq >= seq);
    return block && (await this.#load(block)).find((message) => message.seq === seq);
  }

  async last(filter: string): Promise<RawMessage | undefined> {
    const matches = matcher(filter);
    for (const block of this.blocks.toReversed()) {
      const found = (await this.#load(block)).findLast(matches);
      if (found) return found;
    }
    return undefined;
  }

  /** A message in a file is always whole, because the export joined the chunks of large ones. */
  frameOf({ data }: RawMessage): Promise<Buffer> {
    return Promise.resolve(data);
  }

  async #load(block: Block): Promise<RawMessage[]> {
    let messages = this.#cache.get(block);
    if (!messages) {
      const { buffer } = await this.file.read(Buffer.alloc(block.end - block.start), { position: block.start });
      messages = [...linesOf(buffer)].flatMap(([line]) => parseLine(line) ?? []);
    }
    this.#cache.delete(block);
    this.#cache.set(block, messages);
    if (this.#cache.size > CACHED_BLOCKS) this.#cache.delete(this.#cache.keys().next().value as Block);
    return messages;
  }
}
