import { expect } from "vitest";
import type { KubeApi } from "../../libs/tooling/stack/index.js";
import * as make from "../unit/controllers/objects.js";

/** Gives each controller of deploy/built-ins/reckon.yaml work that needs every kind of write it has. */
export async function expectBuiltInsToConverge(api: KubeApi) {
  const sees = (object, wanted) => expect.poll(() => api.get(object)).toMatchObject(wanted);
  const loses = (object) => expect.poll(() => api.get(object)).toBeUndefined();
  const events = async () => (await api.list("v1", "Event")).map(({ reason }) => reason);

  const tainted = make.node("tainted", { taints: [make.TAINT] });
  const [registry, deployment] = [make.registry("store"), make.deployment("store-deployment", "store")];
  const [shoot, info] = [make.shoot("shop"), { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "shop.info" } }];
  await api.apply([...make.masters, make.cluster(), tainted, registry, shoot]);

  await sees(make.cluster(), { status: { conditions: [{ type: "MachineValid", status: "True" }] } });
  await expect.poll(events).toContain("NodeCriticalComponentsReady");
  await expect.poll(async () => JSON.stringify((await api.get(tainted)).spec)).not.toContain(make.TAINT.key);
  await sees(deployment, { metadata: { ownerReferences: [{ name: "store" }] } });
  await api.patch(registry, { spec: { deployment: { tolerations: [{ key: "spot", operator: "Exists" }] } } });
  await sees(deployment, { spec: { template: { spec: { tolerations: [{ key: "spot" }] } } } });
  await sees(shoot, { status: { lastOperation: { state: "Succeeded" } } });
  await sees(info, { data: { technicalID: "shoot--default--shop" } });

  await Promise.all([api.delete(registry), api.delete(shoot)]);
  await Promise.all([loses(deployment), loses(shoot), loses(info)]);

  // Last, when the API server has long seen the registration: only the controller's patch makes it call the webhook.
  const dev = make.node("dev", { labels: make.DEV_NODE, status: { capacity: { cpu: "4", memory: "8Gi" } } });
  await api.apply(dev);
  await sees(dev, { status: { capacity: { cpu: "100", memory: "100Gi" } } });
}
