import type { ZodType } from "zod";
import type { Bus } from "../../../libs/bus/bus.js";
import { decodeFrame, spilledChunks, UnreadableError } from "../../../libs/bus/frame.js";
import { MissingKeyError } from "../../../libs/bus/keyring.js";
import type { RawMessage } from "../../../libs/bus/message.js";
import type { Stream } from "../../../libs/bus/stream.js";
import { decisionBatchSchema } from "../../../libs/protocol/decision.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import {
  endsWith,
  Entries,
  pageSchema,
  RUN_INDEX,
  runIndexSchema,
  terms,
  termsOf,
  type Segment,
} from "../../../libs/protocol/run-index.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { SourceLister } from "./source-lister.js";
import { chunksBySubject } from "./sweep.js";

const LOOK_EVERY_MS = 2000;
/** Messages that are left for readers to scan: while DECISIONS grows, and once it has stopped. */
const [UNINDEXED, UNINDEXED_AT_REST] = [256, 32];
/** More new messages than this between two looks are a burst, which gets the machine to itself for a while. */
const [BURST, BURST_PATIENCE_MS] = [200, 60_000];
const PAGE_ENTRIES = 4096;
/** These bound the memory and the time of one step. */
const [MOST_NEW_ENTRIES, MOST_ENTRIES] = [2 ** 18, 2 ** 20];
/** A page has 32 bits for how far back an entry's message is. */
const LONGEST_SEGMENT = 2 ** 31;

/**
 * Keeps the run index. New messages make a segment, which takes in the segments before it that are not much larger, so
 * there are few. It reads whatever is in DECISIONS, so the workers do nothing for it, and may be of any release.
 */
export class RunIndexer {
  #segments: Segment[] = [];
  #seq = 0;
  /** Where DECISIONS began when so many of its messages had been removed. */
  #beginning = { removed: 0, firstSeq: 0 };

  constructor(
    private readonly bus: Bus,
    private readonly signal: AbortSignal,
  ) {}

