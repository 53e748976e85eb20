// An outside event reaches a key as a timer that is due now. Any worker can store one, it survives restarts, and the
// key's owner takes it for a delayed trigger.
import { BusError, WrongSequenceError } from "../../../libs/bus/errors.js";
import type { Stream } from "../../../libs/bus/stream.js";
import type { Plan } from "../../../libs/core/controller/plan.js";
import { checkedKey } from "../../../libs/core/keys/triggers.js";
import type { Clock } from "../../../libs/platform/clock.js";
import { messageOf } from "../../../libs/platform/error-message.js";
import { FORMAT } from "../../../libs/protocol/format.js";
import { subjects } from "../../../libs/protocol/subjects.js";
import { timerSchema, type Timer } from "../../../libs/protocol/timer.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";
import type { Log } from "../../../libs/sdk/context.js";
import type { SetupContext } from "../../../libs/sdk/setup.js";
import { decodeOrSetAside } from "../feeds/sealed.js";

export interface EnqueuerOptions {
  readonly plan: Plan;
  readonly clock: Clock;
  readonly log: Log;
  readonly signal: AbortSignal;
  /** The latest, which may have ended. */
  readonly membership: () => Membership | undefined;
}

const RETRY_MS = 200;

async function wake(timers: Stream, { plan, clock }: EnqueuerOptions, key: string): Promise<void> {
  const subject = subjects.timer(plan.name, key);
  const message = await timers.last(subject);
  const before = message && (await decodeOrSetAside(timers, message, timerSchema));
  const dueAtMs = before?.quarantined === undefined ? Math.floor(clock.nowMs()) : before.dueAtMs;
  const cause = { type: "manual", outside: true } as const;
  const timer: Timer = { v: FORMAT, attempt: 0, ...before, key, dueAtMs, cause, sinceMs: undefined };
  await timers.publish(subject, timer, { expect: message?.seq ?? 0, encrypt: plan.sensitive });
}

async function store(options: EnqueuerOptions, key: string): Promise<void> {
  const { clock, signal } = options;
  for (;;) {
    if (signal.aborted) throw new Error("This worker is stopping, or this call of `setup` has failed.");
    const membership = options.membership();
    try {
      if (membership?.isFresh()) return await wake(membership.bus.timers, options, key);
    } catch (error) {
      if (error instanceof WrongSequenceError) continue;
      if (!(error instanceof BusError) && !membership?.signal.aborted) throw error;
    }
    await clock.pause(RETRY_MS, signal);
  }
}

/** The `enqueue` that `setup` gets. A burst for one key is stored twice at most. */
export function enqueuer(options: EnqueuerOptions): SetupContext["enqueue"] {
  const latest = new Map<string, { readonly stored: Promise<void>; begun: boolean }>();
  const enqueue = async (key: string): Promise<void> => {
    const before = latest.get(key);
    if (before && !before.begun) return before.stored;
    const begin = (): Promise<void> => ((own.begun = true), store(options, key));
    const own = { stored: (before?.stored ?? Promise.resolve()).then(begin, begin), begun: false };
    latest.set(key, own);
    return own.stored.finally(() => latest.get(key) === own && latest.delete(key));
  };
  return (key) => {
    const stored = Promise.resolve().then(() => enqueue(checkedKey(options.plan, key)));
    // Callbacks often do not await it, and a rejection that nobody handles would end the worker.
    stored.catch((error: unknown) => options.log.error(`enqueue failed: ${messageOf(error)}`));
    return stored;
  };
}
