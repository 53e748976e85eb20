import { BusError } from "../../bus/errors.js";
import { FORMAT } from "../../protocol/format.js";
import type { Lease } from "../../protocol/state.js";
import { subjects } from "../../protocol/subjects.js";
import { ignoreLostRace } from "./generation.js";
import { NOTHING } from "./live-state.js";
import type { Membership } from "./membership.js";

/** After giving a lease up: how long the others get to take it. */
const STAND_BACK_MS = 1000;

export function newToken({ platform }: Membership): string {
  return platform.randomBytes(6).toString("base64url");
}

/**
 * Takes the lease whenever it is free or has been passed to this member, and runs `work` while holding it. If `work`
 * returns, the lease is given up, or passed to the member that it names.
 */
export async function holdLease(
  membership: Membership,
  name: string,
  stopping: AbortSignal,
  work: (epoch: number, passed: boolean) => Promise<string | void>,
): Promise<void> {
  const { bus, live, id } = membership;
  const latest = (): NonNullable<ReturnType<typeof live.leases.get>> => live.leases.get(name) ?? NOTHING;
  const isOpen = (holder: string | undefined): boolean => holder === id || !live.isPresent(holder);
  let triedSeq = -1;
  for (;;) {
    await membership.until(() => latest().seq > triedSeq && isOpen(latest().value?.holder), stopping, "shift");
    if (stopping.aborted) return;
    const { value, seq } = latest();
    triedSeq = seq;
    // The position of the message that it replaces keeps the epoch rising even if that one could not be read.
    const lease: Lease = { v: FORMAT, holder: id, epoch: (value?.epoch ?? seq) + 1, token: newToken(membership) };
    const heldAt = await bus.state.publish(subjects.lease(name), lease, { expect: seq }).catch(ignoreLostRace);
    if (heldAt === undefined) continue;
    triedSeq = heldAt;

    const checkHeld = (): void => {
      if (latest().seq > heldAt) membership.fail(new BusError(`The lease on ${name} was lost.`));
    };
    membership.on("shift", checkHeld);
    const heir = (await work(lease.epoch, value?.holder === id)) ?? undefined;
    membership.off("shift", checkHeld);
    if (stopping.aborted) return;
    await bus.state.publish(subjects.lease(name), { ...lease, holder: heir }, { expect: heldAt });
    await membership.clock.pause(STAND_BACK_MS, stopping);
  }
}
