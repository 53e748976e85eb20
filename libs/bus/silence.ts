import type { Bus } from "./bus.js";

const [ASK_EVERY_MS, PATIENCE_MS] = [500, 2500];

/**
 * For a process that sends no heartbeats. Until `until` aborts, it tells within 3 s that the bus has stopped answering,
 * and gives `undefined` when it answers again. A request alone would be repeated for far longer before it failed.
 */
export async function watchForSilence(
  bus: Bus,
  until: AbortSignal,
  onChange: (problem: string | undefined) => void,
): Promise<void> {
  const { clock } = bus.platform;
  for (let answeredAtMs = clock.nowMs(); !until.aborted; await clock.pause(ASK_EVERY_MS, until)) {
    let state: "asked" | "silent" | "over" = "asked";
    const giveUp = (): void => {
      if (state === "over" || until.aborted) return;
      state = "silent";
      onChange(`NATS has not answered since ${new Date(answeredAtMs).toISOString()}.`);
    };
    // A process that was busy reads its answers first.
    const cancel = clock.after(PATIENCE_MS, () => clock.soon(giveUp));
    try {
      await bus.state.info();
      answeredAtMs = clock.nowMs();
      if (state !== "asked" && !until.aborted) onChange(undefined);
    } finally {
      state = "over";
      cancel();
    }
  }
}
