import { Histogram, type Registry } from "prom-client";
import { causesOf } from "../../libs/core/controller/errors.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import type { NextStep } from "../../libs/core/keys/next-step.js";
import type { RunReport } from "../../libs/core/run/run.js";
import { counter } from "../../libs/platform/metrics.js";
import type { Logger } from "../../libs/runtime/host/logger.js";
import { formatDuration } from "../../libs/sdk/duration.js";

export interface FinishedRun {
  readonly run: string;
  readonly key: string;
  readonly change: string | undefined;
  readonly report: RunReport;
  /** In all of its parts. */
  readonly writes: number;
  readonly step: NextStep;
  /** Takes a Secret's values out of a text. */
  readonly redact: (text: string) => string;
  readonly waitedMs: number;
  /** Until its writes were answered. */
  readonly tookMs: number;
}

export interface RunReporter {
  queued(): void;
  finished(run: FinishedRun): void;
}

/** controller-runtime's names for the results of a run. */
const RESULTS = {
  rest: "success",
  again: "requeue",
  "hand-over": "requeue",
  sleep: "requeue_after",
  retry: "error",
  "give-up": "error",
} as const;
const BUCKETS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

function histogram(registry: Registry, name: string, help: string, labelNames: string[]): Histogram {
  return (
    (registry.getSingleMetric(name) as Histogram | undefined) ??
    new Histogram({ name, help, labelNames, buckets: BUCKETS, registers: [registry] })
  );
}

/** The log line and the metrics of each run of one controller. */
export function runReporter({ name: controller }: Plan, log: Logger, metrics: Registry): RunReporter {
  const own = { controller };
  const queue = { name: controller, controller };
  const total = counter(metrics, "controller_runtime_reconcile_total", "Runs, by result.", ["controller", "result"]);
  const errors = counter(metrics, "controller_runtime_reconcile_errors_total", "Runs that failed.", ["controller"]);
  const terminal = counter(
    metrics,
    "controller_runtime_terminal_reconcile_errors_total",
    "Runs that failed for good.",
    ["controller"],
  );
  const adds = counter(metrics, "workqueue_adds_total", "Keys added to the queue.", ["name", "controller"]);
  const retries = counter(metrics, "workqueue_retries_total", "Keys put back after a failure or a conflict.", [
    "name",
    "controller",
  ]);
  const took = histogram(metrics, "controller_runtime_reconcile_time_seconds", "The time of a run, with its writes.", [
    "controller",
  ]);
  const waited = histogram(metrics, "workqueue_queue_duration_seconds", "The time that a key waited in the queue.", [
    "name",
    "controller",
  ]);
  for (const result of Object.values(RESULTS)) total.inc({ controller, result }, 0);
  for (const one of [errors, terminal]) one.inc(own, 0);
  for (const one of [adds, retries]) one.inc(queue, 0);

  return {
    queued: () => adds.inc(queue),
    finished({ run, key, change, report, writes, step, redact, waitedMs, tookMs }) {
      total.inc({ controller, result: RESULTS[step.type] });
      took.observe(own, tookMs / 1000);
      waited.observe(queue, waitedMs / 1000);
      if (step.type === "retry" || step.type === "give-up") errors.inc(own);
      if (step.type === "give-up") terminal.inc(own);
      if (step.type === "retry" || (step.type === "again" && step.cause === "conflict")) retries.inc(queue);

      const fields = { change, controller, key, run, writes };
      switch (step.type) {
        case "retry": {
          const errors = [report.error, ...causesOf(report.error)].filter((one) => one instanceof Error);
          const stack = redact(errors.map((one) => one.stack).join("\nCaused by: ")) || undefined;
          return log.error({ ...fields, retryIn: formatDuration(step.delayMs), stack }, `Run failed: ${step.error}`);
        }
        case "give-up":
          return log.error(fields, `Run failed, and is not retried: ${step.error}`);
        case "hand-over":
          return log.info(
            { ...fields, reason: report.outcome.type === "aborted" ? report.outcome.message : undefined },
            "Run handed over, to start again",
          );
        default:
          return log[writes > 0 ? "info" : "debug"](
            step.type === "sleep" ? { ...fields, requeueAfter: formatDuration(step.delayMs) } : fields,
            "Decided",
          );
      }
    },
  };
}
