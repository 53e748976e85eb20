// Reads those messages of DECISIONS that the run index names, and all that it does not cover.
import type { RawMessage } from "../../bus/message.js";
import { decisionBatchSchema, type DecisionBatch } from "../../protocol/decision.js";
import {
  endsWith,
  Entries,
  pageFor,
  pageSchema,
  RUN_INDEX,
  runIndexSchema,
  terms,
  type Segment,
} from "../../protocol/run-index.js";
import { History, isChunk, startingAt, type Decoded, type RecordedStream, type TimeRange } from "./history.js";

/** Part of DECISIONS. Without `positions`, any of its messages may be wanted. */
interface Stretch {
  readonly afterSeq: number;
  readonly untilSeq: number;
  readonly positions?: readonly number[];
}

const READS_AT_ONCE = 16;
/** So many wanted messages are scanned for, and not fetched, if they are at least a quarter of those they lie among. */
const SCANNED_FROM = 128;
/** The watcher removes pages once it has merged them, so a missing one is a reason to read the index again. */
const MOST_TRIES = 3;

/** `undefined` if a page is missing. */
async function lookUp(history: History, segment: Segment, wanted: ReadonlySet<number>): Promise<number[] | undefined> {
  const { pages, throughSeq } = segment;
  const entries = new Entries();
  const load = async (seq = 0): Promise<boolean> => {
    const page = (await history.one("state", seq, pageSchema))?.value;
    if (page?.throughSeq !== throughSeq) return false;
    entries.load(page, (term) => wanted.has(term));
    return true;
  };
  const needed = new Set([...wanted].map((term) => pages[pageFor(term, pages.length)]));
  return (await Promise.all([...needed].map(load))).every(Boolean) ? entries.positions() : undefined;
}

/** All of DECISIONS, in order. */
async function stretchesFor({ log }: History, wanted: ReadonlySet<number>): Promise<Stretch[]> {
  // What cannot be read of the index leaves nothing out of the answer, so it is not reported with the question.
  const history = new History(log);
  for (let tries = 1; ; tries++) {
    const stored = (await history.one("state", RUN_INDEX, runIndexSchema))?.value.segments ?? [];
    const last = stored.at(-1);
    const segments = last && endsWith(last, await log.decisions.get(last.throughSeq)) ? stored : [];
    const stretches: Stretch[] = [];
    let afterSeq = 0;
    for (const segment of segments) {
      stretches.push({ afterSeq, untilSeq: segment.throughSeq, positions: await lookUp(history, segment, wanted) });
      afterSeq = segment.throughSeq;
    }
    if (tries === MOST_TRIES || stretches.every(({ positions }) => positions))
      return [...stretches, { afterSeq, untilSeq: Infinity }];
  }
}

async function* messagesAt(
  stream: RecordedStream,
  positions: readonly number[],
): AsyncGenerator<readonly RawMessage[]> {
  for (let at = 0; at < positions.length;) {
    const near = positions.slice(at, at + SCANNED_FROM);
    const [afterSeq, untilSeq] = [(near[0] ?? 1) - 1, near.at(-1) ?? 0];
    if (near.length === SCANNED_FROM && untilSeq - afterSeq <= 4 * SCANNED_FROM) {
      const wanted = new Set(near);
      for await (const batch of stream.scan({ from: { afterSeq }, untilSeq }))
        yield batch.filter(({ seq }) => wanted.has(seq));
      at += SCANNED_FROM;
    } else {
      const fetched = await Promise.all(near.slice(0, READS_AT_ONCE).map((seq) => stream.get(seq)));
      yield fetched.filter((message) => message !== undefined);
      at += READS_AT_ONCE;
    }
  }
}

/**
 * In order: every batch in the range that has one of the terms, and some that do not. `worth` can turn a message down
 * before it is parsed.
 */
export async function* decisionsWith(
  history: History,
  wanted: Iterable<number>,
  { sinceMs = 0, untilMs = Infinity, worth }: TimeRange & { readonly worth: (message: RawMessage) => boolean },
): AsyncGenerator<Decoded<DecisionBatch>> {
  const { decisions } = history.log;
  for (const { afterSeq, untilSeq, positions } of await stretchesFor(history, new Set([...wanted, terms.always]))) {
    const from = afterSeq > 0 ? { afterSeq } : startingAt(sinceMs);
    for await (const messages of positions ? messagesAt(decisions, positions) : decisions.scan({ from, untilSeq })) {
      for (const message of messages) {
        if (message.atMs > untilMs) return;
        if (message.atMs < sinceMs || isChunk(message) || !worth(message)) continue;
        const batch = await history.decode("decisions", message, decisionBatchSchema);
        if (batch) yield batch;
      }
    }
  }
}
