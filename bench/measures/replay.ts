import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { startReckon } from "../../libs/tooling/stack/index.js";
import { EndpointsJob } from "../endpoints-job.js";
import type { Installation } from "../installation.js";
import type { Measure } from "../measure.js";
import { AFTERMATH_MS } from "./drain.js";

const reportSchema = z.object({ same: z.int(), elapsedMs: z.number() });

async function runReplay(reckon: Installation, profile: string | undefined): Promise<z.infer<typeof reportSchema>> {
  let printed = "";
  const command = startReckon(["replay", "--config", reckon.config, "--json"], {
    env: { NATS_URL: reckon.nats.url },
    nodeArgs: profile ? ["--cpu-prof", `--cpu-prof-dir=${profile}`] : [],
    onLine: (line, stream) => void (stream === "stdout" && (printed += line)),
  });
  if ((await command.exited).code !== 0) throw new Error(`The replay failed:\n${command.tail()}`);
  return reportSchema.parse(JSON.parse(printed));
}

/** The runs of a drain, live and replayed. Neither rate includes the start of a process. */
export const replay: Measure = {
  name: "replay",
  sizes: ["backlog"],
  async run({ backlog, rounds, profile }, note) {
    for (let round = 0; round < rounds; round++) {
      await EndpointsJob.with("reckon", "replay", undefined, async (job) => {
        const reckon = job.contestant.reckon!;
        await job.addBacklog(backlog);
        const { totalMs } = await job.drain();
        await sleep(AFTERMATH_MS);
        const runs = await reckon.runs();
        await reckon.stopServices();

        const startedAtMs = performance.now();
        const { same, elapsedMs } = await runReplay(reckon, profile);
        if (same < runs) throw new Error(`The replay confirmed only ${same} of ${runs} runs.`);
        note("live", { runsPerSecond: (runs * 1000) / (job.timesMs.at(-1)! - job.timesMs[0]!), totalMs: totalMs! });
        note("replay", { runsPerSecond: (same * 1000) / elapsedMs, totalMs: performance.now() - startedAtMs });
      });
    }
  },
};
