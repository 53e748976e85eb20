import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { EndpointsJob } from "../endpoints-job.js";
import type { Measure } from "../measure.js";
import { AFTERMATH_MS } from "./drain.js";

const reportSchema = z.object({ same: z.int(), elapsedMs: z.number() });

/** The runs of a drain, live and replayed. Neither rate includes the start of a process. */
export const replay: Measure = {
  name: "replay",
  sizes: ["backlog"],
  async run({ backlog, rounds, profile }, note) {
    for (let round = 0; round < rounds; round++) {
      await EndpointsJob.with("reckon", "replay", profile, async (job) => {
        const reckon = job.contestant.reckon!;
        await job.addBacklog(backlog);
        const { totalMs } = await job.drain();
        await sleep(AFTERMATH_MS);
        const runs = await reckon.runs();
        await reckon.stopServices();

        const startedAtMs = performance.now();
        const { same, elapsedMs } = reportSchema.parse(await reckon.command(["replay", "--config", reckon.config], 0));
        if (same < runs) throw new Error(`The replay confirmed only ${same} of ${runs} runs.`);
        note("live", { runsPerSecond: (runs * 1000) / (job.timesMs.at(-1)! - job.timesMs[0]!), totalMs: totalMs! });
        note("replay", { runsPerSecond: (same * 1000) / elapsedMs, totalMs: performance.now() - startedAtMs });
      });
    }
  },
};
