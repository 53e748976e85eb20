import { setTimeout as sleep } from "node:timers/promises";
import { EndpointsJob } from "../endpoints-job.js";
import type { Measure } from "../measure.js";
import { median } from "../statistics.js";
import { AFTERMATH_MS } from "./drain.js";
import { timeChanges } from "./latency.js";

const EDITS = 40;

/** Changes spread over the first four fifths of a start-up backlog, against changes once it has drained. */
export const priority: Measure = {
  name: "priority",
  sizes: ["bigBacklog", "changes"],
  async run({ bigBacklog, changes, rounds, profile }, note) {
    for (let round = 0; round < rounds; round++) {
      const figures = await EndpointsJob.with("reckon", "priority", profile, async (job) => {
        await job.addBacklog(bigBacklog);
        job.launch();
        const edits: Promise<number>[] = [];
        // An edit does not wait for the one before, or a slow one would push the others past the backlog.
        for (let edit = 0; edit < EDITS; edit++) {
          await job.written(1 + Math.floor((bigBacklog * 0.8 * edit) / EDITS));
          edits.push(job.timeChangeMs());
        }
        const busyMs = await Promise.all(edits);
        await job.written(bigBacklog + EDITS);
        await sleep(AFTERMATH_MS);
        const idleMs = median(await timeChanges(job, changes));
        return { busyMs: median(busyMs), worstBusyMs: Math.max(...busyMs), idleMs };
      });
      note("reckon", figures);
    }
  },
};
