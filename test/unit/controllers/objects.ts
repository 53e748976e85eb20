// Objects for the built-ins, complete enough for a real API server.
export const ROLE = "machine.openshift.io/cluster-api-machine-role";
export const TAINT = { key: "node.gardener.cloud/critical-components-not-ready", effect: "NoSchedule" };
export const CRITICAL = { "node.gardener.cloud/critical-component": "true" };
export const DEV_NODE = { "kubernetes.io/hostname": "gardener-local-control-plane" };
export const REGISTRY_SETTINGS = {
  registryVersion: "2.6.4",
  operatorName: "reckon",
  images: { mem: "registry-mem:2", sql: "registry-sql:2", kafkasql: "registry-kafkasql:2" },
};
export const PROVIDER_SPEC = {
  vmSize: "Standard_D8s_v3",
  osDisk: { diskSizeGB: 128 },
  image: { publisher: "azureopenshift", offer: "aro4" },
};

const object = (apiVersion, kind, metadata, spec, status) => ({
  apiVersion,
  kind,
  metadata,
  spec,
  ...(status && { status }),
});
const machineApi = (kind, metadata, spec) =>
  object("machine.openshift.io/v1beta1", kind, { namespace: "openshift-machine-api", ...metadata }, spec);

export const cluster = (flag = "true", status = undefined, name = "cluster") =>
  object("aro.openshift.io/v1alpha1", "Cluster", { name }, { operatorflags: { "aro.machine.enabled": flag } }, status);
export const machine = (name, role, value = PROVIDER_SPEC) =>
  machineApi("Machine", { name, labels: { [ROLE]: role } }, { providerSpec: { value } });
export const masters = [0, 1, 2].map((index) => machine(`master-${index}`, "master"));
export const machineSet = (name, replicas) => machineApi("MachineSet", { name }, { replicas });

export const node = (name, { labels = {}, taints = [], status } = {}) =>
  object("v1", "Node", { name, labels }, { taints }, status);

const containers = [{ name: "main", image: "main" }];
export const criticalPod = (name, nodeName, ready, metadata = {}) =>
  object(
    "v1",
    "Pod",
    { name, namespace: "kube-system", labels: CRITICAL, ...metadata },
    { nodeName, containers },
    {
      conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
    },
  );
export const criticalDaemonSet = (name, pod = {}) =>
  object(
    "apps/v1",
    "DaemonSet",
    { name, namespace: "kube-system", labels: CRITICAL },
    {
      selector: { matchLabels: CRITICAL },
      template: {
        metadata: { labels: CRITICAL },
        spec: { containers, tolerations: [{ key: TAINT.key, operator: "Exists" }], ...pod },
      },
    },
  );

export const registry = (name, deployment = {}, configuration = {}) =>
  object("registry.apicur.io/v1", "ApicurioRegistry", { name, namespace: "default" }, { deployment, configuration });
export const deployment = (name, app, container = "registry", metadata = {}) =>
  object(
    "apps/v1",
    "Deployment",
    { name, namespace: "default", labels: { app }, ...metadata },
    {
      selector: { matchLabels: { app } },
      template: { metadata: { labels: { app } }, spec: { containers: [{ name: container, image: "old" }] } },
    },
  );

export const shoot = (name, spec = {}, metadata = {}, status = undefined) =>
  object(
    "core.gardener.cloud/v1beta1",
    "Shoot",
    { name, namespace: "default", ...metadata },
    { seedName: "east", ...spec },
    status,
  );
