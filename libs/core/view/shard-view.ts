import { keyOf, parseKey } from "../../protocol/key.js";
import { parseShard, remoteOf, shardOf } from "../../protocol/shard.js";
import type { Source } from "../../protocol/source.js";
import type { SourceView } from "./store.js";

/** One shard of a source, under the keys that a run knows its objects by. */
export function shardView(view: SourceView, source: Source, shard: string): SourceView {
  const cluster = remoteOf(source) === undefined ? undefined : parseShard(shard).cluster;
  const within = (key: string, place: string | undefined): string =>
    source.groups ? keyOf({ ...parseKey(key), cluster: place }) : key;
  function* renamed(keys: Iterable<string>): Iterable<string> {
    for (const key of keys) yield within(key, cluster);
  }
  const known = (keys: Iterable<string>): Iterable<string> => (source.groups ? renamed(keys) : keys);
  return {
    position: view.position,
    get: (key) => view.get(within(key, shard)),
    keys: () => known(view.lookup("shard", (object) => [shardOf(source, object)], shard)),
    lookup: (name, valuesOf, value) =>
      known(
        view.lookup(
          `${name} by shard`,
          (object) => valuesOf(object).map((one) => `${shardOf(source, object)}/${one}`),
          `${shard}/${value}`,
        ),
      ),
  };
}
