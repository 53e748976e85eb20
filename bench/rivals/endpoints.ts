import type { V1Endpoints, V1Service } from "@kubernetes/client-node";

export const CONCURRENCY = 32;

/** What a Service should get, if anything. It is the object that Reckon's controller writes. */
export function endpointsFor({ metadata = {}, spec }: V1Service): V1Endpoints | undefined {
  if (spec?.clusterIP !== "None" || !spec.selector) return undefined;
  const { name = "", namespace, uid = "" } = metadata;
  const owner = { apiVersion: "v1", kind: "Service", name, uid, controller: true, blockOwnerDeletion: true };
  return { metadata: { name, namespace, labels: { "service.kubernetes.io/headless": "" }, ownerReferences: [owner] } };
}

/** Returns a function that queues an item. A failure ends the process. */
export function workQueue<T>(work: (item: T) => Promise<unknown>): (item: T) => void {
  const waiting: T[] = [];
  let [next, running] = [0, 0];
  const lane = async (): Promise<void> => {
    running++;
    while (next < waiting.length) await work(waiting[next++]!);
    running--;
  };
  return (item) => {
    waiting.push(item);
    if (running < CONCURRENCY) void lane();
  };
}
