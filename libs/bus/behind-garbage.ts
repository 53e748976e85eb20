import { parseSummary } from "../protocol/event.js";
import type { RawMessage } from "./message.js";
import type { Stream } from "./stream.js";

/**
 * The last event that came before an unreadable message on its subject, without its body. That event is still the
 * object's state. Removing the garbage would not bring it back, since NATS 2.9 then finds no last message at all.
 */
export async function eventBehind(
  events: Stream,
  garbage: Pick<RawMessage, "subject" | "seq">,
): Promise<RawMessage | undefined> {
  let found: RawMessage | undefined;
  for await (const batch of events.scan({ filter: garbage.subject, untilSeq: garbage.seq - 1, headersOnly: true }))
    found = batch.findLast(({ summary }) => parseSummary(summary)) ?? found;
  return found;
}
