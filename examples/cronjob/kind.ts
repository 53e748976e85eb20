import { defineKind, jsonEqual, schemas, type ObjectOf } from "kube-reckon";
import { z } from "zod";
import { fieldsOf } from "./cron.js";

/** Keeps a v1 schedule that v2's fields do not spell exactly, such as `@daily`. */
const V1_SCHEDULE = "batch.example.com/v1-schedule";

const shared = {
  jobTemplate: schemas.JobTemplateSpec,
  concurrencyPolicy: z
    .enum(["Allow", "Forbid", "Replace"])
    .default("Allow")
    .describe("Whether a Job starts beside one that is still active, waits for it, or replaces it."),
  suspend: z.boolean().default(false).describe("Starts no more Jobs. Active ones go on."),
  startingDeadlineSeconds: z.int().positive().optional().describe("A Job that would start later than this is skipped."),
  successfulJobsHistoryLimit: z.int().min(0).default(3),
  failedJobsHistoryLimit: z.int().min(0).default(1),
};

const field = z.string().regex(/^\S+$/).default("*");
const Fields = z.object({ minute: field, hour: field, dayOfMonth: field, month: field, dayOfWeek: field });
type Fields = z.infer<typeof Fields>;

/** A conversion must not fail, even for an invalid schedule, so what is missing becomes a `?`. */
function split(schedule: string): Fields {
  const [minute = "?", hour = "?", dayOfMonth = "?", month = "?", dayOfWeek = "?"] = fieldsOf(schedule);
  return { minute, hour, dayOfMonth, month, dayOfWeek };
}

function join({ minute, hour, dayOfMonth, month, dayOfWeek }: Fields): string {
  return [minute, hour, dayOfMonth, month, dayOfWeek].join(" ");
}

const columns = [
  { name: "Suspend", path: ".spec.suspend" },
  { name: "Last schedule", path: ".status.lastScheduleTime" },
  { name: "Ready", path: '.status.conditions[?(@.type=="Ready")].status' },
];

export const CronJob = defineKind({
  apiVersion: "batch.example.com/v1",
  kind: "CronJob",
  plural: "cronjobs",
  namespaced: true,
  // `kubectl get cronjobs` and `cj` mean Kubernetes' own.
  shortNames: ["ecj"],
  categories: ["examples"],
  spec: z.object({ schedule: z.string().describe('In cron\'s format and in UTC, such as "30 2 * * *".'), ...shared }),
  status: z.object({
    active: z.array(schemas.ObjectReference).optional(),
    lastScheduleTime: z.iso.datetime({ offset: true }).optional(),
  }),
  columns: [{ name: "Schedule", path: ".spec.schedule" }, ...columns],
  rules: [
    // A Job's name can have 63 characters, and the scheduled time takes up to 11.
    { rule: "self.metadata.name.size() <= 52", message: "The name can have at most 52 characters" },
    {
      path: ".spec.jobTemplate",
      rule: "self.?spec.?template.?spec.?restartPolicy.orValue('') in ['Never', 'OnFailure']",
      message: "Set spec.template.spec.restartPolicy to Never or OnFailure",
    },
  ],
  versions: {
    v2: {
      spec: z.object({ schedule: Fields, ...shared }),
      columns: [
        { name: "Minute", path: ".spec.schedule.minute" },
        { name: "Hour", path: ".spec.schedule.hour" },
        { name: "Day", path: ".spec.schedule.dayOfMonth" },
        { name: "Month", path: ".spec.schedule.month" },
        { name: "Weekday", path: ".spec.schedule.dayOfWeek" },
        ...columns,
      ],
      fromStored({ metadata, spec }) {
        const schedule = split(spec.schedule);
        const kept = join(schedule) !== spec.schedule && { [V1_SCHEDULE]: spec.schedule };
        const annotations = { ...metadata.annotations, ...kept };
        return { metadata: { ...metadata, annotations }, spec: { ...spec, schedule } };
      },
      toStored({ metadata, spec }) {
        const { [V1_SCHEDULE]: kept, ...annotations } = metadata.annotations ?? {};
        const schedule = kept !== undefined && jsonEqual(split(kept), spec.schedule) ? kept : join(spec.schedule);
        return { metadata: { ...metadata, annotations }, spec: { ...spec, schedule } };
      },
    },
  },
});
export type CronJob = ObjectOf<typeof CronJob>;
