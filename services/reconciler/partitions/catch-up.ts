import type { Stream } from "../../../libs/bus/stream.js";
import { logEntrySchema, type ObjectEvent } from "../../../libs/protocol/event.js";
import { partitionIn, subjects } from "../../../libs/protocol/subjects.js";
import type { KubeObject } from "../../../libs/sdk/object.js";
import { decodeOrSetAside } from "../feeds/sealed.js";

export interface MissedChange {
  readonly event: ObjectEvent;
  readonly seq: number;
  /** The state that an update replaced. */
  readonly old: KubeObject | undefined;
}

const FETCHED_AT_ONCE = 16;

async function stateAt(events: Stream, seq: number): Promise<KubeObject | undefined> {
  const message = await events.get(seq);
  const entry = message && (await decodeOrSetAside(events, message, logEntrySchema));
  return entry && entry.type !== "marker" ? entry.object : undefined;
}

/** A source's events between two positions, each update with the real state before it. `sealed`: no key opens one. */
export async function* missedChanges(
  events: Stream,
  source: string,
  afterSeq: number,
  untilSeq: number,
  wanted: (partition: number, seq: number) => boolean,
): AsyncGenerator<MissedChange | "sealed"> {
  for await (const batch of events.scan({ filter: subjects.source(source), from: { afterSeq }, untilSeq })) {
    const inBatch = new Map<number, KubeObject>();
    const changes: { event: ObjectEvent; seq: number }[] = [];
    for (const message of batch) {
      const partition = partitionIn(message.subject);
      const event =
        partition !== undefined && wanted(partition, message.seq)
          ? await decodeOrSetAside(events, message, logEntrySchema)
          : undefined;
      if (event === null) yield "sealed";
      if (!event || event.type === "marker") continue;
      changes.push({ event, seq: message.seq });
      inBatch.set(message.seq, event.object);
    }
    for (let at = 0; at < changes.length; at += FETCHED_AT_ONCE) {
      yield* await Promise.all(
        changes.slice(at, at + FETCHED_AT_ONCE).map(async ({ event, seq }) => {
          const old =
            event.type === "update" ? (inBatch.get(event.prev) ?? (await stateAt(events, event.prev))) : undefined;
          return { event, seq, old };
        }),
      );
    }
  }
}
