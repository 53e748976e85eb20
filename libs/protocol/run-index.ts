// The run index tells which messages of DECISIONS concern an object, an event or a run. It is derived from DECISIONS
// alone, so a part that is missing costs only time: the reader scans the positions that the part would have covered.
import { z } from "zod";
import type { ObjectKey } from "../sdk/object.js";
import { homeOf, type DecisionBatch } from "./decision.js";
import { formatSchema, seqSchema } from "./format.js";
import { parseKey } from "./key.js";
import { subjects } from "./subjects.js";

/**
 * In STATE. The index is stored among the chunks, and its pages are summarised as chunks of this subject. The NATS
 * users that earlier releases generated may publish those, and an earlier watcher removes the pages as leftovers.
 */
export const RUN_INDEX = subjects.chunk("run-index");

/** Likewise. It names every source that had a marker before `beforeMs`, by the bus's clock, so it is never wrong. */
export const SOURCE_LIST = subjects.chunk("sources");
export const sourceListSchema = z.object({ v: formatSchema, ids: z.array(z.string()), beforeMs: z.number() });

/** It covers the positions of DECISIONS after the segment before it, or from the beginning. */
const segmentSchema = z.object({
  throughSeq: seqSchema,
  /** When the bus stored that message. */
  throughAtMs: z.number(),
  entries: z.int().nonnegative(),
  /** Their positions in STATE. */
  pages: z.array(seqSchema).min(1),
});
export type Segment = z.infer<typeof segmentSchema>;

/** A change to the terms or their hash needs a new version, or a reader would take a run that it misses for none. */
export const runIndexSchema = z.object({ v: formatSchema, segments: z.array(segmentSchema) });

/**
 * Whether the message now at a segment's last position is the one that was indexed. A stream that has lost data gives
 * its positions to other messages. The bus's two ways to tell a time can differ by a millisecond.
 */
export const endsWith = ({ throughAtMs }: Segment, message: { readonly atMs: number } | undefined): boolean =>
  message !== undefined && Math.abs(message.atMs - throughAtMs) <= 1;

/** In base64. Each entry is the hash of a term, and how far before `throughSeq` a message with that term is. */
export const pageSchema = z.object({ v: formatSchema, throughSeq: seqSchema, entries: z.string() });
export type Page = z.infer<typeof pageSchema>;

const ENTRY_BYTES = 8;
/** Ranges of events are indexed in blocks of this many positions. */
const [BLOCK, MOST_BLOCKS] = [256, 4096];

/** FNV-1a. Terms that collide only cost a read. */
function hashOf(text: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}

const blockOf = (seq: number): number => Math.floor(seq / BLOCK);

export const terms = {
  /** A run's key or a write's target, of any kind. `home` is the controller's cluster. */
  object: ({ cluster, namespace = "", name }: ObjectKey, home: string): number =>
    hashOf(`object ${cluster ?? home}/${namespace}/${name}`),
  /** A run's cause, or what a note is about. */
  event: (seq: number): number => hashOf(`event ${seq}`),
  /** Notes were left out near this event. */
  unnoted: (source: string, seq: number): number => hashOf(`unnoted ${source} ${blockOf(seq)}`),
  /** Only for a run that has several parts. */
  run: (id: string): number => hashOf(`run ${id}`),
  /** Every search reads these messages: the watcher could not, or they concern too much. */
  always: hashOf("always"),
} as const;

export function termsOf(batch: DecisionBatch): Set<number> {
  const [found, home] = [new Set<number>(), homeOf(batch)];
  for (const { run, part, key, writes, record } of batch.decisions) {
    found.add(terms.object(parseKey(key), home));
    if (part > 0 || !record) found.add(terms.run(run));
    for (const { target } of writes) found.add(terms.object(target, home));
    for (const cause of record?.causes ?? []) if ("seq" in cause) found.add(terms.event(cause.seq));
  }
  for (const { source, seq, unnoted } of batch.notes) {
    found.add(terms.event(seq));
    if (!unnoted) continue;
    const [first, last] = [blockOf(unnoted.firstSeq), blockOf(unnoted.lastSeq)];
    if (last - first > MOST_BLOCKS) found.add(terms.always);
    else for (let block = first; block <= last; block++) found.add(terms.unnoted(source, block * BLOCK));
  }
  return found;
}

/** Which of a segment's pages has the term. */
export const pageFor = (term: number, pages: number): number => term % pages;

/** Terms, each with the position of a message that has it. They are kept in one array, since there can be a million. */
export class Entries {
  readonly #pairs: number[] = [];

  get size(): number {
    return this.#pairs.length / 2;
  }

  add(term: number, seq: number): void {
    this.#pairs.push(term, seq);
  }

  /** Adds those of a page's entries that are wanted. */
  load({ throughSeq, entries }: Page, wanted: (term: number, seq: number) => boolean): void {
    const bytes = Buffer.from(entries, "base64");
    for (let at = 0; at + ENTRY_BYTES <= bytes.length; at += ENTRY_BYTES) {
      const [term, seq] = [bytes.readUInt32BE(at), throughSeq - bytes.readUInt32BE(at + 4)];
      if (wanted(term, seq)) this.add(term, seq);
    }
  }

  /** Ascending, without repeats. */
  positions(): number[] {
    return [...new Set(this.#pairs.filter((_, at) => at % 2 === 1))].sort((a, b) => a - b);
  }

  /** The `entries` of each of so many pages. */
  paged(count: number, throughSeq: number): string[] {
    const pages = Array.from({ length: count }, (): number[] => []);
    for (let at = 0; at < this.#pairs.length; at += 2) {
      const term = this.#pairs[at] ?? 0;
      pages[pageFor(term, count)]?.push(term, throughSeq - (this.#pairs[at + 1] ?? 0));
    }
    return pages.map((words) => {
      const bytes = Buffer.alloc(words.length * 4);
      words.forEach((word, at) => bytes.writeUInt32BE(word, at * 4));
      return bytes.toString("base64");
    });
  }
}
