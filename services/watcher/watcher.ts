import { BusError } from "../../libs/bus/errors.js";
import { addressOf, type Cluster } from "../../libs/cluster/cluster.js";
import type { Connect } from "../../libs/cluster/fleet-secrets.js";
import { aborted } from "../../libs/platform/abort.js";
import { counter, sampledGauge, type Sample } from "../../libs/platform/metrics.js";
import type { ObjectEvent } from "../../libs/protocol/event.js";
import { keyOf } from "../../libs/protocol/key.js";
import { isRoster, rosterOf } from "../../libs/protocol/roster.js";
import { isSharded } from "../../libs/protocol/shard.js";
import { describeSource, type Source } from "../../libs/protocol/source.js";
import type { SourceState } from "../../libs/protocol/state.js";
import { Fleets } from "../../libs/runtime/host/fleets.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { endGeneration } from "../../libs/runtime/membership/generation.js";
import { holdLease } from "../../libs/runtime/membership/lease.js";
import { supervise } from "../../libs/runtime/membership/supervise.js";
import { Adoption } from "./adoption.js";
import { Compactor } from "./compaction/compactor.js";
import { RosterKeeper } from "./fleet/roster-keeper.js";
import { Sharing } from "./sharing.js";
import { SourceStatus } from "./source-status.js";
import { SourceWatcher } from "./source-watcher.js";

/** An aggregated API whose versions jump about must not keep starting every controller afresh. */
const REPLACED_AT_MOST_EVERY_MS = 3_600_000;

type Plain = SourceWatcher<SourceStatus>;

const describe = ({ source, objects, status }: Plain): SourceState => ({ source, objects, ...status.describe() });

function eventReporter({ log, metrics }: ServiceContext, source: Source): (event: ObjectEvent) => void {
  const total = counter(metrics, "reckon_events_total", "Events published to the log.", ["source", "type"]);
  const name = describeSource(source);
  return ({ id: change, type, listed, object }) => {
    total.inc({ source: name, type });
    log[listed ? "debug" : "info"]({ change, type, kind: object.kind, key: keyOf(object.metadata) }, "Event");
  };
}

/** Publishes every source that the controllers read to EVENTS, and compacts the history. It only reads the clusters. */
export function watcher(context: ServiceContext, clients: readonly Cluster[], connect?: Connect): Promise<void> {
  const fleets = new Fleets(context, clients, connect);
  return fleets.during(() => watch(context, clients, fleets));
}

async function watch(context: ServiceContext, clients: readonly Cluster[], fleets: Fleets): Promise<void> {
  const { config, metrics, stopping } = context;
  const sources = new Map(config.plans.flatMap((plan) => plan.sources).map((source) => [source.id, source]));

  const controllers = Object.fromEntries(config.plans.map(({ name, revision }) => [name, { revision }]));

  /** When each source last ended a generation. Ending one ends the membership too. */
  const replacedAtMs = new Map<string, number>();
  let watchers = (): Plain[] => [];
  let keepers = new Map<string, RosterKeeper>();
  let compactor: Compactor | undefined;
  sampledGauge(
    metrics,
    "reckon_watch_age_seconds",
    "Time since the API server last sent anything for a source that this watcher holds.",
    ["source"],
    () =>
      watchers()
        .filter((one) => one.status.describe().state !== "standby")
        .map(({ source, status: { heardAtMs } }) => ({ source, heardAtMs }))
        .concat(fleets.watches)
        .map(({ source, heardAtMs }): Sample => [
          { source: describeSource(source) },
          (context.platform.clock.monotonicMs() - heardAtMs) / 1000,
        ]),
  );
  sampledGauge(
    metrics,
    "reckon_cluster_ready",
    "1 if a cluster that this watcher holds answers, and all its watches are open.",
    ["fleet", "cluster"],
    () => [...keepers.values()].flatMap((keeper) => keeper.samples()),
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
    const conceal = fleets.conceal.bind(fleets);
    // The logs of the cluster's other sources and the workers' overlays describe the old history too, so all start afresh.
    const startAfresh = async (source: Source): Promise<void> => {
      const nowMs = membership.clock.monotonicMs();
      if (nowMs - (replacedAtMs.get(source.id) ?? -Infinity) < REPLACED_AT_MOST_EVERY_MS) return;
      replacedAtMs.set(source.id, nowMs);
      await endGeneration(membership.bus, membership.generation, source.cluster);
      throw new BusError(
        `Cluster "${source.cluster}" was replaced or restored: it lacks changes to ${describeSource(source)} that the log has.`,
      );
    };
    const watcherFor = (source: Source, within: ServiceContext): Plain => {
      const client = clients.find(({ cluster }) => cluster === source.cluster);
      if (!client) throw new Error(`There is no client for cluster "${source.cluster}".`);
      return new SourceWatcher({
        ...{ source, client, membership, conceal, context: within },
        status: new SourceStatus(source, membership, within.readiness, !sources.has(source.id)),
        server: addressOf(client),
        onPublished: eventReporter(context, source),
        onReplaced: () => startAfresh(source),
      });
    };
    const clusters = clients.map(({ cluster }) => cluster);
    const own = [...sources.values()]
      .filter(({ cluster, across }) => !across && clusters.includes(cluster))
      .map((one) => watcherFor(one, context));
    for (const { status } of own) membership.spawn(status.awaitHolder(stopping));
    const ownKeepers = (keepers = new Map<string, RosterKeeper>());
    for (const roster of [...sources.values()].filter(isRoster)) {
      const served = [...sources.values()].filter((one) => isSharded(one) && rosterOf(one).id === roster.id);
      const reporter = (source: Source): ReturnType<typeof eventReporter> => eventReporter(context, source);
      if (fleets.setOf(roster.cluster))
        ownKeepers.set(roster.id, new RosterKeeper({ roster, membership, context, fleets, reporter }, served));
    }
    const adoption = new Adoption(membership, context, sources, clusters, watcherFor, ownKeepers);
    const all = (): Plain[] => [...own, ...adoption.watchers];
    const ownCompactor = new Compactor(membership, context);
    [watchers, compactor] = [all, ownCompactor];
    membership.describe = () => ({
      controllers,
      sources: [...all().map(describe), ...[...ownKeepers.values()].flatMap((keeper) => keeper.describe())],
    });
    membership.on("beat", () => fleets.reportReadiness());
    fleets.reportReadiness();
    membership.announce();
    // Compaction keeps what the members' controllers need, so it must see this member's first.
    await membership.until(() => (membership.live.members.get(membership.id)?.value?.sources.length ?? 0) > 0);
    await Promise.all([
      ...own.map((one) => holdLease(membership, one.source.id, stopping, (epoch, passed) => one.run(epoch, passed))),
      ...[...ownKeepers.values()].map((keeper) => keeper.run()),
      adoption.run(),
      new Sharing(membership, stopping, own, all).run(),
      holdLease(membership, "compaction", stopping, () => ownCompactor.run()),
    ]);
  });
}
