import { expect } from "vitest";

/**
 * Waits for two heartbeats of the newest worker that show nothing to do, and no run between them. It suits a lone worker
 * that has its partitions already. It says nothing of checkpoints: `atRest` does, and takes up to 5 s.
 */
export async function idle({ recorded }, onlyController?: string) {
  let first;
  const isIdle = async () => {
    const { id, beat, controllers } = (await recorded.members()).findLast(({ service }) => service === "reconciler");
    const states = Object.entries(controllers).flatMap(([name, state]) =>
      name === (onlyController ?? name) ? state : [],
    );
    const work = JSON.stringify([id, states]);
    const busy = states.length === 0 || states.some(({ queued, running, lag }) => queued + running + lag > 0);
    if (busy || first?.work !== work) first = { work, beat };
    return beat > first.beat;
  };
  await expect.poll(isIdle).toBe(true);
}
