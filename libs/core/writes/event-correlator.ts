// client-go's rules for Kubernetes Events. They are kept by the key's worker, so they hold with any number of writers.
import type { EventPlan } from "../../protocol/decision.js";
import type { Result, StoredEvent } from "../../protocol/result.js";
import { targetId, type Write } from "../../protocol/write.js";
import { digestOf } from "./digest.js";

const BURST = 25;
const REFILL_MS = 5 * 60_000;
/** From this many messages of one type and reason on, they are combined, until none has come for a while. */
const SIMILAR_MESSAGES = 10;
const SIMILAR_WITHIN_MS = 10 * 60_000;
const [MOST_OBJECTS, MOST_PER_OBJECT] = [20_000, 64];

type EventWrite = Extract<Write, { verb: "event" }>;

interface Series {
  heldBack: number;
  stored?: StoredEvent;
}

interface Subject {
  tokens: number;
  refilledAtMs: number;
  readonly similar: Map<string, { messages: Set<string>; atMs: number }>;
  readonly series: Map<string, Series>;
}

/** Gets or makes an entry, and forgets the one that was used longest ago if there are too many. */
function touch<T>(map: Map<string, T>, most: number, key: string, make: () => T): T {
  const value = map.get(key) ?? make();
  map.delete(key);
  if (map.set(key, value).size > most) map.delete(map.keys().next().value as string);
  return value;
}

/** Decides which of one controller's Events are sent, combined or held back. */
export class EventCorrelator {
  readonly #subjects = new Map<string, Subject>();
  readonly #seriesOf = new WeakMap<EventPlan, Series>();

  /** One plan for each Event among the writes. */
  plan(writes: readonly Write[], nowMs: number): EventPlan[] {
    return writes.flatMap((write, index) => (write.verb === "event" ? [this.#plan(write, index, nowMs)] : []));
  }

  answered(plans: readonly EventPlan[], result: Pick<Result, "writes">): void {
    for (const plan of plans) {
      const [series, stored] = [this.#seriesOf.get(plan), result.writes[plan.index]?.event];
      if (series && stored) series.stored = stored;
    }
  }

  #plan({ target, uid, type, reason, message }: EventWrite, index: number, nowMs: number): EventPlan {
    const subject = touch(this.#subjects, MOST_OBJECTS, `${targetId(target)} ${uid}`, (): Subject => {
      return { tokens: BURST, refilledAtMs: nowMs, similar: new Map(), series: new Map() };
    });
    const [topic, text] = [digestOf([type, reason]), digestOf(message)];
    const similar = touch(subject.similar, MOST_PER_OBJECT, topic, () => ({ messages: new Set(), atMs: nowMs }));
    if (nowMs - similar.atMs > SIMILAR_WITHIN_MS) similar.messages.clear();
    similar.atMs = nowMs;
    const combined = similar.messages.size >= SIMILAR_MESSAGES - 1 && !similar.messages.has(text);
    if (!combined) similar.messages.add(text);
    const series = touch(subject.series, MOST_PER_OBJECT, combined ? topic : topic + text, (): Series => ({
      heldBack: 0,
    }));

    subject.tokens = Math.min(BURST, subject.tokens + Math.max(0, nowMs - subject.refilledAtMs) / REFILL_MS);
    subject.refilledAtMs = nowMs;
    if (subject.tokens < 1) {
      series.heldBack++;
      return { index, times: 0 };
    }
    subject.tokens--;
    const plan: EventPlan = {
      index,
      times: series.heldBack + 1,
      combined: combined || undefined,
      stored: series.stored,
    };
    series.heldBack = 0;
    this.#seriesOf.set(plan, series);
    return plan;
  }
}
