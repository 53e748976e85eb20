import type { ClusterChange } from "../../../libs/cluster/memory/memory-api-server.js";
import { sameKind } from "../../../libs/core/controller/plan.js";
import { keyOfEvent, type LogEntry } from "../../../libs/protocol/event.js";
import { parseKey } from "../../../libs/protocol/key.js";
import { isSharded, parseShard, storedKey } from "../../../libs/protocol/shard.js";
import type { Source } from "../../../libs/protocol/source.js";
import type { KubeObject } from "../../../libs/sdk/index.js";
import { fieldOf, jsonEqual } from "../../../libs/sdk/merge-patch.js";
import type { BusView, Report } from "../checks/bus-view.js";
import type { DecisionCheck } from "../checks/decisions.js";
import { ANCHOR_LABEL } from "../world/controllers.js";
import type { SimProcess } from "../world/process.js";
import type { World } from "../world/world.js";
import { Apple, Census, Pear, Spread, SPREAD_LABEL, type FleetProbe } from "./controllers.js";
import { SPOKE_ANCHORS, type Spoke } from "./fleet.js";

const ownerOf = ({ metadata }: KubeObject): string | undefined => metadata.labels?.[SPREAD_LABEL];
const valueOf = (child: KubeObject): number => Number(fieldOf(fieldOf(child, "data"), "value"));

/** The guarantees, for each cluster of the fleet. */
export class FleetCheck {
  constructor(
    private readonly world: () => World,
    private readonly bus: BusView,
    private readonly decisions: DecisionCheck,
    private readonly report: Report,
  ) {}

  probeFor(process: SimProcess): FleetProbe {
    return {
      saw: (controller, key, cluster, anchors) => {
        if (anchors === SPOKE_ANCHORS || process.dead || this.bus.leaseOf(controller, key).pid !== process.pid) return;
        this.report("G9", "partial cluster", `${key} saw ${anchors} of ${SPOKE_ANCHORS} objects in ${cluster}`);
      },
    };
  }

  hubChanged({ type, object }: ClusterChange): void {
    const { fleet } = this.world();
    if (!sameKind(Spread, object) || type !== "delete") return;
    for (const { name, server, hasStrayed } of fleet.spokes.values()) {
      const orphan = hasStrayed ? undefined : server.store.all().find((one) => ownerOf(one) === object.metadata.uid);
      if (orphan) this.report("G4", "remote child outlives its owner", `${orphan.metadata.name} in ${name}`);
    }
  }

  spokeChanged(name: string, { type, object, before }: ClusterChange): void {
    if (!ownerOf(object) || type === "delete") return;
    const child = `${object.metadata.name} in ${name}`;
    const { server, hasStrayed } = this.world().fleet.spoke(name);
    const siblings = server.store.all().filter((one) => ownerOf(one) === ownerOf(object));
    const isTwin = ({ metadata }: KubeObject): boolean =>
      metadata.uid !== object.metadata.uid && this.decisions.sameEra(metadata.name, object.metadata.name);
    if (type === "create" && !hasStrayed && siblings.some(isTwin)) this.report("G4", "remote child doubled", child);
    if (before && valueOf(object) < valueOf(before)) this.report("G4", "remote value went back", child);
  }

  /** What has not come to rest, if anything. */
  unsettled(): string | undefined {
    const world = this.world();
    const members = [...world.fleet.spokes.values()]
      .filter(({ isMember }) => isMember)
      .sort((a, b) => a.name.localeCompare(b.name));
    const spreads = world.apiServer.store.all().filter((one) => sameKind(Spread, one)) as Spread[];
    const sources = world.plans(world.release).flatMap((plan) => plan.sources.filter(isSharded));
    return [
      ...spreads.map((spread) => wrongWithSpread(spread, members)),
      ...members.map((spoke) => this.#wrongIn(spoke, spreads)),
      ...sources.map((source) => this.#wrongInLog(source, members)),
    ].find(Boolean);
  }

  #wrongIn({ name, server: { store }, hasStrayed }: Spoke, spreads: readonly Spread[]): string | undefined {
    const orphan = store
      .all()
      .find((one) => ownerOf(one) && spreads.every(({ metadata }) => metadata.uid !== ownerOf(one)));
    if (orphan && !hasStrayed) return `${orphan.metadata.name} in ${name} has no owner`;
    for (const { metadata, spec, status } of store.all().filter((one) => sameKind(Census, one)) as Census[]) {
      const goods = store.all().filter((one) => one.kind === spec.kind && !one.metadata.labels?.[ANCHOR_LABEL]);
      const wanted = {
        names: goods.map((one) => one.metadata.name).sort(),
        served: [Apple.kind, Pear.kind].includes(spec.kind),
      };
      if (!jsonEqual(status, wanted)) return `the Census ${metadata.name} in ${name} has ${JSON.stringify(status)}`;
    }
    return undefined;
  }

  /** It has all that is wanted, and nothing of clusters that have left or of kinds that no Census names. */
  #wrongInLog(source: Source, members: readonly Spoke[]): string | undefined {
    const logged = new Map<string, string>();
    for (const { value } of this.bus.all<LogEntry>("events", `${source.id}.`)) {
      if (value.type === "delete") logged.delete(keyOfEvent(value));
      else if (value.type !== "marker")
        logged.set(keyOfEvent(value), `${value.object.metadata.uid} ${value.object.metadata.resourceVersion}`);
    }
    const stored = new Map<string, string>();
    for (const { name: cluster, server } of members) {
      const all = server.store.all();
      const named = all.flatMap((one) => (sameKind(Census, one) ? (one as Census).spec.kind : []));
      for (const { metadata, ...type } of all.filter((one) =>
        source.groups ? named.includes(one.kind) : sameKind(source, one),
      ))
        stored.set(storedKey(source, type, { ...metadata, cluster }), `${metadata.uid} ${metadata.resourceVersion}`);
    }
    const key = [...logged.keys(), ...stored.keys()].find((one) => logged.get(one) !== stored.get(one));
    const { cluster } = parseShard(parseKey(key ?? "").cluster ?? "");
    return key && `${source.plural} ${key} is "${stored.get(key)}" in ${cluster}, and "${logged.get(key)}" in the log`;
  }
}

function wrongWithSpread({ metadata, spec, status }: Spread, members: readonly Spoke[]): string | undefined {
  if (metadata.deletionTimestamp) return `the Spread ${metadata.name} is still being deleted`;
  if (
    !jsonEqual(
      status?.clusters,
      members.map(({ name }) => ({ name, ready: true })),
    )
  )
    return `the Spread ${metadata.name} has ${JSON.stringify(status)}`;
  for (const { name, server } of members) {
    const values = server.store
      .all()
      .filter((one) => ownerOf(one) === metadata.uid)
      .map(valueOf);
    if (!jsonEqual(values, [spec.value]))
      return `the Spread ${metadata.name} has the children [${values.join()}] in ${name}`;
  }
  return undefined;
}
