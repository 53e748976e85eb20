// How far back history really goes, and who uses it.
import type { Bus } from "../../bus/bus.js";
import type { RawMessage } from "../../bus/message.js";
import { retentionSchema } from "../../protocol/retention.js";
import { subjects } from "../../protocol/subjects.js";
import { historyFloor } from "../history/catalog.js";
import { History, isChunk, ownerOf } from "../history/history.js";

export interface HistoryReach {
  /** When the history begins. Absent while the log is empty. */
  readonly sinceMs?: number;
  /** The configured `historyWindow`. Absent until a watcher has stated it, which those of the first release do not. */
  readonly windowMs?: number;
  /** History has been removed before its time, to make room. A young installation's is short, and not cut short. */
  readonly cutShort: boolean;
  /** The controllers with the most bytes in DECISIONS, largest first. Each `share`, from 0 to 1, is an estimate. */
  readonly users: readonly { readonly controller: string; readonly share: number }[];
}

const [SAMPLES, READS_AT_ONCE, MOST_USERS] = [96, 8, 3];
/** The watcher's clock stamps the floor, and this one may differ a little. */
const CUT_SHORT_BELOW = 0.9;
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

/** A chunk's summary ends with the subject that it belongs to. */
function controllerOf(message: RawMessage): string {
  return ownerOf(isChunk(message) ? { ...message, subject: message.summary?.split(" ").at(-1) ?? "" } : message);
}

/** The bus does not count bytes by subject, so this weighs a sample of the messages. It needs no key. */
export async function historyUsers(bus: Bus): Promise<HistoryReach["users"]> {
  const { decisions } = bus;
  const [{ lastSeq, messages, ...info }, floor] = await Promise.all([
    decisions.info(),
    historyFloor(History.ofBus(bus)),
  ]);
  // What a stuck controller keeps from before the floor lies among gaps, on which most samples would be wasted.
  const firstSeq = Math.max(info.firstSeq, (floor?.decisions ?? 0) + 1);
  const span = messages > 0 ? Math.max(0, lastSeq - firstSeq + 1) : 0;
  const count = Math.min(SAMPLES, span);
  // Even steps could fall in with controllers that take turns, so each sample lies elsewhere in its stretch.
  const seqs = Array.from(
    { length: count },
    (_, at) => firstSeq + Math.floor(((at + ((at * GOLDEN_RATIO) % 1)) * span) / count),
  );
  const bytes = new Map<string, number>();
  for (let at = 0; at < count; at += READS_AT_ONCE) {
    for (const message of await Promise.all(seqs.slice(at, at + READS_AT_ONCE).map((seq) => decisions.get(seq))))
      if (message) bytes.set(controllerOf(message), (bytes.get(controllerOf(message)) ?? 0) + message.data.length);
  }
  const total = [...bytes.values()].reduce((sum, one) => sum + one, 0);
  return [...bytes]
    .map(([controller, own]) => ({ controller, share: Math.round((100 * own) / total) / 100 }))
    .filter(({ controller, share }) => controller !== "" && share > 0)
    .sort((a, b) => b.share - a.share)
    .slice(0, MOST_USERS);
}

export async function historyReach(bus: Bus, nowMs: number): Promise<Omit<HistoryReach, "users">> {
  const { floor, windowMs } = (await History.ofBus(bus).one("state", subjects.retention, retentionSchema))?.value ?? {};
  if (floor) return { sinceMs: floor.atMs, windowMs, cutShort: nowMs - floor.atMs < CUT_SHORT_BELOW * (windowMs ?? 0) };
  return { sinceMs: (await bus.events.first())?.atMs, windowMs, cutShort: false };
}
