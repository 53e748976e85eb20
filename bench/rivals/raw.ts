// The limit: one write for each Service over kept-alive connections, with no cache and no look at what exists.
import { KubeClient } from "../../libs/cluster/client.js";
import { listPages, watch } from "../../libs/cluster/list-watch.js";
import type { KubeObject } from "../../libs/sdk/index.js";
import { endpointsFor, workQueue } from "./endpoints.js";

const WATCH_MS = 600_000;
const client = new KubeClient("default", {});
const source = {
  id: "services",
  cluster: "default",
  apiVersion: "v1",
  kind: "Service",
  plural: "services",
  namespaced: true,
};
const { signal } = new AbortController();

const enqueue = workQueue(async (service: KubeObject) => {
  const body = endpointsFor(service as object);
  const resource = { apiVersion: "v1", plural: "endpoints", namespace: service.metadata.namespace };
  if (body) await client.text({ verb: "create", resource, body });
});

const listed: KubeObject[] = [];
let version = "";
for await (const { objects, resourceVersion } of listPages(client, source, WATCH_MS, signal)) {
  listed.push(...objects);
  version = resourceVersion;
}
listed.forEach(enqueue);
for await (const notices of watch(client, source, version, WATCH_MS, signal)) {
  for (const { type, object } of notices) if (type === "ADDED") enqueue(object);
}
