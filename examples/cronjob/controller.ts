import {
  defineController,
  generationChanged,
  kinds,
  requeueAfter,
  timestamp,
  type Context,
  type ObjectOf,
} from "kube-reckon";
import { parseSchedule, ScheduleError, type Schedule } from "./cron.js";
import { CronJob } from "./kind.js";

type Job = ObjectOf<typeof kinds.Job>;

const SCHEDULED_AT = "batch.example.com/scheduled-at";

const scheduledMs = (job: Job): number => Date.parse(job.metadata.annotations?.[SCHEDULED_AT] ?? "") || 0;

function stateOf({ status }: Job): "Active" | "Complete" | "Failed" {
  const is = (type: string): boolean =>
    status?.conditions?.some((one) => one.type === type && one.status === "True") ?? false;
  return is("Complete") ? "Complete" : is("Failed") ? "Failed" : "Active";
}

/** Starts the Job for `due` if the deadline and the policy allow it, and then gives the names of the active Jobs. */
function start(cron: CronJob, due: Date, active: readonly Job[], ctx: Context): string[] | undefined {
  const { concurrencyPolicy, startingDeadlineSeconds = Infinity, jobTemplate } = cron.spec;
  if (ctx.now().getTime() - due.getTime() > startingDeadlineSeconds * 1000) {
    const message = `The Job for ${timestamp(due)} missed its starting deadline.`;
    ctx.event(cron, { type: "Warning", reason: "MissedSchedule", message });
    return undefined;
  }
  if (concurrencyPolicy === "Forbid" && active.length > 0) return undefined;
  if (concurrencyPolicy === "Replace") for (const job of active) ctx.delete(job);

  // The name comes from the time, so no time can get two Jobs.
  const name = `${cron.metadata.name}-${due.getTime() / 60_000}`;
  const annotations = { ...jobTemplate.metadata?.annotations, [SCHEDULED_AT]: timestamp(due) };
  const metadata = { name, labels: jobTemplate.metadata?.labels, annotations };
  ctx.create(kinds.Job, { metadata, spec: jobTemplate.spec }, { owner: cron });
  ctx.event(cron, { type: "Normal", reason: "Started", message: `Started the Job ${name}.` });
  return [...(concurrencyPolicy === "Allow" ? active.map((job) => job.metadata.name) : []), name];
}

function scheduleOf(cron: CronJob): Schedule | ScheduleError {
  try {
    return parseSchedule(cron.spec.schedule);
  } catch (error) {
    if (error instanceof ScheduleError) return error;
    throw error;
  }
}

export default defineController({
  name: "cronjob",
  for: { kind: CronJob, when: generationChanged },
  owns: [kinds.Job],
  reconcile(cron, ctx) {
    if (cron.metadata.deletionTimestamp) return;
    const { spec, metadata } = cron;
    const newestFirst = ctx.list(kinds.Job, { owner: cron }).toSorted((a, b) => scheduledMs(b) - scheduledMs(a));
    const jobs = (state: string): Job[] => newestFirst.filter((job) => stateOf(job) === state);
    const [now, schedule] = [ctx.now(), scheduleOf(cron)];

    // A Job may be newer than the status, if its write failed. The status remembers Jobs that are gone.
    let lastMs = Math.max(Date.parse(cron.status?.lastScheduleTime ?? "") || 0, ...newestFirst.map(scheduledMs));
    let names = jobs("Active").map((job) => job.metadata.name);
    if (!spec.suspend && !(schedule instanceof ScheduleError)) {
      // Of the times that were missed, only the latest is made up for.
      const due = schedule.latest(now);
      const isOwed = due.getTime() > (lastMs || Date.parse(metadata.creationTimestamp ?? ""));
      const started = isOwed && start(cron, due, jobs("Active"), ctx);
      if (started) [names, lastMs] = [started, due.getTime()];
    }

    const active = names.map((name) => ({ apiVersion: "batch/v1", kind: "Job", namespace: metadata.namespace, name }));
    const lastScheduleTime = lastMs ? timestamp(new Date(lastMs)) : undefined;
    ctx.patch(cron, { status: { active, lastScheduleTime } }, { subresource: "status" });
    for (const job of jobs("Complete").slice(spec.successfulJobsHistoryLimit)) ctx.delete(job);
    for (const job of jobs("Failed").slice(spec.failedJobsHistoryLimit)) ctx.delete(job);

    if (schedule instanceof ScheduleError) {
      ctx.setCondition(cron, { type: "Ready", status: "False", reason: "InvalidSchedule", message: schedule.message });
      return;
    }
    ctx.setCondition(cron, {
      type: "Ready",
      status: "True",
      reason: spec.suspend ? "Suspended" : "Scheduled",
      message: "",
    });
    return spec.suspend ? undefined : requeueAfter(schedule.next(now).getTime() - now.getTime());
  },
  // Such as when the API server refuses the Job. The key is retried.
  onError(error, cron, ctx) {
    ctx.setCondition(cron, {
      type: "Ready",
      status: "False",
      reason: error.reason ?? "Failed",
      message: error.message,
    });
  },
});
