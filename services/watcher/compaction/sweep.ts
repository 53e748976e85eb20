import type { RawMessage } from "../../../libs/bus/message.js";
import type { Stream } from "../../../libs/bus/stream.js";
import { hasPassed, parseSummary, type Marker } from "../../../libs/protocol/event.js";
import { shardInSubject, subjects } from "../../../libs/protocol/subjects.js";
import { readMarker } from "../source-index.js";

/** Removals share the server's API queue with everything else, so only a few go at once. */
const REMOVALS_AT_ONCE = 16;

async function removeAll(stream: Stream, seqs: readonly number[]): Promise<void> {
  for (let at = 0; at < seqs.length; at += REMOVALS_AT_ONCE)
    await Promise.all(seqs.slice(at, at + REMOVALS_AT_ONCE).map((seq) => stream.remove(seq)));
}

const subjectOfChunk = ({ summary = "" }: RawMessage): string => summary.slice(summary.indexOf(" ") + 1);

/** The chunks in a stream, by the subject that they were stored for. */
export async function chunksBySubject(stream: Stream): Promise<Map<string, number[]>> {
  const chunks = new Map<string, number[]>();
  for await (const batch of stream.scan({ filter: subjects.allChunks, headersOnly: true })) {
    for (const chunk of batch) {
      const subject = subjectOfChunk(chunk);
      chunks.set(subject, [...(chunks.get(subject) ?? []), chunk.seq]);
    }
  }
  return chunks;
}

/**
 * Removes decisions or results up to a position, except what controllers hold back: each keeps its messages after its
 * position in `held`. From the first message that stays, the rest are removed one by one. That needs no purge by
 * subject, which also moves the stream's consumers.
 */
export async function sweepRecords(
  stream: Stream,
  throughSeq: number,
  held: ReadonlyMap<string, number>,
  signal: AbortSignal,
): Promise<void> {
  const { firstSeq } = await stream.info();
  if (firstSeq > throughSeq) return;
  const stays = (message: RawMessage): boolean => {
    const subject = message.subject.startsWith(subjects.chunk("")) ? subjectOfChunk(message) : message.subject;
    return message.seq > (held.get(subject.slice(0, subject.indexOf("."))) ?? Infinity);
  };
  const from = { afterSeq: Math.min(throughSeq, ...held.values()) };
  let firstKept: number | undefined;
  for await (const batch of stream.scan({ from, untilSeq: throughSeq, headersOnly: true, signal })) {
    firstKept ??= batch.find(stays)?.seq;
    const afterSeq = firstKept ?? Infinity;
    await removeAll(
      stream,
      batch.filter((message) => message.seq > afterSeq && !stays(message)).map(({ seq }) => seq),
    );
  }
  const purgedSeq = firstKept === undefined ? throughSeq : firstKept - 1;
  if (purgedSeq >= firstSeq) await stream.purge({ throughSeq: purgedSeq });
}

/**
 * Removes what the events between two positions have superseded, and the tombstones among them. An object's latest
 * event is never named by another, so no living object can be lost. Returns the position that the next sweep begins after.
 */
export async function sweepSource(
  events: Stream,
  source: string,
  afterSeq: number,
  untilSeq: number,
  chunks: Map<string, number[]>,
  signal: AbortSignal,
): Promise<number> {
  const markers = new Map<string | undefined, Marker | undefined>();
  const markerFor = async (subject: string): Promise<Marker | undefined> => {
    const shard = shardInSubject(subject);
    if (!markers.has(shard)) markers.set(shard, (await readMarker(events, source, shard)).marker);
    return markers.get(shard);
  };
  let sweptSeq = untilSeq;
  for await (const batch of events.scan({
    filter: subjects.source(source),
    from: { afterSeq },
    untilSeq,
    headersOnly: true,
    signal,
  })) {
    const superseded: number[] = [];
    const tombstones: number[] = [];
    for (const { subject, seq, summary: text } of batch) {
      const summary = parseSummary(text);
      if (!summary) continue;
      if (summary.prev > 0 && summary.prev < seq) superseded.push(summary.prev);
      // A watch that resumes from before a deletion repeats the object's create, and only the tombstone holds that back.
      const marker = summary.type === "delete" ? await markerFor(subject) : undefined;
      const needed = marker?.listed && !hasPassed(marker, { ...summary, seq });
      const removable = summary.type === "delete" && !needed;
      if (needed) sweptSeq = Math.min(sweptSeq, seq - 1);
      if (removable) tombstones.push(seq);
      // A message's chunks are stored before it, and after its predecessor.
      const through = removable ? seq : summary.prev;
      const own = chunks.get(subject);
      while (own?.[0] !== undefined && own[0] < through) tombstones.push(own.shift() ?? 0);
    }
    // Tombstones go last: without one, a predecessor that is still there would read as a living object.
    await removeAll(events, superseded);
    await removeAll(events, tombstones);
  }
  return sweptSeq;
}
