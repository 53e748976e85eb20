import type { Bus } from "../../bus/bus.js";
import type { Cancel } from "../../platform/clock.js";
import { LEASE_MS } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import { LiveState } from "../../runtime/membership/live-state.js";
import { ENDED_SHOWN_MS } from "./faults.js";
import { FORGOTTEN_AFTER_MS } from "./pipeline.js";

/** The members and leases as they change, for someone who is not a member. */
export interface LiveView {
  readonly live: LiveState;
  /** The present by the bus's clock, which stamps the heartbeats. This machine's clock may differ. */
  nowMs(): number;
}

/**
 * Resolves once it is known which members are alive: at the next heartbeat, or after `LEASE_MS` without one. Stored
 * state is not enough, since nobody evicts the last service to die, and its heartbeat still says `active`. A failure
 * closes the bus.
 */
export async function followLiveState(bus: Bus, signal?: AbortSignal): Promise<LiveView> {
  const { clock } = bus.platform;
  const live = new LiveState(bus.state);
  const storedSeq = (await bus.state.last(subjects.live))?.seq ?? 0;
  let newest = { seq: 0, atMs: 0, heardAtMs: clock.monotonicMs() };
  const nowMs = (): number => {
    const atLeastMs = newest.atMs + clock.monotonicMs() - newest.heardAtMs;
    // A message that was already stored may be days old, and only this machine's clock can tell.
    return newest.seq > storedSeq ? atLeastMs : Math.max(atLeastMs, clock.nowMs());
  };

  let cancelWait: Cancel | undefined;
  await new Promise<void>((resolve, reject) => {
    const follow = async (): Promise<void> => {
      if (storedSeq === 0) resolve();
      for await (const batch of bus.state.follow({ filter: subjects.live, signal })) {
        for (const message of batch) {
          await live.fold(message);
          newest = { seq: message.seq, atMs: message.atMs, heardAtMs: clock.monotonicMs() };
        }
        for (const [id, { value, atMs }] of live.members)
          if (newest.atMs - atMs > (value?.blame ? ENDED_SHOWN_MS : FORGOTTEN_AFTER_MS)) live.members.delete(id);
        if (batch.length > 0 && newest.seq < storedSeq) continue;
        if (newest.seq > storedSeq || live.present().length === 0) resolve();
        else cancelWait ??= clock.after(LEASE_MS + 1, resolve);
      }
    };
    follow().catch((error: unknown) => {
      bus.close(error);
      reject(error);
    });
  }).finally(() => cancelWait?.());
  return { live, nowMs };
}

/** One look at who is alive. Its time stands still, so the members do not age while the caller does other work. */
export async function settledLiveState(bus: Bus): Promise<LiveView> {
  const done = new AbortController();
  const { live, nowMs } = await followLiveState(bus, done.signal).finally(() => done.abort());
  const atMs = nowMs();
  // The silence may have been that of the connection, which says nothing about the services. This then throws.
  await bus.state.info();
  return { live, nowMs: () => atMs };
}
