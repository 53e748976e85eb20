// Changes whose answers show that a controller is at work.
import { randomUUID } from "node:crypto";
import { PARTITIONS, keyOf, partitionOf } from "../libs/protocol/key.js";
import { kinds } from "../libs/sdk/index.js";
import { waitFor } from "../libs/tooling/stack/index.js";
import type { Cluster } from "./cluster.js";
import { PATIENTLY } from "./installation.js";

export function oneNamePerPartition(namespace: string, nameOf: (index: number) => string): string[] {
  const names = new Map<number, string>();
  for (let index = 0; names.size < PARTITIONS; index++)
    names.set(partitionOf(keyOf({ namespace, name: nameOf(index) })), nameOf(index));
  return [...names.values()];
}

/** Edits a ConfigMap, and gives the time at which the `echo` controller's answer was seen. */
export type Edit = (name: string) => Promise<number>;

export async function withEdits<T>(cluster: Cluster, namespace: string, use: (edit: Edit) => Promise<T>): Promise<T> {
  const echoedAtMs = new Map<string | undefined, number>();
  const unfollow = await cluster.follow(
    kinds.ConfigMap,
    ({ object }, atMs) => {
      const echo = object.metadata.annotations?.echo;
      if (!echoedAtMs.has(echo)) echoedAtMs.set(echo, atMs);
    },
    namespace,
  );
  return use(async (name) => {
    const value = randomUUID();
    await cluster.patch(kinds.ConfigMap, name, { data: { value } }, namespace);
    return waitFor(`the answer to an edit of ${name}`, () => echoedAtMs.get(value), PATIENTLY);
  }).finally(unfollow);
}
