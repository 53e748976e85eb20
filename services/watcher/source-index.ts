import { MissingKeyError } from "../../libs/bus/keyring.js";
import type { RawMessage } from "../../libs/bus/message.js";
import type { Stream } from "../../libs/bus/stream.js";
import {
  markerSchema,
  objectEventSchema,
  parseSummary,
  type Marker,
  type ObjectEvent,
} from "../../libs/protocol/event.js";
import { partitionIn, subjects } from "../../libs/protocol/subjects.js";

/** What the log last said on one object's subject. Bodies stay in the log. */
export interface Logged {
  readonly seq: number;
  readonly state: "present" | "deleted" | "garbage";
  readonly uid: string;
  readonly resourceVersion: string;
  /** The position of garbage that came after this event, and is the subject's last message. */
  readonly garbageSeq?: number;
}

export interface SourceIndex {
  /** By subject. Objects that were deleted before the last marker are left out. */
  readonly objects: Map<string, Logged>;
  readonly lastDelete?: Logged;
  readonly marker?: Marker;
  readonly markerSeq: number;
  /** Something other than the lease's holder has written, so only a list can tell what is true. */
  readonly suspect: boolean;
}

/** Copies a text. V8 would keep a whole message in memory for as long as a substring of it is held. */
export const detached = (text: string): string => Buffer.from(text).toString();

export function loggedFrom(message: RawMessage): Logged & { readonly epoch: number } {
  const { seq } = message;
  const summary = parseSummary(message.summary);
  if (!summary || summary.type === "marker") return { seq, state: "garbage", uid: "", resourceVersion: "", epoch: 0 };
  const { type, uid, resourceVersion, epoch } = summary;
  return { seq, state: type === "delete" ? "deleted" : "present", uid: detached(uid), resourceVersion, epoch };
}

/** Gives nothing for a record that no key here opens. One such record must not stop the watcher. */
export async function unlessSealed<T>(reading: Promise<T>): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (error instanceof MissingKeyError) return undefined;
    throw error;
  }
}

export async function readMarker(
  events: Stream,
  sourceId: string,
  shard?: string,
): Promise<Pick<SourceIndex, "marker" | "markerSeq">> {
  const message = await events.last(subjects.marker(sourceId, shard));
  return {
    marker: message && (await unlessSealed(events.decode(message, markerSchema))),
    markerSeq: message?.seq ?? 0,
  };
}

export async function loadSourceIndex(events: Stream, sourceId: string, shard?: string): Promise<SourceIndex> {
  const { marker, markerSeq } = await readMarker(events, sourceId, shard);
  const objects = new Map<string, Logged>();
  let suspect = false;
  let lastDelete: Logged | undefined;
  for await (const batch of events.scan({
    filter: subjects.source(sourceId, shard),
    from: "last-per-subject",
    headersOnly: true,
  })) {
    for (const message of batch) {
      if (partitionIn(message.subject) === undefined) continue;
      const logged = loggedFrom(message);
      if (logged.state === "garbage") events.setAside(message, "it is not an event that this release can read");
      suspect ||= logged.state === "garbage" || (logged.seq > markerSeq && logged.epoch < (marker?.epoch ?? 0));
      if (logged.state === "deleted" && logged.seq > (lastDelete?.seq ?? 0)) lastDelete = logged;
      if (logged.state === "deleted" && logged.seq < markerSeq) objects.delete(message.subject);
      else objects.set(message.subject, logged);
    }
  }
  return { objects, lastDelete, marker, markerSeq, suspect };
}

/** The event itself, if it can be read. A missing key must not keep the watcher from replacing what it sealed. */
export async function eventAt(events: Stream, { seq }: Logged): Promise<ObjectEvent | undefined> {
  const message = await events.get(seq);
  return message && unlessSealed(events.decode(message, objectEventSchema));
}
