import { withDigest } from "../../../libs/core/writes/applied.js";
import { completeDraft } from "../../../libs/core/writes/draft.js";
import { defineKind, generationChanged, kinds } from "../../../libs/sdk/index.js";
import { applyMergePatch } from "../../../libs/sdk/merge-patch.js";
import { clusterWith } from "../../support/planned.js";

export const App = defineKind({ apiVersion: "example.com/v1", kind: "App", plural: "apps", namespaced: true });

export const app = (name, spec = {}, metadata = {}) => ({
  apiVersion: "example.com/v1",
  kind: "App",
  metadata: { name, namespace: "shop", ...metadata },
  spec,
});

export const ref = ({ apiVersion, kind }, name) => ({ apiVersion, kind, metadata: { name, namespace: "shop" } });

export const deploymentFor = ({ metadata: { name } }, container = {}, spec = {}) => ({
  metadata: { name },
  spec: {
    selector: { matchLabels: { app: name } },
    template: {
      metadata: { labels: { app: name }, annotations: { team: "web" } },
      spec: {
        containers: [
          {
            name: "main",
            image: "web:1",
            resources: { limits: { cpu: "1000m" } },
            livenessProbe: { httpGet: { port: 80 } },
            ...container,
          },
        ],
      },
    },
    ...spec,
  },
});

export const withReconcile = (reconcile, rest = {}) => ({
  for: { kind: App, when: generationChanged },
  owns: [kinds.Deployment, kinds.ConfigMap],
  reconcile,
  ...rest,
});

export const deploying = (container?, spec?) =>
  withReconcile((one, ctx) => ctx.apply(kinds.Deployment, deploymentFor(one, container, spec), { owner: one }));

export const idle = withReconcile(() => undefined);

/** Apps at rest, each with its Deployment as a real server stores it. */
export function shop(names = ["a", "b", "c"], deployed = deploying()) {
  const cluster = clusterWith(
    names.map((name) => app(name)),
    deployed,
  );
  const { store } = cluster;
  for (const owner of store.all()) {
    const { body } = completeDraft(kinds.Deployment, deploymentFor(owner), owner.metadata, owner);
    const applied = store.apply(withDigest(kinds.Deployment, body, { controller: "test" }), "reckon/test");
    const [container] = applied.spec.template.spec.containers;
    const stored = applyMergePatch(container, {
      imagePullPolicy: "IfNotPresent",
      resources: { limits: { cpu: "1" } },
      livenessProbe: { timeoutSeconds: 1, httpGet: { scheme: "HTTP" } },
    });
    const template = { metadata: { annotations: { restartedAt: "noon" } }, spec: { containers: [stored] } };
    store.reset(applied, applyMergePatch(applied, { spec: { replicas: 1, template } }), applied);
  }
  return cluster;
}
