import { setTimeout as sleep } from "node:timers/promises";
import { EndpointsJob } from "../endpoints-job.js";
import { alternating, type Measure } from "../measure.js";
import { ratePerSecond } from "../statistics.js";

/** Lets the runs that the last writes cause be recorded. */
export const AFTERMATH_MS = 1000;

/** A contestant starts on a backlog. The rate is taken between the first and the last write. */
export const drain: Measure = {
  name: "drain",
  sizes: ["backlog"],
  async run({ backlog, contestants, rounds, profile }, note) {
    for (const name of alternating(contestants, rounds)) {
      const figures = await EndpointsJob.with(name, "drain", profile, async (job) => {
        await job.addBacklog(backlog);
        const drained = await job.drain();
        const common = { perSecond: ratePerSecond(job.timesMs), ...drained };
        const { reckon } = job.contestant;
        if (!reckon) return common;
        await sleep(AFTERMATH_MS);
        const { bytes, messages } = await reckon.stored();
        const runs = await reckon.runs();
        return { ...common, busBytes: bytes / backlog, busMessages: messages / backlog, runsPerItem: runs / backlog };
      });
      note(name, figures);
    }
  },
};
