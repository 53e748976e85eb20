import { markerSchema } from "../../libs/protocol/event.js";
import { rosterOf } from "../../libs/protocol/roster.js";
import { defineSource, isSecret, type Source } from "../../libs/protocol/source.js";
import { checkpointSchema, type Member } from "../../libs/protocol/state.js";
import { subjects } from "../../libs/protocol/subjects.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";
import { jsonEqual } from "../../libs/sdk/merge-patch.js";
import { unlessSealed } from "./source-index.js";

const API_VERSION = /^([a-z0-9][a-z0-9.-]*\/)?[a-z0-9]+$/;
const NAME = /^[a-z0-9][a-z0-9-]*$/;

const KIND_FIELDS = ["cluster", "apiVersion", "kind", "plural", "namespaced", "across", "groups"] as const;

/** What a watcher has, and so may use for a source that is not in its configuration. */
export interface Means {
  readonly clusters: readonly string[];
  /** The IDs of the rosters that it keeps. */
  readonly rosters?: readonly string[];
  /** The sources of its configuration and of the log's markers. */
  readonly precedents: readonly Source[];
  readonly hasKey: boolean;
}

/**
 * Why a watcher must not adopt a source, if it must not. Workers have no credentials, so a request of theirs may only
 * vary the namespace and selectors of a kind that some watcher was configured to read.
 */
export function refusalOf(source: Source, { clusters, rosters, precedents, hasKey }: Means): string | undefined {
  const { id, ...definition } = source;
  const { cluster, apiVersion, kind, plural, namespace } = definition;
  const hasKind = API_VERSION.test(apiVersion) || source.groups !== undefined;
  const wellFormed = hasKind && source.shard === undefined && NAME.test(plural) && NAME.test(namespace ?? "any");
  // The ID leaves the kind out, and only the kind says that the events must be encrypted.
  const disguised = apiVersion === "v1" && plural === "secrets" && !isSecret(source);
  if (!wellFormed || disguised || defineSource(definition).id !== id) return "its definition is not valid";
  if (!(source.across ? rosters?.includes(rosterOf(source).id) : clusters.includes(cluster)))
    return `this watcher has no cluster "${cluster}"`;
  const alike = precedents.filter((known) => KIND_FIELDS.every((field) => jsonEqual(known[field], source[field])));
  if (alike.length === 0) return `no watcher has been configured to read ${kind} in ${apiVersion} there`;
  if (!source.metadataOnly && alike.every(({ metadataOnly }) => metadataOnly))
    return `watchers have been configured to read only the metadata of ${kind}`;
  return isSecret(source) && !hasKey ? "this watcher has no encryption key" : undefined;
}

/** Finds out which sources the present workers read, and how those are defined. */
export class WantedSources {
  /** By controller and revision, for workers of the first release. */
  readonly #checkpointed = new Map<string, string[]>();

  constructor(private readonly membership: Membership) {}

  async ids(): Promise<Set<string>> {
    const ids = new Set<string>();
    for (const worker of this.membership.live.present("reconciler")) {
      const reads = worker.protocol === undefined ? await this.#readsOf(worker) : worker.reads;
      for (const id of reads ?? []) ids.add(id);
    }
    return ids;
  }

  /** The definitions that members state. */
  stated(): Source[] {
    return this.membership.live
      .present()
      .flatMap(({ sources, asks = [] }) => [...sources.map(({ source }) => source), ...asks]);
  }

  /** The definitions in the log's markers. */
  async marked(): Promise<Source[]> {
    const { events } = this.membership.bus;
    const sources: Source[] = [];
    for await (const batch of events.scan({ filter: subjects.allMarkers, from: "last-per-subject" })) {
      for (const message of batch) {
        const marker = await unlessSealed(events.decode(message, markerSchema));
        if (marker) sources.push(marker.source);
      }
    }
    return sources;
  }

  /** A worker of the first release does not say what it reads, but its checkpoints do. */
  async #readsOf({ id, controllers }: Member): Promise<string[]> {
    const { bus, live } = this.membership;
    const ids: string[] = [];
    for (const [name, { revision }] of Object.entries(controllers)) {
      const key = `${name} ${revision}`;
      const held = live.partitions.get(name)?.value?.partitions.findIndex(({ holder }) => holder === id) ?? -1;
      if (!this.#checkpointed.has(key) && held >= 0) {
        const stored = await unlessSealed(bus.state.read(subjects.checkpoint(name, held), checkpointSchema));
        if (stored?.value?.revision === revision) this.#checkpointed.set(key, Object.keys(stored.value.positions));
      }
      ids.push(...(this.#checkpointed.get(key) ?? []));
    }
    return ids;
  }
}
