import type { Cluster } from "../../libs/cluster/cluster.js";
import { counter, sampledGauge, type Sample } from "../../libs/platform/metrics.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { keyOf } from "../../libs/protocol/key.js";
import { describeSource, type Source } from "../../libs/protocol/source.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { holdLease } from "../../libs/runtime/membership/lease.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { Compactor } from "./compaction/compactor.js";
import { SourceWatcher } from "./source-watcher.js";

function eventReporter({ log, metrics }: ServiceContext, source: Source): (event: ObjectEvent) => void {
  const total = counter(metrics, "reckon_events_total", "Events published to the log.", ["source", "type"]);
  const name = describeSource(source);
  return ({ id: change, type, listed, object }) => {
    total.inc({ source: name, type });
    log[listed ? "debug" : "info"]({ change, type, kind: source.kind, key: keyOf(object.metadata) }, "Event");
  };
}

/** Publishes every source that the controllers read to EVENTS, and compacts the history. It only reads the clusters. */
export async function watcher(context: ServiceContext, clients: readonly Cluster[]): Promise<void> {
  const { config, metrics, stopping } = context;
  const sources = new Map(config.plans.flatMap((plan) => plan.sources).map((source) => [source.id, source]));

  const controllers = Object.fromEntries(config.plans.map(({ name, revision }) => [name, { revision }]));

  const replacedAtMs = new Map<string, number>();
  let watchers: SourceWatcher[] = [];
  let compactor: Compactor | undefined;
  sampledGauge(
    metrics,
    "reckon_watch_age_seconds",
    "Time since the API server last sent anything for a source that this watcher holds.",
    ["source"],
    () =>
      watchers
        .filter((one) => one.describe().state !== "standby")
        .map(({ source, heardAtMs }): Sample => [
          { source: describeSource(source) },
          (context.platform.clock.monotonicMs() - heardAtMs) / 1000,
        ]),
  );
  const sizes = (field: "bytes" | "maxBytes") => (): Sample[] =>
    [...(compactor?.sizes ?? [])].map(([stream, info]) => [{ stream }, info[field]]);
  sampledGauge(
    metrics,
    "reckon_stream_bytes",
    "The size of a stream, from the watcher that compacts.",
    ["stream"],
    sizes("bytes"),
  );
  sampledGauge(metrics, "reckon_stream_max_bytes", "The cap on a stream.", ["stream"], sizes("maxBytes"));

  await supervise(context, "watcher", async (membership) => {
    const own = clients.flatMap((client) =>
      [...sources.values()]
        .filter(({ cluster }) => cluster === client.cluster)
        .map(
          (source) =>
            new SourceWatcher(source, client, membership, context, eventReporter(context, source), replacedAtMs),
        ),
    );
    const ownCompactor = new Compactor(membership, context);
    [watchers, compactor] = [own, ownCompactor];
    membership.describe = () => ({ controllers, sources: own.map((one) => one.describe()) });
    membership.announce();
    // Compaction keeps what the members' controllers need, so it must see this member's first.
    await membership.until(() => (membership.live.members.get(membership.id)?.value?.sources.length ?? 0) > 0);
    await Promise.all([
      ...own.map((one) => holdLease(membership, one.source.id, stopping, (epoch) => one.run(epoch))),
      holdLease(membership, "compaction", stopping, () => ownCompactor.run()),
    ]);
  });
}
