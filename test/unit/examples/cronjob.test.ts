import { readFileSync } from "node:fs";
import { kinds } from "kube-reckon";
import { convert, testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import controller from "../../../examples/cronjob/controller.js";
import { parseSchedule } from "../../../examples/cronjob/cron.js";
import { CronJob } from "../../../examples/cronjob/kind.js";

const sample = parse(readFileSync(new URL("../../../examples/cronjob/sample.yaml", import.meta.url), "utf8"));
const cronJob = (spec = {}) => ({
  apiVersion: "batch.example.com/v1",
  kind: "CronJob",
  metadata: { name: "report" },
  spec: { schedule: "*/10 * * * *", jobTemplate: sample.spec.jobTemplate, ...spec },
});

/** The clock starts at midnight, and a Job is known by its minute. */
function start(spec?) {
  const kit = testController(controller, { objects: [cronJob(spec)] });
  const minuteOf = (name) => Number(name.split("-")[1]) % (24 * 60);
  const status = () => kit.get(CronJob, "report").status;
  return {
    kit,
    status,
    jobs: () => kit.list(kinds.Job).map((job) => minuteOf(job.metadata.name)),
    active: () =>
      status()
        .active.map(({ name }) => minuteOf(name))
        .sort(),
    ready: () => status().conditions.find(({ type }) => type === "Ready"),
    edit: (changes) => (kit.update(cronJob(), { spec: changes }), kit.settle()),
    finishLatest: (type) => (
      kit.update(kit.list(kinds.Job).at(-1), { status: { conditions: [{ type, status: "True" }] } }),
      kit.settle()
    ),
  };
}

describe("the controller", () => {
  test("starts a Job from the template at each scheduled time, and not before", async () => {
    const { kit, jobs, active, status, ready } = start();
    await kit.advance("9m59s");
    expect([jobs(), ready().status]).toEqual([[], "True"]);
    await kit.advance("10m1s");
    expect([jobs(), active(), status().lastScheduleTime]).toEqual([[10, 20], [10, 20], "2025-01-01T00:20:00Z"]);
    expect(kit.list(kinds.Job)[0]).toMatchObject({
      metadata: { labels: { app: "report" }, ownerReferences: [{ kind: "CronJob", name: "report" }] },
      spec: { template: { spec: { containers: [{ resources: { limits: { cpu: "1", memory: "32Mi" } } }] } } },
    });
  });

  test("with Forbid, waits for the active Job and then makes up for the latest time only", async () => {
    const { kit, jobs, active, finishLatest } = start({ concurrencyPolicy: "Forbid" });
    await kit.advance("35m");
    expect(jobs()).toEqual([10]);
    await finishLatest("Complete");
    expect([jobs(), active()]).toEqual([[10, 30], [30]]);
  });

  test("with Replace, deletes the active Job and keeps a finished one", async () => {
    const { kit, jobs, active, finishLatest } = start({ concurrencyPolicy: "Replace" });
    await kit.advance("10m");
    await finishLatest("Complete");
    await kit.advance("20m");
    expect([jobs(), active()]).toEqual([[10, 30], [30]]);
  });

  test.each([
    [300, [20], []],
    [299, [], ["MissedSchedule"]],
  ])(
    "starts nothing while suspended, and after it only within a deadline of %d s",
    async (seconds, started, warned) => {
      const { kit, jobs, ready, edit } = start({ suspend: true, startingDeadlineSeconds: seconds });
      await kit.advance("25m");
      expect([jobs(), kit.timers, ready().reason]).toEqual([[], [], "Suspended"]);
      await edit({ suspend: false });
      expect(jobs()).toEqual(started);
      expect(kit.events.filter(({ type }) => type === "Warning").map(({ reason }) => reason)).toEqual(warned);
      await kit.advance("5m");
      expect(jobs()).toEqual([...started, 30]);
    },
  );

  test("keeps the newest finished Jobs, and does not start a deleted one again", async () => {
    const { kit, jobs, status, finishLatest } = start({ successfulJobsHistoryLimit: 2, failedJobsHistoryLimit: 0 });
    for (const end of ["Complete", "Complete", "Complete", "Failed"]) {
      await kit.advance("10m");
      await finishLatest(end);
    }
    expect(jobs()).toEqual([20, 30]);
    expect(status()).toMatchObject({ active: [], lastScheduleTime: "2025-01-01T00:40:00Z" });
  });

  test("does not replace the Job that it just started when the status write fails", async () => {
    const { kit, active } = start({ concurrencyPolicy: "Replace" });
    await kit.settle();
    kit.failWrite({ when: ({ subresource }) => subresource === "status" });
    const runs = await kit.advance("11m");
    expect(runs.flatMap(({ writes }) => writes.filter(({ kind }) => kind === "Job"))).toMatchObject([
      { verb: "create" },
    ]);
    expect(active()).toEqual([10]);
  });

  test("reports an invalid schedule as a condition, and rests until it is corrected", async () => {
    const { kit, jobs, ready, edit } = start({ schedule: "61 * * * *" });
    await kit.advance("5m");
    expect(ready()).toMatchObject({ status: "False", reason: "InvalidSchedule" });
    expect([ready().message, kit.timers]).toEqual([expect.stringContaining('The minute is "61"'), []]);
    await edit({ schedule: "6 * * * *" });
    await kit.advance("1m");
    expect([jobs(), ready().status]).toEqual([[6], "True"]);
  });

  test("reports a refused Job as a condition, and tries again", async () => {
    const { kit, jobs, ready } = start();
    kit.failWrite({ when: ({ kind }) => kind === "Job", message: "Over the quota." });
    await kit.advance("10m");
    expect(ready()).toMatchObject({ status: "False", message: expect.stringContaining("Over the quota.") });
    await kit.advance("1s");
    expect([jobs(), ready().status]).toEqual([[10], "True"]);
  });
});

describe("the versions", () => {
  test("v2's fields make v1's text, and the other way round", () => {
    expect(convert(CronJob, sample, "v1").spec.schedule).toBe("*/2 * * * *");
    const { metadata, spec } = convert(CronJob, cronJob({ schedule: "1 2 3 4 5" }), "v2");
    expect(spec.schedule).toEqual({ minute: "1", hour: "2", dayOfMonth: "3", month: "4", dayOfWeek: "5" });
    expect(metadata.annotations).toBeUndefined();
  });

  test.each(["@daily", " 0  0 * * * ", "", "0 0", "0 0 0 * * *"])("the schedule %j survives v2", (schedule) => {
    expect(convert(CronJob, convert(CronJob, cronJob({ schedule }), "v2"), "v1").spec.schedule).toBe(schedule);
  });

  test("an edit in v2 wins over the text that was kept", () => {
    const v2 = convert(CronJob, cronJob({ schedule: "@daily" }), "v2");
    const edited = { ...v2, spec: { ...v2.spec, schedule: { ...v2.spec.schedule, hour: "5" } } };
    expect(convert(CronJob, edited, "v1", { roundTrips: false }).spec.schedule).toBe("0 5 * * *");
  });
});

describe("a schedule", () => {
  // A Wednesday.
  const now = new Date("2025-01-15T10:30:20Z");

  test.each([
    ["* * * * *", "2025-01-15T10:30", "2025-01-15T10:31"],
    ["5/20 8-9,23 * * *", "2025-01-15T09:45", "2025-01-15T23:05"],
    ["59 23 * * MON-tue", "2025-01-14T23:59", "2025-01-20T23:59"],
    ["0 0 * * 7", "2025-01-12T00:00", "2025-01-19T00:00"],
    ["0 0 14 * fri", "2025-01-14T00:00", "2025-01-17T00:00"],
    ["0 0 */2 * fri", "2025-01-03T00:00", "2025-01-17T00:00"],
    ["0 12 29 feb *", "2024-02-29T12:00", "2028-02-29T12:00"],
    ["@monthly", "2025-01-01T00:00", "2025-02-01T00:00"],
  ])("%s was last due at %s and is next due at %s", (text, latest, next) => {
    const schedule = parseSchedule(text);
    expect([schedule.latest(now), schedule.next(now)]).toEqual([new Date(`${latest}Z`), new Date(`${next}Z`)]);
  });

  test.each([
    ["* * * *", "five fields"],
    ["* * * * * *", "five fields"],
    ["*/0 * * * *", "The minute"],
    ["1, * * * *", "The minute"],
    ["* 5-2 * * *", "The hour"],
    ["* * 0 * *", "The day of the month"],
    ["* * * mon *", "The month"],
    ["0 0 30 2 *", "never comes"],
  ])("%s is refused", (text, message) => {
    expect(() => parseSchedule(text)).toThrow(message);
  });
});
