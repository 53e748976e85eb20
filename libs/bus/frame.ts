// A stored message is plain JSON, or a frame: the bytes "RK", the format version, a byte of flags, and the payload.
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { ZodType } from "zod";
import { compiled } from "../protocol/compiled.js";
import { FORMAT } from "../protocol/format.js";
import { fieldOf } from "../sdk/merge-patch.js";
import { MissingKeyError, type Keyring } from "./keyring.js";

const [DEFLATED, SEALED, SPILLED] = [1, 2, 4];
const HEAD_BYTES = 4;
/** Below this, compressing costs more time than it saves. */
const COMPRESS_ABOVE = 128 * 1024;
const LARGEST_INFLATED = 256 * 1024 * 1024;

/** Garbage, or a message from a later release. The reason never quotes the content. */
export class UnreadableError extends Error {
  override readonly name = "UnreadableError";
}

const frame = (flags: number, payload: Uint8Array): Buffer =>
  Buffer.concat([Buffer.from([0x52, 0x4b, FORMAT, flags]), payload]);
const flagsOf = (data: Buffer): number =>
  data[0] === 0x52 && data[1] === 0x4b && data[2] === FORMAT ? (data[3] ?? 0) : 0;

export function isSealed(data: Buffer): boolean {
  return (flagsOf(data) & SEALED) !== 0;
}

export function encodeFrame(value: unknown, subject: string, keyring: Keyring | undefined): Buffer {
  const json = Buffer.from(JSON.stringify(value));
  const deflate = json.length > COMPRESS_ABOVE;
  if (!deflate && !keyring) return json;
  const payload = deflate ? deflateRawSync(json, { level: 1 }) : json;
  return frame((deflate ? DEFLATED : 0) | (keyring ? SEALED : 0), keyring ? keyring.seal(payload, subject) : payload);
}

/** Stands in for a frame that was stored in pieces, at these positions of the same stream. */
export function encodeSpill(chunks: readonly number[]): Buffer {
  return frame(SPILLED, Buffer.from(chunks.join()));
}

export function spilledChunks(data: Buffer): number[] | undefined {
  if (flagsOf(data) !== SPILLED) return undefined;
  const list = data.toString("latin1", HEAD_BYTES);
  return /^[1-9]\d{0,14}(,[1-9]\d{0,14}){0,4095}$/.test(list) ? list.split(",").map(Number) : undefined;
}

/** Throws `UnreadableError` or `MissingKeyError`. */
export function decodeFrame<T>(data: Buffer, subject: string, schema: ZodType<T>, keyring: Keyring): T {
  const flags = flagsOf(data);
  let value: unknown;
  try {
    let payload = flags ? data.subarray(HEAD_BYTES) : data;
    if (flags & SEALED) payload = keyring.open(payload, subject);
    if (flags & DEFLATED) payload = inflateRawSync(payload, { maxOutputLength: LARGEST_INFLATED });
    value = JSON.parse(payload.toString());
  } catch (error) {
    if (error instanceof MissingKeyError) throw error;
    throw new UnreadableError("it is neither JSON nor a frame that this release can open");
  }
  const result = compiled(schema).safeParse(value);
  if (result.success) return result.data;
  const version = fieldOf(value, "v");
  if (typeof version === "number" && version > FORMAT) {
    throw new UnreadableError(`it has format ${version} and this release reads format ${FORMAT}. Upgrade Reckon`);
  }
  throw new UnreadableError(`it fails its schema at ${result.error.issues[0]?.path.join(".") || "the top"}`);
}
