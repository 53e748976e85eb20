import type { Stream } from "../../../libs/bus/stream.js";
import { partitionIn, subjects } from "../../../libs/protocol/subjects.js";
import type { TimerStore } from "./timer-store.js";

/** Loading more partitions than this is quicker as one pass over all timers of the controller. */
const LOADED_ONE_BY_ONE = 2;

/** Gives each store, by its partition, the timers that earlier owners have left. */
export async function loadTimers(
  timers: Stream,
  controller: string,
  stores: ReadonlyMap<number, TimerStore>,
): Promise<void> {
  const filters =
    stores.size > LOADED_ONE_BY_ONE
      ? [subjects.controller(controller)]
      : [...stores.keys()].map((partition) => subjects.partitionTimers(controller, partition));
  for (const filter of filters)
    for await (const batch of timers.scan({ filter }))
      for (const message of batch) await stores.get(partitionIn(message.subject) ?? -1)?.adopt(message);
  for (const store of stores.values()) store.loaded();
}
