import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "../../libs/sdk/index.js";
import { Cluster } from "../cluster.js";
import { withoutScripts } from "../contestants.js";
import { EndpointsJob, service } from "../endpoints-job.js";
import { alternating, type Measure } from "../measure.js";
import { ratePerSecond } from "../statistics.js";

/** Lets the runs that the last writes cause be recorded. */
export const AFTERMATH_MS = 1000;

/** The rate is taken between the first and the last write. */
async function figuresOf(job: EndpointsJob, backlog: number): Promise<Record<string, number>> {
  const drained = await job.drain();
  const common = { perSecond: ratePerSecond(job.timesMs), ...drained };
  const { reckon } = job.contestant;
  if (!reckon) return common;
  await sleep(AFTERMATH_MS);
  const { bytes, messages } = await reckon.stored();
  const runs = await reckon.runs();
  return { ...common, busBytes: bytes / backlog, busMessages: messages / backlog, runsPerItem: runs / backlog };
}

/** A contestant starts on a backlog. */
export const drain: Measure = {
  name: "drain",
  sizes: ["backlog"],
  withGo: true,
  async run({ backlog, contestants, rounds, profile }, note) {
    for (const name of alternating(contestants, rounds)) {
      const figures = await EndpointsJob.with(name, "drain", profile, async (job) => {
        await job.addBacklog(backlog);
        return figuresOf(job, backlog);
      });
      note(name, figures);
    }
  },
};

/** The same on a backlog that is made once. Each contestant gets a new API server on a copy of etcd's data. */
export const longDrain: Measure = {
  name: "long-drain",
  sizes: ["longBacklog"],
  withGo: true,
  run: ({ longBacklog, contestants, rounds, profile }, note) =>
    Cluster.with(async (cluster) => {
      await cluster.populate(kinds.Service, longBacklog, (index) => service(`service-${index}`));
      const restore = await cluster.kube.backUp();
      const entry = { label: "long-drain", profile };
      for (const [turn, name] of [...alternating(withoutScripts(contestants), rounds)].entries()) {
        if (turn > 0) await restore();
        await cluster.cached(kinds.Service);
        note(name, await EndpointsJob.on(cluster, longBacklog, name, entry, (job) => figuresOf(job, longBacklog)));
      }
    }),
};
