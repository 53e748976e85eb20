// The job as it is written with @kubernetes/client-node alone: two informers, a queue and the generated API.
import { CoreV1Api, KubeConfig, makeInformer, type V1Service } from "@kubernetes/client-node";
import { endpointsFor, workQueue } from "./endpoints.js";

const config = new KubeConfig();
config.loadFromDefault();
const api = config.makeApiClient(CoreV1Api);
const endpoints = makeInformer(config, "/api/v1/endpoints", () => api.listEndpointsForAllNamespaces());
const services = makeInformer(config, "/api/v1/services", () => api.listServiceForAllNamespaces());

const enqueue = workQueue(async (service: V1Service) => {
  const body = endpointsFor(service);
  const { name = "", namespace = "" } = service.metadata ?? {};
  if (body && !endpoints.get(name, namespace)) await api.createNamespacedEndpoints({ namespace, body });
});
services.on("add", enqueue);
services.on("update", enqueue);
for (const informer of [endpoints, services]) {
  informer.on("error", () => void informer.start());
  await informer.start();
}
