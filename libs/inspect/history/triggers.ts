import type { Cause } from "../../protocol/decision.js";
import { objectEventSchema } from "../../protocol/event.js";
import { recordedSources } from "./catalog.js";
import type { History } from "./history.js";
import { refIn, type ObjectRef } from "./object-name.js";

const READS_AT_ONCE = 16;

/** The objects that these causes' events were about, by position. An event that is no longer kept is missing. */
export async function triggersOf(history: History, causes: readonly Cause[]): Promise<Map<number, ObjectRef>> {
  const sources = await recordedSources(history);
  const seqs = [...new Set(causes.flatMap((cause) => (cause.type === "event" ? [cause.seq] : [])))];
  const objects = new Map<number, ObjectRef>();
  for (let at = 0; at < seqs.length; at += READS_AT_ONCE) {
    const reads = seqs.slice(at, at + READS_AT_ONCE).map((seq) => history.one("events", seq, objectEventSchema));
    for (const event of await Promise.all(reads)) {
      const source = event && sources.get(event.value.source);
      if (source) objects.set(event.seq, refIn(source, event.value.object.metadata));
    }
  }
  return objects;
}
