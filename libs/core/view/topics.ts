// What a run can depend on besides its controller's triggers. A key runs again when one of its topics changes.
import { parseStateName, stateName } from "../../protocol/roster.js";
import type { Source } from "../../protocol/source.js";

const SHARD = "shard ";

export const topics = {
  fleet: ({ id }: Source): string => `fleet ${id}`,
  cluster: (name: string): string => `cluster ${name}`,
  /** Whether a family's shard is whole. It is watched for as long as some key has this topic. */
  shard: (family: Pick<Source, "id">, shard: string): string => SHARD + stateName(family, shard),
  list: ({ id }: Source, shard: string, namespace = ""): string => `list ${id} ${shard} ${namespace}`,
  object: ({ id }: Source, key: string): string => `get ${id} ${key}`,
  children: (uid: string): string => `owned ${uid}`,
} as const;

/** The family's ID and the shard, if the topic is a shard's. */
export function shardIn(topic: string): readonly [family: string, shard: string] | undefined {
  return topic.startsWith(SHARD) ? parseStateName(topic.slice(SHARD.length)) : undefined;
}
