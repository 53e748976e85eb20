import { History } from "../../libs/inspect/history/history.js";
import { RUN_INDEX } from "../../libs/protocol/run-index.js";
import { STREAMS } from "../../libs/protocol/subjects.js";

/** A bus's history, and how many messages it has been given of each stream. Without `indexed` it finds no run index. */
export function countedHistory(bus, { indexed = true } = {}) {
  const { log } = History.ofBus(bus);
  const read = Object.fromEntries(STREAMS.map((name) => [name, 0]));
  const searches = [];
  const counted = (name) => ({
    follow: (options) => log[name].follow(options),
    async *scan(options) {
      if (name === "events" && options?.filter?.includes("*")) searches.push(options);
      for await (const batch of log[name].scan(options)) yield ((read[name] += batch.length), batch);
    },
    get: (seq) => (read[name]++, log[name].get(seq)),
    last: async (filter) => (read[name]++, indexed || filter !== RUN_INDEX ? log[name].last(filter) : undefined),
    frameOf: (message) => log[name].frameOf(message),
  });
  return {
    read,
    /** The scans of EVENTS with a wildcard. */
    searches,
    history: new History({ ...log, ...Object.fromEntries(STREAMS.map((name) => [name, counted(name)])) }),
  };
}
