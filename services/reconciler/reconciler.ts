import { sampledGauge, type Sample } from "../../libs/platform/metrics.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { ControllerWorker } from "./controller-worker.js";
import { runReporter } from "./run-reporter.js";

const GAUGES: readonly [name: string, help: string, read: (worker: ControllerWorker) => number | undefined][] = [
  ["controller_runtime_active_workers", "Runs under way.", (worker) => worker.describe()?.running],
  ["controller_runtime_max_concurrent_reconciles", "The limit on runs under way.", (worker) => worker.plan.concurrency],
  ["workqueue_depth", "Keys that wait to run.", (worker) => worker.describe()?.queued],
  ["reckon_lag_events", "Events in the log that this worker has not folded yet.", (worker) => worker.describe()?.lag],
  ["reckon_owned_partitions", "Partitions that this worker holds, of 32.", (worker) => worker.partitions.size],
  ["reckon_timers", "Keys that sleep until a scheduled requeue.", (worker) => worker.describe()?.sleeping],
  ["reckon_failing_keys", "Keys whose last run failed.", (worker) => worker.describe()?.failing],
];

/** Runs the controllers on the log. It has no access to any cluster. */
export async function reconciler(context: ServiceContext): Promise<void> {
  const { config, log, metrics, stopping } = context;
  const controllers = config.plans.map((plan) => ({ plan, reporter: runReporter(plan, log, metrics) }));
  let workers: ControllerWorker[] = [];
  let joined: AbortSignal | undefined;
  for (const [name, help, read] of GAUGES) {
    const labelNames = name.startsWith("workqueue_") ? ["name", "controller"] : ["controller"];
    sampledGauge(metrics, name, help, labelNames, () =>
      workers.map((worker): Sample => [
        Object.fromEntries(labelNames.map((label) => [label, worker.plan.name])),
        joined?.aborted ? 0 : (read(worker) ?? 0),
      ]),
    );
  }

  await supervise(context, "reconciler", async (membership) => {
    const own = controllers.map(({ plan, reporter }) => new ControllerWorker(plan, membership, context, reporter));
    [workers, joined] = [own, membership.signal];
    membership.describe = () => ({
      controllers: Object.fromEntries(
        own.flatMap((worker) => [worker.describe() ?? []].flat().map((state) => [worker.plan.name, state])),
      ),
      sources: [],
    });
    stopping.addEventListener("abort", () => membership.drain(), { signal: membership.signal });
    await Promise.all(own.map((worker) => worker.run()));
  });
}
