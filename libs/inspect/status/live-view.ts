import type { Bus } from "../../bus/bus.js";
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
export async function followLiveState(bus: Bus): Promise<LiveView> {
  const live = new LiveState(bus.state);
  const storedSeq = (await bus.state.last(subjects.live))?.seq ?? 0;
  let newest = { seq: 0, atMs: 0, heardAtMs: performance.now() };
  const nowMs = (): number => newest.atMs + performance.now() - newest.heardAtMs;

  await new Promise<void>((resolve, reject) => {
    let lease: NodeJS.Timeout | undefined;
    const follow = async (): Promise<void> => {
      if (storedSeq === 0) resolve();
      for await (const batch of bus.state.follow({ filter: subjects.live })) {
        for (const message of batch) {
          await live.fold(message);
          newest = { seq: message.seq, atMs: message.atMs, heardAtMs: performance.now() };
        }
        for (const [id, { value, atMs }] of live.members)
          if (newest.atMs - atMs > (value?.blame ? ENDED_SHOWN_MS : FORGOTTEN_AFTER_MS)) live.members.delete(id);
        if (batch.length > 0 && newest.seq < storedSeq) continue;
        if (newest.seq > storedSeq || live.present().length === 0) resolve();
        else lease ??= setTimeout(resolve, LEASE_MS + 1);
      }
    };
    follow().catch((error: unknown) => {
      clearTimeout(lease);
      bus.close(error);
      reject(error);
    });
  });
  return { live, nowMs };
}
