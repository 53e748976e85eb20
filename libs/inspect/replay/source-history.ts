import { entryAfter } from "../../core/view/source-cache.js";
import {
  cacheKeyOf,
  logEntrySchema,
  objectEventSchema,
  type LogEntry,
  type ObjectEvent,
} from "../../protocol/event.js";
import { subjects } from "../../protocol/subjects.js";
import { Cursor } from "../history/cursor.js";
import type { History } from "../history/history.js";
import { isBy, SourcePast, type Moment } from "./source-past.js";

/**
 * How many replaced versions are kept until a rewind raises the number. Runs are recorded in about the order in which
 * they read, so few need an older version.
 */
const FIRST_WINDOW = 2048;

/** Rebuilds one source's past states from its events, reading only as far as the replayed runs have needed. */
export class SourceHistory {
  past = new SourcePast();
  /** Some of its events could not be read, so no state of it can be trusted. */
  incomplete = false;
  /** Compaction removed events that it had not reached. */
  overtaken = false;
  #cursor: Cursor;
  #window = FIRST_WINDOW;
  /** Every event up to this moment has been read into `past`. */
  #reached: Moment = { seq: 0, atMs: 0 };
  #listings: (Moment & { readonly listed: boolean })[] = [];
  readonly #tombstones = new Map<number, ObjectEvent>();

  constructor(
    private readonly history: History,
    private readonly id: string,
  ) {
    this.#cursor = new Cursor(history.log.events, { filter: subjects.source(id) });
  }

  hasReached({ seq, atMs }: Moment): boolean {
    return seq <= this.#reached.seq && atMs <= this.#reached.atMs;
  }

  isListedAt(moment: Moment): boolean {
    return this.#listings.findLast((listing) => isBy(listing, moment))?.listed ?? false;
  }

  /** Reads the events up to `until`, which the log must have reached, and keeps every state from `from` on. */
  async advance(from: Moment, until: Moment): Promise<void> {
    const cursor = this.#cursor;
    // A scan ends where the stream did when it began, so only a new one shows that there is nothing more.
    for (let resumed = false; ;) {
      const message = cursor.next ?? (await cursor.fill());
      if (!message && !resumed && this.history.log.events.follow) {
        resumed = true;
        cursor.resume();
        continue;
      }
      if (message && !isBy(message, until)) this.#reach({ seq: message.seq - 1, atMs: message.atMs - 1 });
      if (!message || !isBy(message, until)) break;
      cursor.pass();
      const entry = (await this.history.decode("events", message, logEntrySchema))?.value;
      if (entry) this.#add(message, entry, from);
      // The live worker skipped malformed events too, so those change nothing. It could read encrypted ones, so missing
      // one of those makes this history incomplete.
      else this.incomplete ||= this.history.leftOut.some(({ name, why }) => name === this.id && why === "encrypted");
    }
    this.#reach(until);
    if (!cursor.ended) return;
    // If the source has no further event, all of the log so far counts as read, so later runs need no new scan.
    const last = await this.history.log.events.last(">");
    cursor.resume();
    if (last && !(await cursor.fill())) this.#reach({ seq: last.seq, atMs: last.atMs - 1 });
  }

  /** Starts again, with a longer memory, after a run needed a version that was forgotten. */
  async rewind(): Promise<void> {
    await this.#cursor.close();
    this.#cursor = new Cursor(this.history.log.events, { filter: subjects.source(this.id) });
    this.past = new SourcePast();
    this.#reached = { seq: 0, atMs: 0 };
    this.#listings = [];
    this.#window *= 4;
  }

  async tombstone(seq: number): Promise<ObjectEvent | undefined> {
    return this.#tombstones.get(seq) ?? (await this.history.one("events", seq, objectEventSchema))?.value;
  }

  close(): Promise<void> {
    return this.#cursor.close();
  }

  #reach({ seq, atMs }: Moment): void {
    this.#reached = { seq: Math.max(seq, this.#reached.seq), atMs: Math.max(atMs, this.#reached.atMs) };
  }

  #add({ seq, atMs }: Moment, entry: LogEntry, needed: Moment): void {
    if (entry.type === "marker") {
      const isNews = entry.source.shard === undefined && entry.listed !== this.#listings.at(-1)?.listed;
      if (isNews) this.#listings.push({ seq, atMs, listed: entry.listed });
      return;
    }
    this.past.add(cacheKeyOf(entry), { seq, atMs }, entryAfter(entry, seq));
    this.past.forget(this.#window, needed);
    if (entry.type === "delete" && this.#tombstones.set(seq, entry).size > this.#window)
      this.#tombstones.delete(this.#tombstones.keys().next().value as number);
  }
}
