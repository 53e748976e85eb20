import { isOnlyPrimary, isPrimary } from "../../../libs/core/controller/plan.js";
import { cursorIn, isWithin, type Place } from "../../../libs/core/keys/backlog.js";
import { route, type RoutingHost } from "../../../libs/core/keys/routing.js";
import type { Request } from "../../../libs/core/keys/triggers.js";
import type { Cause } from "../../../libs/protocol/decision.js";
import { changeId, keyOf, partitionOf } from "../../../libs/protocol/key.js";
import type { KubeObject } from "../../../libs/sdk/object.js";
import { Dispatcher, type Change, type DispatcherOptions, type PartitionLookup } from "../dispatcher.js";
import type { Partition } from "./partition.js";

const causeOf = ({ type, source, seq, event }: Change): Cause => ({
  type,
  source,
  seq,
  change: changeId(event.object),
});

/**
 * A dispatcher that keeps the partitions' cursors true. A cursor names triggers and not keys, so a successor finds the
 * keys by asking the controller's triggers again.
 */
export class BacklogDispatcher extends Dispatcher {
  /** Of the change that is being dispatched, if a cursor can stand for it. */
  place: Place | undefined;
  /** By source. Rosters and families have none, since what they trigger depends on the keys' last runs. */
  readonly #traits = new Map<string, Pick<Place, "primary" | "sure"> & { readonly ownKeysOnly: boolean }>();
  readonly #host: RoutingHost;

  constructor(private readonly parts: DispatcherOptions) {
    super(parts);
    const { plan, view, partitions, log, platform } = parts;
    const chance = { nowMs: () => platform.clock.nowMs(), random: () => platform.random() };
    this.#host = { ...chance, view, log: log.child({ controller: plan.name }), partitions: () => partitions.values() };
    for (const { id, across } of plan.inputs.map(({ source }) => source)) {
      const primary = isPrimary(plan, id);
      const isMapped = plan.inputs.some(({ source, map, handler }) => source.id === id && (map ?? handler));
      // The objects of a cluster trigger nothing while it is not listed.
      this.#traits.set(id, { primary, sure: !isMapped && (primary || !across), ownKeysOnly: isOnlyPrimary(plan, id) });
    }
  }

  override dispatch(change: Change, partitionFor: PartitionLookup): void {
    if (change.event.type !== "create") this.#keepOwed(change, partitionFor);
    this.place = this.#placeOf(change);
    try {
      super.dispatch(change, partitionFor);
    } finally {
      this.place = undefined;
    }
  }

  /** Queues the keys of a change that an earlier holder has dispatched already. It notes and resets nothing. */
  redispatch(change: Change, partitionFor: PartitionLookup): void {
    const requests = this.#requests(change).filter(({ type }) => type !== "reset-backoff");
    this.place = this.#placeOf(change);
    for (const request of requests)
      partitionFor(partitionOf(request.key))?.keys.request(request, causeOf(change), this.#host.nowMs(), true);
    this.place = undefined;
  }

  /** The keys that a change would queue at once. */
  keysOf(change: Change): string[] {
    return this.#requests(change).flatMap(({ type, key }) => (type === "now" ? key : []));
  }

  #placeOf({ type, source, seq, event, backlog }: Change): Place | undefined {
    const traits = backlog ? this.#traits.get(source) : undefined;
    const mark = traits && type === "start" ? keyOf(event.object.metadata) : seq;
    return traits && { type, source, mark, primary: traits.primary, sure: traits.sure };
  }

  /**
   * A successor presents the objects behind a cursor in their latest states. So a key that only the state before this
   * change gave is named from now on.
   */
  #keepOwed(change: Change, partitionFor: PartitionLookup): void {
    const { source, event } = change;
    const traits = this.#traits.get(source);
    if (!traits) return;
    const mark = keyOf(event.object.metadata);
    const isAwaited = (partition: Partition): boolean => isWithin(cursorIn(partition.inherited, "start", source), mark);
    const isBehind = (partition: Partition | undefined): boolean =>
      partition !== undefined &&
      (isAwaited(partition) || isWithin(partition.keys.backlog.cursor("start", source), mark));
    const concerned = traits.ownKeysOnly ? [partitionFor(partitionOf(mark))] : [...this.parts.partitions.values()];
    if (!concerned.some(isBehind)) return;

    const keysAt = (object: KubeObject): string[] => this.keysOf({ ...change, event: { type: "create", object } });
    const kept = new Set(event.type === "update" ? keysAt(event.object) : []);
    for (const key of keysAt(event.type === "update" ? event.old : event.object)) {
      const partition = kept.has(key) ? undefined : partitionFor(partitionOf(key));
      if (partition?.keys.backlog.keysIn("start", source)?.has(key)) partition.keys.name(key);
      if (partition && isAwaited(partition)) partition.keys.enqueue(key, causeOf(change), this.#host.nowMs(), true);
    }
  }

  #requests({ source, seq, event }: Change): readonly Request[] {
    const { plan, blames, platform } = this.parts;
    if (blames.ofEvent(plan.name, seq) !== undefined)
      return isPrimary(plan, source) ? [{ type: "now", key: keyOf(event.object.metadata) }] : [];
    return platform.attribute({ controller: plan.name, seq }, () => route(plan, this.#host, source, event)).requests;
  }
}
