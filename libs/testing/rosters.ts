import { sameKind, type Plan } from "../core/controller/plan.js";
import { isOn } from "../core/view/standing.js";
import { rosterEntry, stateName, type ShardState } from "../protocol/roster.js";
import { parseShard } from "../protocol/shard.js";
import type { Source } from "../protocol/source.js";
import type { Kind } from "../sdk/kind.js";
import type { KubeObject } from "../sdk/object.js";
import type { TestClusterState } from "./controller-test.js";

interface Known extends Required<Pick<TestClusterState, "ready" | "labels">> {
  /** A cluster that has never been ready has never been listed. */
  readonly listed: boolean;
}

/** What the watchers would say of the clusters of a test. */
export class KitRosters {
  /** By roster, then by name. */
  readonly #clusters = new Map<Source, Map<string, Known>>();
  #wanted: readonly (readonly [family: string, shard: string])[] = [];
  #version = 0;

  /** `served` are the kinds that families can find. `missing` says which optional sources the clusters lack. */
  constructor(
    private readonly plan: Plan,
    private readonly served: readonly Kind[],
    private readonly isMissing: (source: Source) => boolean,
  ) {
    const ready = { ready: true, listed: true, labels: {} };
    for (const roster of plan.rosters)
      this.#clusters.set(roster, new Map(roster.across === "fleet" ? [] : [[roster.cluster, ready]]));
  }

  has(name: string): boolean {
    return [...this.#clusters.values()].some((clusters) => clusters.has(name));
  }

  set(name: string, { fleet, ...given }: TestClusterState): void {
    const fleets = this.plan.rosters.filter(({ across }) => across === "fleet");
    const having = [...this.#clusters].flatMap(([roster, clusters]) => (clusters.has(name) ? roster : []));
    const chosen =
      fleet !== undefined || having.length === 0
        ? fleets.filter((one) => one.cluster === (fleet ?? one.cluster))
        : having;
    if (chosen.length !== 1 && chosen !== having) {
      const names = fleets.map(({ cluster }) => cluster).join(", ") || "none";
      throw new Error(`Say which fleet "${name}" joins, with { fleet }. ${this.plan.name} declares: ${names}.`);
    }
    for (const clusters of chosen.map((roster) => this.#clusters.get(roster))) {
      const before = clusters?.get(name);
      const [ready, labels] = [given.ready ?? before?.ready ?? true, given.labels ?? before?.labels ?? {}];
      clusters?.set(name, { ready, labels, listed: ready || before?.listed === true });
    }
  }

  remove(name: string): void {
    const fleets = [...this.#clusters].filter(([{ across }, clusters]) => across === "fleet" && clusters.has(name));
    if (fleets.length === 0) throw new Error(`No fleet has a cluster "${name}". Add it with setCluster.`);
    for (const [, clusters] of fleets) clusters.delete(name);
  }

  want(shards: readonly (readonly [family: string, shard: string])[]): void {
    this.#wanted = shards;
  }

  /** Each roster's entries as they are now. Every call gives new versions. */
  entries(): [Source, KubeObject[]][] {
    return [...this.#clusters].map(([roster, clusters]) => [
      roster,
      [...clusters].map(([name, known]) => this.#entryOf(roster, name, known)),
    ]);
  }

  #entryOf(roster: Source, name: string, { ready, listed, labels }: Known): KubeObject {
    const state = ready ? "current" : listed ? "stale" : "unlisted";
    const shards: Record<string, ShardState> = {};
    for (const source of this.plan.sources.filter((one) => isOn(roster, one) && one.id !== roster.id)) {
      if (!source.groups) shards[stateName(source, name)] = { state: this.isMissing(source) ? "absent" : state };
      for (const [family, shard] of this.#wanted) {
        const { cluster, type } = parseShard(shard);
        if (family !== source.id || cluster !== name || !type || !listed) continue;
        const found = this.served.find((kind) => sameKind(kind, type));
        const kind = found && {
          plural: found.plural,
          namespaced: found.namespaced,
          statusSubresource: found.statusSubresource,
        };
        shards[stateName(source, shard)] = kind ? { state, kind } : { state: "absent" };
      }
    }
    const status = {
      generation: "",
      incarnation: `test-${name}`,
      ...(!ready && { problem: "The test has taken it down." }),
    };
    return rosterEntry({ name, uid: name, resourceVersion: String(++this.#version), labels }, { ...status, shards });
  }
}
