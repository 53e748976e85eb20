import { createHash } from "node:crypto";
import { open, type FileHandle } from "node:fs/promises";
import type { Keyring } from "../../bus/keyring.js";
import { UsageError } from "../../platform/usage-error.js";
import { STREAMS, type StreamName } from "../../protocol/subjects.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import {
  FILE_TYPE,
  FILE_VERSION,
  headerSchema,
  linesOf,
  parseLine,
  trailerSchema,
  type FileHeader,
} from "./file-format.js";
import { FileStream, type Block } from "./file-stream.js";
import { History } from "./history.js";

const BLOCK_BYTES = 256 * 1024;
const READ_BYTES = 4 * 1024 * 1024;
const LONGEST_HEADER = 4096;

function jsonOf(line: Buffer): unknown {
  try {
    return JSON.parse(line.toString().replace(/^\uFEFF/, ""));
  } catch {
    return undefined;
  }
}

async function readHeader(file: FileHandle, path: string): Promise<{ header: FileHeader; line: Buffer; next: number }> {
  const { buffer, bytesRead } = await file.read(Buffer.alloc(LONGEST_HEADER), { position: 0 });
  if (buffer[0] === 0x1f && buffer[1] === 0x8b) throw new UsageError(`${path} is compressed. Unpack it with gunzip.`);
  const [[line, next] = [Buffer.alloc(0), 0]] = linesOf(buffer.subarray(0, bytesRead));
  const value = jsonOf(line);
  const version = fieldOf(value, "type") === FILE_TYPE ? fieldOf(value, "v") : undefined;
  if (typeof version === "number" && version > FILE_VERSION)
    throw new UsageError(`${path} has format ${version}, and this release reads ${FILE_VERSION}. Upgrade Reckon.`);
  const { data: header } = headerSchema.safeParse(value);
  if (!header) throw new UsageError(`${path} is not a Reckon history file. Make one with: reckon export FILE`);
  return { header, line: line.subarray(line.indexOf("{")), next };
}

/** Whole lines from `position` on, with the offset of the first. */
async function* chunksOf(file: FileHandle, position: number): AsyncGenerator<[Buffer, number]> {
  for (let size = READ_BYTES; ;) {
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(size), { position });
    const length = bytesRead < size ? bytesRead : buffer.lastIndexOf("\n") + 1;
    if (bytesRead === 0) return;
    if (length > 0) yield [buffer.subarray(0, length), position];
    size = length > 0 ? READ_BYTES : size * 2;
    position += length;
  }
}

/** Checks the whole file, and notes where each stream's blocks are. */
async function indexFile(
  file: FileHandle,
  path: string,
): Promise<{ header: FileHeader; blocks: Map<StreamName, Block[]> }> {
  const { header, line: first, next: bodyStart } = await readHeader(file, path);
  const hash = createHash("sha256").update(first);
  const blocks = new Map(STREAMS.map((stream) => [stream, [] as Block[]]));
  const damaged = new UsageError(`${path} is damaged: it does not match its checksum. Copy or export it again.`);
  let last: Buffer | undefined;
  for await (const [chunk, offset] of chunksOf(file, bodyStart)) {
    let start = offset;
    for (const [line, next] of linesOf(chunk)) {
      if (line.length === 0) continue;
      if (last) throw damaged;
      const message = parseLine(line);
      const end = offset + Math.min(next, chunk.length);
      const list = message && blocks.get(message.stream);
      const block = list?.at(-1);
      if (!message) last = line;
      else if (block?.end === start && start - block.start < BLOCK_BYTES)
        Object.assign(block, { end, lastSeq: message.seq, lastAtMs: Math.max(block.lastAtMs, message.atMs) });
      else list?.push({ start, end, lastSeq: message.seq, lastAtMs: message.atMs });
      if (message) hash.update(line);
      start = end;
    }
  }
  const { data: trailer } = trailerSchema.safeParse(last && jsonOf(last));
  if (!trailer) throw new UsageError(`${path} is cut short: its last line is missing. Copy or export it again.`);
  if (trailer.sha256 !== hash.digest("hex")) throw damaged;
  return { header, blocks };
}

/** Opens what `reckon export` wrote. Throws `UsageError` for a file that is missing, foreign, cut short or damaged. */
export async function openHistoryFile(path: string, keyring: Keyring): Promise<History> {
  const file = await open(path).catch((error: NodeJS.ErrnoException) => {
    const cause = error.code === "ENOENT" ? "does not exist" : `cannot be read (${error.code})`;
    throw new UsageError(`${path} ${cause}. Make a history file with: reckon export FILE`);
  });
  try {
    if (!(await file.stat()).isFile())
      throw new UsageError(`${path} is not a regular file. Give the path of a history file.`);
    const { header, blocks } = await indexFile(file, path);
    const stream = (name: StreamName): FileStream => new FileStream(file, blocks.get(name) ?? []);
    return new History({
      events: stream("events"),
      decisions: stream("decisions"),
      results: stream("results"),
      timers: stream("timers"),
      state: stream("state"),
      installation: header.installation,
      endMs: header.endMs,
      standIns: header.standIns,
      keyring,
      close: () => void file.close().catch(() => undefined),
    });
  } catch (error) {
    await file.close();
    throw error;
  }
}
