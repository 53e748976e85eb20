import { parseField, resolveField } from "../libs/inspect/history/field-path.js";
import type { KubeObject } from "../libs/sdk/object.js";
import type { KubeApi, LocalKube, StackObject } from "../libs/tooling/stack/index.js";
import * as the from "./objects.js";

export interface Step {
  readonly controller: string;
  /** What the controller is for. Only its first step has this. */
  readonly about?: string;
  /** What the tour does to the cluster. */
  readonly action: string;
  /** Gives the object as the API server stored it. */
  act(kube: LocalKube): Promise<KubeObject>;
  /** Part of the write that ends the step, as the log describes it. */
  readonly lastWrite: string;
  /** Asks the API server. Gives what it saw once the step has converged, and until then nothing. */
  seen(api: KubeApi): Promise<string | false>;
}

async function read(api: KubeApi, object: StackObject, field: string): Promise<unknown> {
  return resolveField(await api.get(object), parseField(field))?.value;
}

const VERDICT = "status.conditions[type=MachineValid]";

async function pageIsRight(api: KubeApi): Promise<string | false> {
  const html = await read(api, the.page, 'data["index.html"]');
  return html === "<h1>Hello</h1>" && `The ConfigMap holds ${html}`;
}

/** The controllers have judged the backdrop, so the steps show only their own changes. */
export async function backdropIsAtRest(api: KubeApi): Promise<boolean> {
  const listed = await read(api, the.registry, "status.managedResources");
  return (await read(api, the.cluster, `${VERDICT}.status`)) === "True" && Array.isArray(listed) && listed.length > 0;
}

export const STEPS: readonly Step[] = [
  {
    controller: "website",
    about: "publishes each Website as a ConfigMap (examples/website/website.ts)",
    action: "Create a Website.",
    act: ({ api }) => api.create(the.site),
    lastWrite: "patch website/hello status",
    seen: async (api) =>
      (await read(api, the.site, "status.conditions[type=Ready].status")) === "True" && pageIsRight(api),
  },
  {
    controller: "website",
    action: "Now break it: overwrite the ConfigMap by hand.",
    async act({ request }) {
      const path = "/api/v1/namespaces/default/configmaps/hello?fieldManager=the-tour";
      return (await request<KubeObject>("PATCH", path, { data: { "index.html": "oops" } })).body;
    },
    lastWrite: "apply configmap/hello",
    seen: pageIsRight,
  },
  {
    controller: "machine-validity",
    about: "judges a cluster's Machines",
    action: "Give a worker a VM size that is not allowed.",
    act: ({ api }) => api.patch(the.worker, { spec: { providerSpec: { value: { vmSize: "Standard_B1s" } } } }),
    lastWrite: "patch cluster/cluster status",
    async seen(api) {
      const message = String(await read(api, the.cluster, `${VERDICT}.message`)).trim();
      return message.includes("Standard_B1s") && `The Cluster reports: ${message}`;
    },
  },
  {
    controller: "node-resources",
    about: "inflates a development Node, through an admission webhook",
    action: "Register a Node with 4 CPUs. The controller's empty patch makes the API server call the webhook.",
    act: ({ api }) => api.create(the.laptop),
    lastWrite: "patch node/laptop status",
    async seen(api) {
      const { cpu, memory } = (await read(api, the.laptop, "status.capacity")) as Record<string, string>;
      return cpu === "100" && memory === "100Gi" && `The Node has ${cpu} CPUs and ${memory}`;
    },
  },
  {
    controller: "node-critical-components",
    about: "keeps a new Node tainted until its critical Pods are ready",
    action: "Register a tainted Node whose network Pod is not ready.",
    act: ({ api }) => api.create(the.newNode),
    lastWrite: "UnreadyNodeCriticalPods",
    async seen(api) {
      const warning = (await api.list("v1", "Event")).find(({ reason }) => reason === "UnreadyNodeCriticalPods");
      return warning !== undefined && `An Event says: ${String(warning.message)}`;
    },
  },
  {
    controller: "node-critical-components",
    action: "Make the Pod ready. The Node's timer, which is kept on the bus, does the rest.",
    act: ({ api }) =>
      api.patch(
        the.criticalPod,
        { status: { conditions: [{ type: "Ready", status: "True" }] } },
        { subresource: "status" },
      ),
    lastWrite: "patch node/node-1",
    async seen(api) {
      const spec = await read(api, the.newNode, "spec");
      return spec !== undefined && !JSON.stringify(spec).includes(the.TAINT.key) && "The taint is gone";
    },
  },
  {
    controller: "shoot-schedule",
    about: "runs your flow on each Gardener Shoot (examples/shoot-flow/flow.js)",
    action: "Create a Shoot.",
    act: ({ api }) => api.create(the.shoot),
    lastWrite: "shoot/checkout Reconciled",
    async seen(api) {
      const { type, state } = (await read(api, the.shoot, "status.lastOperation")) as Record<string, string>;
      return state === "Succeeded" && `The Shoot's last operation is ${type}, ${state}`;
    },
  },
  {
    controller: "registry-deployment",
    about: "keeps a Deployment in step with each ApicurioRegistry",
    action: "Add a toleration to its Deployment by hand.",
    act: ({ api }) =>
      api.patch(the.registryDeployment, {
        spec: { template: { spec: { tolerations: [{ key: "by-hand", operator: "Exists" }] } } },
      }),
    lastWrite: "patch deployment/schemas-deployment",
    async seen(api) {
      const pod = (await read(api, the.registryDeployment, "spec.template.spec")) as { tolerations?: unknown };
      return pod.tolerations === undefined && "The toleration is gone";
    },
  },
];
