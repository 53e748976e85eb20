// Takes a Secret's values out of an error message. Parsers and servers quote only a piece of what they refuse, and
// clients quote it encoded, so looking for the whole value would not do.
import { isSecret } from "../../protocol/source.js";
import type { Write } from "../../protocol/write.js";
import { fieldOf } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { isCopy } from "../view/partial.js";

export const MASK = "(masked)";

/** A stretch of a value is found from this length on, and a whole word of it from the second. */
const [SHORTEST_PIECE, SHORTEST_WORD] = [8, 4];
/** A shorter annotation, such as the name of an account, is not taken for a value. */
const SHORTEST_ANNOTATION = 16;
/** Beyond this much, the longest values are looked for only as they are, so that a failing run stays quick. */
const MOST_ENCODED_LENGTH = 256 * 1024;
/** Beside more of Secrets than this, a text is masked whole. */
export const MOST_SECRET_LENGTH = 4 * 2 ** 20;

const WORD = /[\p{L}\p{N}]+/gu;
const JSON_QUOTE = /Unexpected token '[^]{1,2}', (?:\.{3})?"[^]{0,60}?"(?:\.{3})? is not valid JSON/g;

export const wordsIn = (text: string): string[] => text.match(WORD) ?? [];

export function leavesOf(value: unknown): (string | number)[] {
  if (typeof value === "string" || typeof value === "number") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(leavesOf) : [];
}

/** The decoded values of a Secret, or of the body of a write to one. */
export function valuesIn(secret: unknown): string[] {
  const encoded = leavesOf(fieldOf(secret, "data")).map((one) => Buffer.from(String(one), "base64").toString());
  return [...encoded, ...leavesOf(fieldOf(secret, "stringData")).map(String)];
}

/** Those, and the annotations that could be values too. A copy of the whole Secret adds nothing to them. */
export function quotableIn(secret: unknown): string[] {
  const annotations = Object.entries(fieldOf(fieldOf(secret, "metadata"), "annotations") ?? {})
    .map(([name, value]) => [name, String(value)] as const)
    .filter(([name, value]) => value.length >= SHORTEST_ANNOTATION && !(isCopy(name) && value.startsWith("{")));
  return [...valuesIn(secret), ...annotations.map(([, value]) => value)];
}

/** `JSON.parse` quotes up to 40 characters of its input, which may be a value in any form. */
export function withoutJsonQuotes(text: string): string {
  return text.replace(JSON_QUOTE, `Unexpected token ${MASK} is not valid JSON`);
}

function formsOf(value: string): string[] {
  const bytes = Buffer.from(value);
  // Inside a longer text, as in a Basic header, base64 can begin at any of three offsets.
  const shifted = bytes.length >= SHORTEST_PIECE ? [1, 2].map((skip) => bytes.toString("base64", skip)) : [];
  const escaped = [JSON.stringify(value).slice(1, -1), encodeURIComponent(bytes.toString())];
  const hex = bytes.length >= SHORTEST_WORD ? [bytes.toString("hex")] : [];
  return [...new Set([value, value.trim(), ...escaped, bytes.toString("base64"), ...shifted, ...hex])].filter(Boolean);
}

/** Calls back with a hash of each stretch of `SHORTEST_PIECE` characters. Older ones are shifted out of it. */
function eachPiece(text: string, visit: (hash: number, start: number) => void): void {
  for (let [at, hash] = [0, 0]; at < text.length; at++) {
    hash = (hash << (32 / SHORTEST_PIECE)) ^ text.charCodeAt(at);
    if (at + 1 >= SHORTEST_PIECE) visit(hash, at + 1 - SHORTEST_PIECE);
  }
}

function markPieces(text: string, forms: readonly string[], marks: Uint8Array): void {
  const starts = new Map<number, number[]>();
  eachPiece(text, (hash, start) => void (starts.get(hash)?.push(start) ?? starts.set(hash, [start])));
  const sieve = new Uint8Array(2 ** 16);
  for (const hash of starts.keys()) sieve[hash & 0xffff] = 1;
  for (const form of forms) {
    eachPiece(form, (hash, from) => {
      const candidates = sieve[hash & 0xffff] && starts.get(hash);
      if (!candidates) return;
      const piece = form.slice(from, from + SHORTEST_PIECE);
      const found = new Set(candidates.filter((start) => text.startsWith(piece, start)));
      for (const start of found) marks.fill(1, start, start + SHORTEST_PIECE);
      if (found.size === candidates.length) starts.delete(hash);
    });
  }
}

