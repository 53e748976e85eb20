import { BusError } from "../../libs/bus/errors.js";
import type { Cluster } from "../../libs/cluster/cluster.js";
import { aborted } from "../../libs/platform/abort.js";
import { counter, sampledGauge, type Sample } from "../../libs/platform/metrics.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { keyOf } from "../../libs/protocol/key.js";
import { describeSource, type Source } from "../../libs/protocol/source.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { holdLease } from "../../libs/runtime/membership/lease.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { Adoption } from "./adoption.js";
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
  let watchers = (): SourceWatcher[] => [];
  let compactor: Compactor | undefined;
  sampledGauge(
    metrics,
    "reckon_watch_age_seconds",
    "Time since the API server last sent anything for a source that this watcher holds.",
    ["source"],
    () =>
      watchers()
        .filter((one) => one.describe().state !== "standby")
        .map(({ source, status: { heardAtMs } }): Sample => [
          { source: describeSource(source) },
          (context.platform.clock.monotonicMs() - heardAtMs) / 1000,
        ]),
  );
  const sizes = (field: "bytes" | "maxBytes") => (): Sample[] =>
    [...(compactor?.sizes ?? []), ...(compactor?.otherSizes ?? [])].map(([stream, info]) => [{ stream }, info[field]]);
  sampledGauge(
    metrics,
    "reckon_stream_bytes",
    "The size of a stream, from the watcher that compacts.",
    ["stream"],
    sizes("bytes"),
  );
  sampledGauge(metrics, "reckon_stream_max_bytes", "The cap on a stream.", ["stream"], sizes("maxBytes"));

  const whileCompacting = (seconds: (beginsAtMs: number) => number) => (): Sample[] =>
    compactor?.historyBeginsAtMs === undefined ? [] : [[{}, seconds(compactor.historyBeginsAtMs)]];
  sampledGauge(
    metrics,
    "reckon_history_seconds",
    "How far back history goes, from the watcher that compacts.",
    [],
    whileCompacting((beginsAtMs) => (context.platform.clock.nowMs() - beginsAtMs) / 1000),
  );
  sampledGauge(
    metrics,
    "reckon_history_window_seconds",
    "How far back history should go.",
    [],
    whileCompacting(() => config.historyWindowMs / 1000),
  );

  await supervise(context, "watcher", async (membership) => {
    // Workers stay until NATS closes their connections. Moving first, it has its sources up to date when they are back.
    void aborted(membership.bus.connection.retiring).then(() =>
      membership.fail(new BusError("Its NATS server is in lame-duck mode. Moving to another.")),
    );
    const watcherFor = (source: Source, within: ServiceContext): SourceWatcher => {
      const client = clients.find(({ cluster }) => cluster === source.cluster);
      if (!client) throw new Error(`There is no client for cluster "${source.cluster}".`);
      const adopted = !sources.has(source.id);
      return new SourceWatcher(
        source,
        client,
        membership,
        within,
        eventReporter(context, source),
        replacedAtMs,
        adopted,
      );
    };
    const clusters = clients.map(({ cluster }) => cluster);
    const own = [...sources.values()]
      .filter(({ cluster }) => clusters.includes(cluster))
      .map((one) => watcherFor(one, context));
    for (const { status } of own) membership.spawn(status.awaitHolder(stopping));
    const adoption = new Adoption(membership, context, sources, clusters, watcherFor);
    const all = (): SourceWatcher[] => [...own, ...adoption.watchers];
    const ownCompactor = new Compactor(membership, context);
    [watchers, compactor] = [all, ownCompactor];
    membership.describe = () => ({ controllers, sources: all().map((one) => one.describe()) });
    membership.announce();
    // Compaction keeps what the members' controllers need, so it must see this member's first.
    await membership.until(() => (membership.live.members.get(membership.id)?.value?.sources.length ?? 0) > 0);
    await Promise.all([
      ...own.map((one) => holdLease(membership, one.source.id, stopping, (epoch) => one.run(epoch))),
      adoption.run(),
      holdLease(membership, "compaction", stopping, () => ownCompactor.run()),
    ]);
  });
}