  get #throughSeq(): number {
    return this.#segments.at(-1)?.throughSeq ?? 0;
  }

  async run(): Promise<void> {
    const { clock } = this.bus.decisions.connection.platform;
    const sources = new SourceLister(this.bus, this.signal);
    await this.load();
    let [seenSeq, calmAtMs] = [Infinity, clock.monotonicMs()];
    while (!this.signal.aborted) {
      const { firstSeq, lastSeq } = await this.#extent();
      const [grown, unindexed] = [lastSeq - seenSeq, lastSeq - Math.max(this.#throughSeq, firstSeq - 1)];
      if (grown <= BURST || clock.monotonicMs() - calmAtMs >= BURST_PATIENCE_MS) {
        await this.dropBefore(firstSeq);
        if (unindexed >= (grown === 0 ? UNINDEXED_AT_REST : UNINDEXED)) await this.catchUp();
        await sources.catchUp();
        calmAtMs = clock.monotonicMs();
      }
      seenSeq = lastSeq;
      await clock.pause(LOOK_EVERY_MS, this.signal);
    }
  }

  /** Keeps the stored segments as far as they are whole and tell of this DECISIONS, and removes all other pages. */
  async load(): Promise<void> {
    const { state, decisions } = this.bus;
    const message = await state.last(RUN_INDEX);
    const { segments = [] } = (await this.#open(state, message, runIndexSchema)) ?? {};
    const pages = new Set((await chunksBySubject(state)).get(RUN_INDEX));
    const last = segments.at(-1);
    const isForeign = last && !endsWith(last, await decisions.get(last.throughSeq));
    const broken = isForeign ? 0 : segments.findIndex((one) => one.pages.some((seq) => !pages.has(seq)));
    [this.#segments, this.#seq] = [segments, message?.seq ?? 0];
    if (broken >= 0) await this.#save(segments.slice(0, broken));
    for (const seq of [this.#seq, ...this.#segments.flatMap((one) => one.pages)]) pages.delete(seq);
    await this.#remove(pages);
  }

  /** Drops the segments whose messages compaction has removed. */
  async dropBefore(firstSeq: number): Promise<void> {
    const kept = this.#segments.filter(({ throughSeq }) => throughSeq >= firstSeq);
    if (kept.length < this.#segments.length) await this.#save(kept);
  }

  /** Indexes what DECISIONS has now. */
  async catchUp(): Promise<void> {
    const { firstSeq, lastSeq } = await this.#extent();
    while (this.#throughSeq < lastSeq) {
      // Where STATE has a cap, its room is for heartbeats and checkpoints first.
      const { bytes, maxBytes } = await this.bus.state.info();
      if (maxBytes > 0 && bytes > maxBytes / 2) return;
      const entries = new Entries();
      const last = await this.#read(entries, lastSeq);
      if (!last) return;
      await this.#append(entries, last, firstSeq);
    }
  }

  async #extent(): Promise<{ firstSeq: number; lastSeq: number }> {
    const { decisions } = this.bus;
    const { firstSeq, lastSeq, messages } = await decisions.info();
    const removed = lastSeq - messages;
    if (removed !== this.#beginning.removed)
      this.#beginning = { removed, firstSeq: messages === 0 ? lastSeq + 1 : ((await decisions.first())?.seq ?? 0) };
    return { firstSeq: Math.max(firstSeq, this.#beginning.firstSeq), lastSeq };
  }

  /** Returns the last message that it read. */
  async #read(entries: Entries, untilSeq: number): Promise<RawMessage | undefined> {
    const { decisions } = this.bus;
    let last: RawMessage | undefined;
    for await (const messages of decisions.scan({
      from: { afterSeq: this.#throughSeq },
      untilSeq,
      signal: this.signal,
    })) {
      for (const message of messages) {
        last = message;
        if (message.subject.startsWith(subjects.chunk(""))) continue;
        const batch = await this.#open(decisions, message, decisionBatchSchema);
        for (const term of batch ? termsOf(batch) : [terms.always]) entries.add(term, message.seq);
      }
      if (entries.size >= MOST_NEW_ENTRIES) break;
    }
    return last;
  }

  async #append(entries: Entries, { seq: throughSeq, atMs }: RawMessage, firstSeq: number): Promise<void> {
    const { state } = this.bus;
    const kept = [...this.#segments];
    const isTakenIn = (one: Segment): boolean =>
      one.entries <= Math.max(PAGE_ENTRIES, 2 * entries.size) &&
      one.entries + entries.size <= MOST_ENTRIES &&
      throughSeq - Math.max(kept.at(-2)?.throughSeq ?? 0, firstSeq) < LONGEST_SEGMENT;
    for (let last = kept.at(-1); last && isTakenIn(last); kept.pop(), last = kept.at(-1)) {
      for (const seq of last.pages) {
        const page = await this.#open(state, await state.get(seq), pageSchema);
        if (!page) return this.#save(kept.slice(0, -1));
        entries.load(page, (_, position) => position >= firstSeq);
      }
    }
    const pages: number[] = [];
    for (const text of entries.paged(Math.ceil(entries.size / PAGE_ENTRIES) || 1, throughSeq)) {
      this.signal.throwIfAborted();
      const subject = subjects.chunk(state.connection.platform.randomBytes(16).toString("hex"));
      const page = { v: FORMAT, throughSeq, entries: text };
      pages.push(await state.publish(subject, page, { summary: `${FORMAT} ${RUN_INDEX}` }));
    }
    await this.#save([...kept, { throughSeq, throughAtMs: atMs, entries: entries.size, pages }]);
  }

  async #save(segments: Segment[]): Promise<void> {
    const index = { v: FORMAT, segments };
    this.#seq = await this.bus.state.publish(RUN_INDEX, index, {
      expect: this.#seq,
      summary: `${FORMAT} ${RUN_INDEX}`,
    });
    const replaced = this.#segments.filter((one) => !segments.includes(one));
    this.#segments = segments;
    await this.#remove(replaced.flatMap(({ pages }) => pages));
  }

  async #remove(pages: Iterable<number>): Promise<void> {
    const { state } = this.bus;
    for (const seq of pages) {
      this.signal.throwIfAborted();
      const page = await state.get(seq);
      for (const one of page ? [...(spilledChunks(page.data) ?? []), seq] : []) await state.remove(one);
    }
  }

  /** Says nothing of a message that it cannot read. Those who need the message report that. */
  async #open<T>(stream: Stream, message: RawMessage | undefined, schema: ZodType<T>): Promise<T | undefined> {
    if (!message) return undefined;
    try {
      return decodeFrame(await stream.frameOf(message), message.subject, schema, this.bus.options.keyring);
    } catch (error) {
      if (error instanceof MissingKeyError || error instanceof UnreadableError) return undefined;
      throw error;
    }
  }
}