/** Each longest stretch of marks, as its start and end. */
function* spansOf(marks: Uint8Array): Generator<[number, number]> {
  for (let start = marks.indexOf(1); start >= 0;) {
    const end = marks.includes(0, start) ? marks.indexOf(0, start) : marks.length;
    yield [start, end];
    start = marks.indexOf(1, end);
  }
}

/**
 * Masks each value, and each piece or word of one, as it is or encoded. A piece that has only public words stays, so
 * that a Secret which holds a configuration file does not blot out every message about it.
 */
export function redact(message: string, values: readonly string[], isPublic?: (word: string) => boolean): string {
  if (values.length === 0 || message === "") return message;
  if (values.reduce((sum, { length }) => sum + length, 0) > MOST_SECRET_LENGTH) return MASK;
  const text = withoutJsonQuotes(message);
  let room = MOST_ENCODED_LENGTH;
  const forms = [...new Set(values)]
    .sort((a, b) => a.length - b.length)
    .flatMap((value) => ((room -= value.length) >= 0 ? formsOf(value) : value));
  const words = [...text.matchAll(WORD)].map(({ 0: word, index }) => ({
    word,
    start: index,
    end: index + word.length,
  }));
  const marks = new Uint8Array(text.length);

  markPieces(text, forms, marks);
  for (const [from, to] of [...spansOf(marks)]) {
    const touched = words.filter(({ start, end }) => start < to && end > from);
    if (touched.length > 0 && touched.every(({ word }) => isPublic?.(word))) marks.fill(0, from, to);
  }
  const wanted = new Set(words.map(({ word }) => word).filter(({ length }) => length >= SHORTEST_WORD));
  const secret = new Set(values.flatMap((value) => wordsIn(value).filter((word) => wanted.has(word))));
  for (const { word, start, end } of words) if (secret.has(word) && !isPublic?.(word)) marks.fill(1, start, end);
  const splitsWord = (at: number): boolean => words.some(({ start, end }) => start < at && at < end);
  for (const form of forms) {
    for (let at = text.indexOf(form); at >= 0; at = text.indexOf(form, at + form.length)) {
      const end = at + form.length;
      if (form.length > SHORTEST_WORD || (form.trim() && !splitsWord(at) && !splitsWord(end))) marks.fill(1, at, end);
    }
  }
  // A text that is masked twice comes out the same.
  for (let at = text.indexOf(MASK); at >= 0; at = text.indexOf(MASK, at + 1)) marks.fill(1, at, at + MASK.length);

  let [result, done] = ["", 0];
  for (const [start, end] of spansOf(marks)) [result, done] = [result + text.slice(done, start) + MASK, end];
  return result + text.slice(done);
}

/** For code that was given these objects, and no `ctx` of a run. */
export function redactFor(objects: readonly unknown[], message: string): string {
  const secrets = objects.filter((one) => typeof one === "object" && one !== null && isSecret(one as KubeObject));
  return redact(message, secrets.flatMap(quotableIn));
}

/** For the API server's answer to these writes. It masks a Secret's values, and the others that `conceals` names. */
export function redactWritten(
  message: string,
  writes: readonly Write[],
  conceals: (value: string) => boolean = (value) => value.length >= SHORTEST_WORD,
): string {
  if (message === "") return message;
  const names = leavesOf(writes.map(({ target }) => target)).map(String);
  const values = writes.flatMap((write) => {
    if (!("body" in write)) return [];
    const texts = leavesOf(write.body).filter((one) => typeof one === "string");
    const others = texts.filter((text) => !names.includes(text) && conceals(text));
    return isSecret(write.target) ? [...quotableIn(write.body), ...others] : others;
  });
  const words = new Set(wordsIn(names.join(" ")));
  return redact(message, values, (word) => words.has(word));
}
