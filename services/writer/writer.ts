import type { Cluster } from "../../libs/cluster/cluster.js";
import { hasStatus } from "../../libs/cluster/errors.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import { aborted, linkedAbort } from "../../libs/platform/abort.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { counter } from "../../libs/platform/metrics.js";
import type { Decision } from "../../libs/protocol/decision.js";
import type { Result } from "../../libs/protocol/result.js";
import { describeWrite } from "../../libs/protocol/write.js";
import { firstTimes } from "../../libs/runtime/host/once.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { DecisionTaker } from "./decision-taker.js";

const [PROBE_WHILE_UP_MS, PROBE_WHILE_DOWN_MS] = [5000, 500];

function resultReporter(
  { log, metrics }: ServiceContext,
  { name: controller }: Plan,
  tally: { writes: number } | undefined,
  isFirst: (warning: string) => boolean,
): (decision: Decision, result: Result) => void {
  const total = counter(metrics, "reckon_writes_total", "Writes, by how they ended.", ["controller", "verb", "result"]);
  return ({ change, key, run, writes }, result) => {
    for (const [index, write] of writes.entries()) {
      const { status = "skipped", message, warnings = [] } = result.writes[index] ?? {};
      total.inc({ controller, verb: write.verb, result: status });
      if (tally && status === "applied") tally.writes++;
      const fields = { change, controller, key, run, write: describeWrite(write) };
      if (status === "applied") log.info(fields, "Wrote");
      else if (status === "failed") log.warn(fields, message);
      else log[write.verb === "event" ? "debug" : "info"](fields, message ?? `Skipped: ${result.message}`);
      for (const warning of warnings)
        if (isFirst(`${controller} ${write.target.kind} ${warning}`)) log.warn(fields, `Warning: ${warning}`);
    }
  };
}

/** Keeps readiness true to whether the cluster can be reached, also while there is nothing to write. */
async function probe(
  client: Cluster,
  { readiness, platform: { clock } }: ServiceContext,
  signal: AbortSignal,
  onChange: (up: boolean) => void,
): Promise<void> {
  const topic = `the API server of cluster ${client.cluster}`;
  readiness.pending(topic, `Reaching ${topic}`);
  while (!signal.aborted) {
    const problem = await client.text({ verb: "get", signal, silenceMs: PROBE_WHILE_UP_MS }).then(
      () => undefined,
      (error: unknown) => (hasStatus(error, 403, 429) ? undefined : messageOf(error)),
    );
    if (signal.aborted) return;
    if (problem === undefined) readiness.clear(topic);
    else readiness.fail(topic, `Waiting for ${topic}. ${problem}`);
    onChange(problem === undefined);
    await clock.pause(problem === undefined ? PROBE_WHILE_UP_MS : PROBE_WHILE_DOWN_MS, signal);
  }
}

/** Applies the controllers' decisions to the clusters, and publishes what the API servers answered. */
export async function writer(context: ServiceContext, clients: readonly Cluster[]): Promise<void> {
  const { config, readiness, stopping } = context;
  const { clock } = context.platform;

  const isFirst = firstTimes();

  await supervise(context, "writer", async (membership) => {
    const { signal } = linkedAbort(membership.signal, stopping);
    const controllers = Object.fromEntries(config.plans.map(({ name, revision }) => [name, { revision, writes: 0 }]));
    const takers = clients.flatMap((client) => {
      const own = config.plans
        .filter(({ cluster }) => cluster === client.cluster)
        .map(
          (plan) =>
            new DecisionTaker({
              plan,
              client,
              membership,
              readiness,
              onResult: resultReporter(context, plan, controllers[plan.name], isFirst),
            }),
        );
      membership.spawn(probe(client, context, signal, (up) => own.forEach((taker) => taker.setReachable(up))));
      return own;
    });
    await Promise.all(takers.map((taker) => taker.start()));
    membership.describe = () => ({ controllers, sources: [] });
    membership.announce();

    await aborted(signal);
    membership.drain();
    for (const taker of takers) taker.stopTaking();
    const deadlineMs = clock.nowMs() + config.drainTimeoutMs;
    do await clock.pause(10, membership.signal);
    while (takers.some((taker) => !taker.idle) && clock.nowMs() < deadlineMs && !membership.signal.aborted);
    for (const taker of takers) taker.handBack();
  });
}
