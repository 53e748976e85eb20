import type { Cause } from "../../../libs/protocol/decision.js";
import { partitionOf } from "../../../libs/protocol/key.js";
import type { ControllerScope } from "../controller-scope.js";
import type { ControllerView } from "../feeds/controller-view.js";
import type { Partition } from "./partition.js";

interface Parts {
  readonly scope: ControllerScope;
  readonly view: ControllerView;
}

/** Runs every object of the partitions that have not yet heard of an optional kind's coming or going. */
export function runAfterTurns({ scope, view }: Parts, partitions: readonly Partition[]): void {
  for (const [source, turns] of Object.entries(view.turns())) {
    const behind = partitions.filter((partition) => (partition.turns[source] ?? 0) !== turns);
    const cache = view.caches.get(source);
    if (behind.length === 0 || !cache) continue;
    const cause: Cause = { type: "start", source, seq: cache.store.position, change: "", served: !cache.absent };
    const machines = new Map(behind.map(({ number, keys }) => [number, keys]));
    for (const key of view.keys()) machines.get(partitionOf(key))?.enqueue(key, cause, scope.clock.nowMs(), true);
    for (const partition of behind) partition.turns = { ...partition.turns, [source]: turns };
  }
}
