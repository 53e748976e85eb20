import { setTimeout as sleep } from "node:timers/promises";
import { EndpointsJob } from "../endpoints-job.js";
import { alternating, type Measure } from "../measure.js";
import { median, quantile } from "../statistics.js";
import { meterCpu } from "../usage.js";

/** Long enough for the work that follows a write to be over. */
const GAP_MS = 10;

/** Changes made one at a time, and how long each took. */
export async function timeChanges(job: EndpointsJob, count: number): Promise<number[]> {
  const tookMs: number[] = [];
  while (tookMs.length < count) {
    tookMs.push(await job.timeChangeMs());
    await sleep(GAP_MS);
  }
  return tookMs;
}

/** One change to its write, on an idle contestant that has already handled as many changes as are timed. */
export const latency: Measure = {
  name: "latency",
  sizes: ["changes"],
  withGo: true,
  async run({ changes, contestants, rounds, profile }, note) {
    for (const name of alternating(contestants, rounds)) {
      const figures = await EndpointsJob.with(name, "latency", profile, async (job) => {
        const processes = job.launch();
        await job.addBacklog(changes);
        await job.written(changes);
        await timeChanges(job, Math.ceil(changes / 10));
        const cpu = meterCpu(processes);
        const tookMs = await timeChanges(job, changes);
        return { medianMs: median(tookMs), p99Ms: quantile(tookMs, 0.99), ...cpu(changes) };
      });
      note(name, figures);
    }
  },
};
