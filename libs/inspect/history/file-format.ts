// A history file is JSON Lines: a header, one `[stream, seq, atMs, subject, message]` for each message, and a trailer
// with the SHA-256 of the lines before it. A stream's messages are together and in order. A message is its JSON as
// the bus held it or, if it was encrypted or compressed there, that same frame in base64.
import { z } from "zod";
import type { RawMessage } from "../../bus/message.js";
import { STREAMS, type StreamName } from "../../protocol/subjects.js";

export const FILE_TYPE = "reckon-history";
export const FILE_VERSION = 1;

export const headerSchema = z.object({
  type: z.literal(FILE_TYPE),
  v: z.int().positive(),
  installation: z.string(),
  /** The file tells what happened up to this time. */
  endMs: z.number(),
  standIns: z.literal(true).optional(),
});
export type FileHeader = z.infer<typeof headerSchema>;

export const trailerSchema = z.object({ type: z.literal("end"), messages: z.int(), sha256: z.string() });

const [NEWLINE, RETURN, QUOTE, OPENING_BRACE] = [0x0a, 0x0d, 0x22, 0x7b];
const HEAD = new RegExp(`^\\["(${STREAMS.join("|")})",(\\d+),(\\d+),("(?:[^"\\\\]|\\\\.)*"),`);
const LONGEST_HEAD = 8192;

/** Without its line end. */
export function formatLine(stream: StreamName, { seq, atMs, subject }: RawMessage, frame: Buffer): Buffer {
  const plain = frame[0] === OPENING_BRACE && !frame.includes(NEWLINE);
  return Buffer.concat([
    Buffer.from(`${JSON.stringify([stream, seq, atMs, subject]).slice(0, -1)},`),
    plain ? frame : Buffer.from(`"${frame.toString("base64")}"`),
    Buffer.from("]"),
  ]);
}

export function parseLine(line: Buffer): (RawMessage & { readonly stream: StreamName }) | undefined {
  const [head, stream, seq, atMs, subject] =
    HEAD.exec(line.toString("utf8", 0, 256)) ?? HEAD.exec(line.toString("utf8", 0, LONGEST_HEAD)) ?? [];
  if (head === undefined || subject === undefined) return undefined;
  const body = line.subarray(Buffer.byteLength(head), -1);
  return {
    stream: stream as StreamName,
    seq: Number(seq),
    atMs: Number(atMs),
    subject: subject.slice(1, -1),
    data: body[0] === QUOTE ? Buffer.from(body.toString("latin1", 1, body.length - 1), "base64") : body,
    summary: undefined,
  };
}

/** Each line without its end, LF or CRLF, and the offset just past that end. */
export function* linesOf(bytes: Buffer): Generator<[line: Buffer, next: number]> {
  for (let start = 0; start < bytes.length;) {
    const found = bytes.indexOf(NEWLINE, start);
    const end = found < 0 ? bytes.length : found;
    yield [bytes.subarray(start, end > start && bytes[end - 1] === RETURN ? end - 1 : end), end + 1];
    start = end + 1;
  }
}
