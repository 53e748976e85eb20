import type { StackObject } from "../libs/tooling/stack/index.js";

const object = (
  apiVersion: string,
  kind: string,
  metadata: StackObject["metadata"],
  rest: object = {},
): StackObject => ({
  apiVersion,
  kind,
  metadata,
  ...rest,
});

export const site = object("example.com/v1", "Website", { name: "hello" }, { spec: { html: "<h1>Hello</h1>" } });
export const page = object("v1", "ConfigMap", { name: "hello" });

const MACHINE_API = "openshift-machine-api";
const providerSpec = {
  value: {
    vmSize: "Standard_D8s_v3",
    osDisk: { diskSizeGB: 128 },
    image: { publisher: "azureopenshift", offer: "aro4" },
  },
};
const machine = (name: string, role: string): StackObject =>
  object(
    "machine.openshift.io/v1beta1",
    "Machine",
    { name, namespace: MACHINE_API, labels: { "machine.openshift.io/cluster-api-machine-role": role } },
    { spec: { providerSpec } },
  );
export const worker = machine("worker-0", "worker");
export const cluster = object(
  "aro.openshift.io/v1alpha1",
  "Cluster",
  { name: "cluster" },
  { spec: { operatorflags: { "aro.machine.enabled": "true" } } },
);

const resources = { cpu: "4", memory: "8Gi" };
export const laptop = object(
  "v1",
  "Node",
  { name: "laptop", labels: { "example.com/development": "true" } },
  { status: { capacity: resources, allocatable: resources } },
);

export const TAINT = { key: "node.gardener.cloud/critical-components-not-ready", effect: "NoSchedule" };
export const newNode = object("v1", "Node", { name: "node-1" }, { spec: { taints: [TAINT] } });
export const criticalPod = object(
  "v1",
  "Pod",
  { name: "network", namespace: "kube-system", labels: { "node.gardener.cloud/critical-component": "true" } },
  { spec: { nodeName: "node-1", containers: [{ name: "main", image: "images.example/network" }] } },
);

export const shoot = object(
  "core.gardener.cloud/v1beta1",
  "Shoot",
  { name: "checkout" },
  { spec: { seedName: "east", kubernetes: { version: "1.34.1" } } },
);

export const registry = object(
  "registry.apicur.io/v1",
  "ApicurioRegistry",
  { name: "schemas" },
  { spec: { configuration: { persistence: "mem" } } },
);
export const registryDeployment = object("apps/v1", "Deployment", { name: "schemas-deployment" });

/** What the cluster holds before the first step. */
export const backdrop: readonly StackObject[] = [
  object("v1", "Namespace", { name: MACHINE_API }),
  ...[0, 1, 2].map((index) => machine(`master-${index}`, "master")),
  worker,
  object(
    "machine.openshift.io/v1beta1",
    "MachineSet",
    { name: "workers", namespace: MACHINE_API },
    { spec: { replicas: 1 } },
  ),
  cluster,
  criticalPod,
  registry,
];
