import type { Cluster } from "../../libs/cluster/cluster.js";
import type { Connect } from "../../libs/cluster/fleet-secrets.js";
import { probe } from "../../libs/cluster/probe.js";
import type { Plan } from "../../libs/core/controller/plan.js";
import { redactWritten } from "../../libs/core/run/redact.js";
import { aborted, linkedAbort } from "../../libs/platform/abort.js";
import { counter, sampledGauge } from "../../libs/platform/metrics.js";
import type { Decision } from "../../libs/protocol/decision.js";
import type { Result } from "../../libs/protocol/result.js";
import { describeWrite } from "../../libs/protocol/write.js";
import { Fleets } from "../../libs/runtime/host/fleets.js";
import { firstTimes } from "../../libs/runtime/host/once.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Description } from "../../libs/runtime/membership/membership.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { ControllerWriter } from "./controller-writer.js";
import { concealing, Remotes } from "./remotes.js";

const [PROBE_WHILE_UP_MS, PROBE_WHILE_DOWN_MS] = [5000, 500];

function resultReporter(
  { log, metrics }: ServiceContext,
  { name: controller, sensitive }: Plan,
  tally: { writes: number },
  isFirst: (warning: string) => boolean,
): (decision: Decision, result: Result) => void {
  const total = counter(metrics, "reckon_writes_total", "Writes, by how they ended.", ["controller", "verb", "result"]);
  return ({ change, key, run, writes }, result) => {
    const skipped = `Skipped: ${sensitive ? redactWritten(result.message ?? "", writes) : result.message}`;
    for (const [index, write] of writes.entries()) {
      const { status = "skipped", message, warnings = [] } = result.writes[index] ?? {};
      // Only the run knew which of its values came from a Secret, so any that the server quotes is masked.
      const shown = (text = ""): string => (sensitive ? redactWritten(text, [write]) : text);
      total.inc({ controller, verb: write.verb, result: status });
      if (status === "applied") tally.writes++;
      const fields = { change, controller, key, run, write: describeWrite(write) };
      if (status === "applied") log.info(fields, "Wrote");
      else if (status === "failed") log.warn(fields, shown(message));
      else log[write.verb === "event" ? "debug" : "info"](fields, message === undefined ? skipped : shown(message));
      for (const warning of warnings)
        if (isFirst(`${controller} ${write.target.kind} ${warning}`)) log.warn(fields, `Warning: ${shown(warning)}`);
    }
  };
}

/** Keeps readiness true to whether the cluster can be reached, also while there is nothing to write. */
async function keepProbing(
  client: Cluster,
  { readiness, platform: { clock } }: ServiceContext,
  signal: AbortSignal,
  onProbed: (problem: string | undefined) => void,
): Promise<void> {
  const topic = `the API server of cluster ${client.cluster}`;
  readiness.pending(topic, `Reaching ${topic}`);
  while (!signal.aborted) {
    const cause = await probe(client, PROBE_WHILE_UP_MS, signal);
    const problem = cause && `Waiting for ${topic}. ${cause}`;
    if (signal.aborted) return;
    if (problem === undefined) readiness.clear(topic);
    else readiness.fail(topic, problem);
    onProbed(problem);
    await clock.pause(problem === undefined ? PROBE_WHILE_UP_MS : PROBE_WHILE_DOWN_MS, signal);
  }
}

function describe(all: readonly ControllerWriter[]): Description {
  const controllers = Object.fromEntries(all.flatMap(({ name, state }) => (state ? [[name, state]] : [])));
  const stuck = all.flatMap(({ name, problem }) => (problem === undefined ? [] : [[name, problem] as const]));
  return { controllers, sources: [], ...(stuck.length > 0 && { stuck: Object.fromEntries(stuck) }) };
}

/** Applies the controllers' decisions to the clusters, and publishes what the API servers answered. */
export function writer(context: ServiceContext, clients: readonly Cluster[], connect?: Connect): Promise<void> {
  const fleets = new Fleets(context, clients, connect);
  const homes = clients.filter(({ cluster }) => context.config.plans.some((plan) => plan.cluster === cluster));
  return fleets.during(() =>
    write(
      context,
      homes.map((client) => concealing(client, fleets)),
      fleets,
    ),
  );
}

async function write(context: ServiceContext, clients: readonly Cluster[], fleets: Fleets): Promise<void> {
  const { config, metrics, stopping } = context;
  const { clock } = context.platform;
  const isFirst = firstTimes();
  let current: readonly ControllerWriter[] = [];
  sampledGauge(
    metrics,
    "reckon_writer_stuck_controllers",
    "1 while this writer cannot apply the controller's decisions.",
    ["controller"],
    () => current.map(({ name, problem }) => [{ controller: name }, Number(problem !== undefined)]),
  );

  await supervise(context, "writer", async (membership) => {
    // Decisions that it held when NATS closed the connection would wait for their deadline. So it drains, and joins again.
    const { signal } = linkedAbort(membership.signal, stopping, membership.bus.connection.retiring);
    const remotes = new Remotes(fleets, clock, membership.signal);
    const all = clients.flatMap((client) => {
      const own = config.plans
        .filter(({ cluster }) => cluster === client.cluster)
        .map((plan) => {
          const state = { revision: plan.revision, writes: 0 };
          const onResult = resultReporter(context, plan, state, isFirst);
          return new ControllerWriter({ ...context, plan, client, remotes, membership, state, onResult });
        });
      // A controller whose keys are in other clusters can go on without this one.
      const bound = own.filter(({ name }) => config.plans.some((plan) => plan.name === name && !plan.primary.remote));
      const onProbed = (problem: string | undefined): void => bound.forEach((one) => one.setOutage(problem));
      membership.spawn(keepProbing(client, context, signal, onProbed));
      return own;
    });
    current = all;
    const review = (): void => {
      const members = membership.live.present();
      if (!signal.aborted) for (const one of all) one.review(members);
    };
    membership.describe = () => describe(all);
    membership.on("change", review);
    membership.on("beat", () => all.forEach((one) => one.beat())).on("beat", () => fleets.reportReadiness());
    fleets.reportReadiness();
    review();

    await aborted(signal);
    membership.drain();
    for (const one of all) one.stopTaking();
    const deadlineMs = clock.nowMs() + config.drainTimeoutMs;
    do await clock.pause(10, membership.signal);
    while (all.some((one) => !one.idle) && clock.nowMs() < deadlineMs && !membership.signal.aborted);
    for (const one of all) one.handBack();
  });
}
