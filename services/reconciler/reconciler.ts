import { shardIn } from "../../libs/core/view/topics.js";
import { aborted, onAbort } from "../../libs/platform/abort.js";
import { sampledGauge, type Sample } from "../../libs/platform/metrics.js";
import type { Source } from "../../libs/protocol/source.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Description, Membership } from "../../libs/runtime/membership/membership.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { ControllerKeeper } from "./controller-keeper.js";
import type { Caches } from "./feeds/event-follower.js";
import { runReporter } from "./run-reporter.js";
import { sourcesOf, Worker } from "./worker.js";

const GAUGES: readonly [name: string, help: string, read: (one: ControllerKeeper) => number | boolean | undefined][] = [
  ["controller_runtime_active_workers", "Runs under way.", (one) => one.describe()?.running],
  ["controller_runtime_max_concurrent_reconciles", "The limit on runs under way.", (one) => one.plan.concurrency],
  ["workqueue_depth", "Keys that wait to run.", (one) => one.describe()?.queued],
  ["reckon_limited_runs", "Runs that wait for their turn under a limit.", (one) => one.current?.limited],
  ["reckon_lag_events", "Events in the log that this worker has not folded yet.", (one) => one.describe()?.lag],
  ["reckon_owned_partitions", "Partitions that this worker holds, of 32.", (one) => one.current?.partitions.size],
  ["reckon_timers", "Keys that sleep until a scheduled requeue.", (one) => one.describe()?.sleeping],
  ["reckon_failing_keys", "Keys whose last run failed.", (one) => one.describe()?.failing],
  ["reckon_quarantined_keys", "Keys whose last run ended a worker.", (one) => one.describe()?.quarantined],
  ["reckon_stuck_controllers", "1 if the controller cannot do its work here.", (one) => one.stuck !== undefined],
  ["reckon_rollout_halted", "1 if a new revision has given its share back.", (one) => one.rolloutHalted],
];

/** By family: the shards that this worker's keys use. */
function wantsOf(keepers: readonly ControllerKeeper[]): Description["wants"] {
  const partitions = keepers.flatMap(({ plan, current }) =>
    plan.families.length > 0 ? [...(current?.partitions.values() ?? [])] : [],
  );
  const wants: Record<string, string[]> = {};
  for (const topic of [...new Set(partitions.flatMap(({ needs }) => [...needs.shards]))].sort()) {
    const [family, shard] = shardIn(topic) ?? [];
    if (family && shard) (wants[family] ??= []).push(shard);
  }
  return partitions.length > 0 ? wants : undefined;
}

function describe(
  { live }: Membership,
  sources: readonly Source[],
  keepers: readonly ControllerKeeper[],
  worker: Worker | undefined,
): Description {
  const watched = new Set(live.present("watcher").flatMap((one) => one.sources.map(({ source }) => source.id)));
  const controllers: Description["controllers"] = {};
  const stuck: Record<string, string> = {};
  for (const keeper of keepers) {
    const [state, reason] = [keeper.describe(), keeper.stuck];
    if (state) controllers[keeper.plan.name] = state;
    if (reason !== undefined) stuck[keeper.plan.name] = reason;
  }
  return {
    controllers,
    sources: [],
    reads: sources.map(({ id }) => id),
    asks: sources.filter(({ id }) => !watched.has(id)),
    wants: wantsOf(keepers),
    stuck,
    trials: [...(worker?.trials.underWay ?? [])],
  };
}

/** Runs the controllers on the log. It has no access to any cluster. */
export async function reconciler(context: ServiceContext): Promise<void> {
  const { config, log, metrics, readiness, stopping } = context;
  const { plans, historyWindowMs } = config;
  const sources = sourcesOf(plans);
  const keepers = plans.map((plan) => new ControllerKeeper(plan, context, runReporter(plan, log, metrics)));
  let kept: Caches | undefined;
  for (const [name, help, read] of GAUGES) {
    const labelNames = name.startsWith("workqueue_") ? ["name", "controller"] : ["controller"];
    sampledGauge(metrics, name, help, labelNames, () =>
      keepers.map((one): Sample => [
        Object.fromEntries(labelNames.map((label) => [label, one.plan.name])),
        Number(read(one) ?? 0),
      ]),
    );
  }

  await supervise(context, "reconciler", async (membership) => {
    let worker: Worker | undefined = undefined;
    membership.describe = () => describe(membership, sources, keepers, worker);
    membership.announce();
    onAbort(stopping, membership.signal, () => membership.drain());
    for (const { name } of plans) readiness.pending(name, `Loading the view of ${name}`);
    const joined = (worker = await Worker.join(membership, plans, { kept, historyWindowMs }));
    kept = joined.events.caches;
    await Promise.race([joined.events.reach(joined.events.end), aborted(stopping)]);
    await Promise.all(keepers.map((keeper) => keeper.run(joined)));
  }).finally(() => keepers.forEach(({ setup }) => setup.end()));
}
