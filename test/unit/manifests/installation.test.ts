import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { defineController, defineKind, kinds } from "kube-reckon";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { planController } from "../../../libs/core/controller/plan.js";
import { loadConfig } from "../../../libs/runtime/config/config.js";
import { configSchema } from "../../../libs/runtime/config/schema.js";
import { unusedSettings } from "../../../libs/tooling/manifests/choices.js";
import { crdsFor } from "../../../libs/tooling/manifests/crds.js";
import {
  crdManifests,
  installationManifests,
  remoteClusterManifests,
} from "../../../libs/tooling/manifests/installation.js";
import { formatYaml } from "../../../libs/tooling/manifests/manifest.js";
import { secretCommands } from "../../../libs/tooling/manifests/prerequisites.js";
import { watcherPermissions, writerPermissions } from "../../../libs/tooling/manifests/rbac.js";
import database from "../../fixtures/database.js";

const OPTIONS = { image: "shop:1", namespace: "shop", appDir: "/app", natsImage: "nats" };
const MACHINES = { use: "machine-validity", settings: { operatorVersion: "1" } };
const Site = defineKind({ apiVersion: "example.com/v1", kind: "Site", plural: "sites", namespaced: true });
const planOf = (definition) => planController(defineController({ name: "site", reconcile() {}, ...definition }), {});

/** The configuration is in `project/config`, and a controller that reads Secrets is in `project` and above it. */
function configOf(values) {
  const dir = mkdtempSync(join(tmpdir(), "reckon-manifests-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  mkdirSync(join(dir, "project/config"), { recursive: true });
  const module = `export default { name: "secrets", reconcile() {}, for: { kind: ${JSON.stringify(kinds.Secret)} } };`;
  for (const path of ["secrets.mjs", "project/secrets.mjs"]) writeFileSync(join(dir, path), module);
  writeFileSync(join(dir, "project/package.json"), "{}");
  const path = join(dir, "project/config/reckon.yaml");
  writeFileSync(path, `\uFEFF# Saved on Windows\r\n${JSON.stringify({ name: "demo", ...values })}\r\n`);
  return loadConfig(path);
}
const print = async (values, options = {}) => installationManifests(await configOf(values), { ...OPTIONS, ...options });
const ofKind = (manifests, pattern) => manifests.filter(({ kind }) => new RegExp(`^(${pattern})$`).test(kind));
const names = (manifests) => manifests.map(({ metadata }) => metadata.name);
const podOf = (manifests, service) =>
  ofKind(manifests, "Deployment").find(({ metadata }) => metadata.name === `demo-${service}`).spec.template.spec;
const deployedConfig = (manifests) => parse(ofKind(manifests, "ConfigMap")[0].data["reckon.yaml"]);
const secretsOf = (pod) => pod.volumes.flatMap(({ secret }) => secret ?? []);

test("each service has its replicas and a budget, and the webhook comes only where one is declared", async () => {
  const replicas = (manifests) =>
    ofKind(manifests, "Deployment").map(({ metadata, spec }) => `${metadata.name} ${spec.replicas}`);
  const pipeline = ["demo-watcher 2", "demo-reconciler 3", "demo-writer 2"];
  expect(replicas(await print({ controllers: [MACHINES] }))).toEqual(pipeline);
  const manifests = await print({ controllers: [{ use: "node-resources" }] });
  expect(replicas(manifests)).toEqual([...pipeline, "demo-webhook 2"]);
  const workloads = ofKind(manifests, "Deployment|StatefulSet");
  const selectors = (objects) => objects.map(({ spec }) => spec.selector);
  expect(selectors(ofKind(manifests, "PodDisruptionBudget"))).toEqual(selectors(workloads));
  const service = ofKind(manifests, "Service").find(({ metadata }) => metadata.name === "demo-webhook");
  expect(workloads.at(-1).spec.template.metadata.labels).toEqual(service.spec.selector);
  expect(ofKind(manifests, "MutatingWebhookConfiguration")[0].webhooks[0].clientConfig).toEqual({
    service: { namespace: "shop", name: "demo-webhook", port: service.spec.ports[0].port, path: "/node" },
  });
});

test("the reconciler has no role and no token", async () => {
  const manifests = await print({ controllers: [MACHINES] });
  const bound = ofKind(manifests, ".*Binding").flatMap(({ subjects }) => subjects.map(({ name }) => name));
  expect(new Set(bound)).toEqual(new Set(["demo-watcher", "demo-writer"]));
  expect(podOf(manifests, "reconciler").automountServiceAccountToken).toBe(false);
});

test("installations of one name in two namespaces share no role", async () => {
  const roles = async (namespace) => names(ofKind(await print({ controllers: [MACHINES] }, { namespace }), ".*Role.*"));
  const [first, second] = [await roles("a"), await roles("b")];
  expect(first).toContain("demo-watcher.a");
  expect(first.filter((name) => second.includes(name))).toEqual([]);
});

test("permissions are those declared, in the namespaces declared", () => {
  const plan = planOf({
    for: { kind: Site, namespace: "web" },
    reads: [kinds.Node],
    writes: [{ kind: kinds.Pod, namespace: "jobs", verbs: ["create"], subresources: [] }],
  });
  const said = (permissions) =>
    new Set(permissions.map(({ verb, resource, namespace = "*" }) => `${namespace} ${verb} ${resource}`));
  expect(said(watcherPermissions(plan))).toEqual(
    new Set(["web list sites", "web watch sites", "* list nodes", "* watch nodes"]),
  );
  expect(said(writerPermissions(plan))).toEqual(
    new Set([
      ...[
        "get sites",
        "create sites",
        "delete sites",
        "patch sites",
        "patch sites/status",
        "update sites/finalizers",
      ].map((one) => `web ${one}`),
      ...["jobs get pods", "jobs create pods"],
      ...["web create events", "web patch events", "jobs create events", "jobs patch events"],
    ]),
  );
  const quiet = planOf({ for: { kind: Site }, events: false });
  expect(writerPermissions(quiet).filter(({ resource }) => /events|finalizers/.test(resource))).toEqual([]);
});

test("CRDs are printed for the author's kinds, and for upstream ones only when asked", async () => {
  const Theirs = defineKind({ ...Site, kind: "Theirs", plural: "theirs", external: true });
  const own = planOf({ for: { kind: Site }, reads: [Theirs, kinds.Deployment, kinds.CSINode] });
  const plans = [own, ...(await configOf({ controllers: [MACHINES] })).plans];
  expect(names(crdsFor({ plans }))).toEqual(["sites.example.com"]);
  expect(crdsFor({ plans }, { upstream: true }).map(({ spec }) => spec.names.kind)).toEqual([
    "Cluster",
    "Machine",
    "MachineSet",
    "Site",
  ]);
});

test("the Pods' configuration names modules where the image has them, and a change rolls the Pods", async () => {
  const values = { controllers: [{ use: "../secrets.mjs" }], historyWindow: "2h" };
  const manifests = await print(values, { appDir: "/srv" });
  expect(deployedConfig(manifests)).toEqual({
    ...values,
    name: "demo",
    controllers: [{ use: "/srv/secrets.mjs" }],
    bus: { replicas: 3 },
  });
  expect(await print(values, { appDir: "/srv" })).toEqual(manifests);
  const changed = await print({ ...values, historyWindow: "3h" }, { appDir: "/srv" });
  expect(podOf(changed, "writer")).not.toEqual(podOf(manifests, "writer"));
  await expect(print({ controllers: [{ use: "../../secrets.mjs" }] })).rejects.toThrow("outside the project");
});

test("a controller that touches Secrets gets the key, and the command that makes it", async () => {
  const config = await configOf({ controllers: [{ use: "../secrets.mjs" }] });
  const manifests = installationManifests(config, OPTIONS);
  for (const service of ["watcher", "reconciler", "writer"]) {
    expect(secretsOf(podOf(manifests, service))).toEqual([{ secretName: "demo-key" }]);
  }
  expect(secretCommands(config, OPTIONS).at(-1)).toContain("demo-key --from-literal=key=");
  expect(ofKind(manifests, "Secret")).toEqual([]);
});

test("the volumes of NATS follow bus.maxBytes, and an existing NATS keeps the configured replicas", async () => {
  const values = { controllers: [MACHINES], bus: { maxBytes: "10Gi", replicas: 5 } };
  const [set] = ofKind(await print(values), "StatefulSet");
  expect(set.spec.volumeClaimTemplates[0].spec.resources.requests.storage).toBe("51Gi");
  const manifests = await print(values, { nats: "tls://bus:4222" });
  expect(ofKind(manifests, "StatefulSet|NetworkPolicy|Service")).toEqual([]);
  expect(deployedConfig(manifests).bus).toEqual(values.bus);
  expect(podOf(manifests, "writer").containers[0].env[0]).toEqual({ name: "NATS_URL", value: "tls://bus:4222" });
});

test("another cluster gets its own accounts, and each service only its own kubeconfig", async () => {
  const controllers = [{ use: "node-resources", cluster: "target" }];
  const config = await configOf({ controllers, clusters: { target: { kubeconfig: "./target.yaml" } } });
  expect(() => installationManifests(config, OPTIONS)).toThrow("--webhook-url");
  const options = { ...OPTIONS, webhookUrl: "https://hooks.example.com" };

  const home = installationManifests(config, options);
  expect(ofKind(home, "ClusterRole|MutatingWebhookConfiguration")).toEqual([]);
  expect(configSchema.parse(deployedConfig(home)).clusters.target.kubeconfig).toBe(
    "/etc/reckon/clusters/target/kubeconfig",
  );
  const keys = (service) => secretsOf(podOf(home, service)).flatMap(({ items }) => items.map(({ key }) => key));
  expect(["watcher", "reconciler", "writer", "webhook"].map(keys)).toEqual([["watcher"], [], ["writer"], ["webhook"]]);

  const target = remoteClusterManifests(config, "target", options);
  expect(names(ofKind(target, "ServiceAccount|Deployment"))).toEqual(["demo-watcher", "demo-writer", "demo-webhook"]);
  expect(target.at(-1).webhooks[0].clientConfig).toEqual({ url: "https://hooks.example.com/node" });
});

test("a kind with versions gets the webhook service, which may patch that CRD alone", async () => {
  const withDatabase = async (cluster, clusters = {}) => {
    const config = await configOf({ controllers: [{ ...MACHINES, cluster }], clusters });
    return { ...config, plans: [planController(database, { cluster })] };
  };
  const addressIn = (manifests) =>
    ofKind(manifests, "CustomResourceDefinition")[0].spec.conversion.webhook.clientConfig;
  const crdRules = (manifests) =>
    ofKind(manifests, "ClusterRole").flatMap(({ rules }) => rules.filter(({ resources }) => /^custom/.test(resources)));
  const [path, rule] = [
    "/convert/databases.example.com",
    { resourceNames: ["databases.example.com"], verbs: ["get", "patch"] },
  ];

  const config = await withDatabase("default");
  const manifests = installationManifests(config, OPTIONS);
  expect(names(ofKind(manifests, "Service|.*WebhookConfiguration")).at(-1)).toBe("demo-webhook");
  expect(podOf(manifests, "webhook").automountServiceAccountToken).toBe(true);
  expect(addressIn(manifests)).toEqual({ service: { namespace: "shop", name: "demo-webhook", port: 443, path } });
  expect(crdRules(manifests)).toMatchObject([rule]);
  expect(addressIn(crdManifests(config, undefined, OPTIONS))).toEqual(addressIn(manifests));
  expect(new URL(addressIn(crdManifests(config, undefined, {})).url).hostname).toMatch(/\.invalid$/);

  const remote = await withDatabase("target", { target: { kubeconfig: "./target.yaml" } });
  expect(() => remoteClusterManifests(remote, "target", OPTIONS)).toThrow("--webhook-url");
  const target = remoteClusterManifests(remote, "target", { ...OPTIONS, webhookUrl: "https://hooks.example.com" });
  expect([addressIn(target), crdRules(target)]).toMatchObject([{ url: `https://hooks.example.com${path}` }, [rule]]);
});

test("with a certificate from a Secret, the webhook has no right to Secrets", async () => {
  const manifests = await print({ controllers: [{ use: "node-resources" }] }, { webhookTlsSecret: "issued" });
  expect(secretsOf(podOf(manifests, "webhook"))).toEqual([{ secretName: "issued" }]);
  expect(podOf(manifests, "webhook").containers[0].args).toContain("/etc/reckon/tls/tls.crt");
  expect(JSON.stringify(ofKind(manifests, ".*Role"))).not.toContain("secrets");
});

test("a name that YAML 1.1 reads as something else stays text", async () => {
  const manifests = await print({ controllers: [MACHINES] }, { namespace: "no", image: "1_000" });
  expect(formatYaml(manifests)).toMatch(/namespace: "no"[^]*image: "1_000"/);
});

test("Pod settings: lists are joined, maps are merged, NATS takes only placement, and the Pods' file has none", async () => {
  const deploy = {
    all: {
      nodeSelector: { pool: "a", zone: "1" },
      tolerations: [{ key: "a" }],
      env: [{ name: "PROXY", value: "p" }],
      resources: { limits: { cpu: 1 } },
    },
    reconciler: {
      replicas: null,
      nodeSelector: { pool: "b" },
      tolerations: [{ key: "b" }],
      env: [{ name: "REGION", value: "eu" }],
      resources: { limits: { memory: "2Gi" } },
      serviceAccountAnnotations: { role: "shop" },
    },
    writer: { replicas: 5 },
    webhook: null,
  };
  const manifests = await print({ controllers: [MACHINES], deploy });
  const worker = podOf(manifests, "reconciler");
  expect(worker).toMatchObject({ nodeSelector: { pool: "b", zone: "1" }, tolerations: [{ key: "a" }, { key: "b" }] });
  expect(worker.containers[0].env.slice(-2)).toEqual([...deploy.all.env, ...deploy.reconciler.env]);
  expect(worker.containers[0].resources).toEqual({
    requests: { cpu: "100m", memory: "192Mi" },
    limits: { cpu: 1, memory: "2Gi" },
  });
  expect(ofKind(manifests, "Deployment").map(({ spec }) => spec.replicas)).toEqual([2, undefined, 5]);
  const annotated = ofKind(manifests, "ServiceAccount").filter(({ metadata }) => metadata.annotations);
  expect(annotated).toMatchObject([{ metadata: { name: "demo-reconciler", annotations: { role: "shop" } } }]);
  const nats = ofKind(manifests, "StatefulSet")[0].spec.template.spec;
  expect([nats.nodeSelector, nats.containers[0].resources.limits]).toEqual([
    deploy.all.nodeSelector,
    { memory: "1Gi" },
  ]);
  expect(JSON.stringify(nats)).not.toContain("PROXY");
  expect(ofKind(manifests, "ConfigMap")).toEqual(ofKind(await print({ controllers: [MACHINES] }), "ConfigMap"));
  expect(unusedSettings(configSchema.parse({ controllers: [MACHINES], deploy }).deploy, "small")).toEqual([
    expect.stringContaining("not deploy.writer.replicas, deploy.reconciler.replicas."),
  ]);
});

test.each([
  [{ all: { env: [{ name: "NATS_URL", value: "x" }] } }, 'demo-watcher would have the variable "NATS_URL" twice'],
  [{ writer: { volumes: [{ name: "tmp", emptyDir: {} }] } }, 'demo-writer would have the volume "tmp" twice'],
  [{ writer: { volumeMounts: [{ name: "ca", mountPath: "/ca" }] } }, 'a mount of "ca" and no such volume'],
  [{ webhookPort: 8084 }, "Choose another `webhookPort`"],
  [{ all: { env: [{ name: "PORT", value: 80 }] } }, "deploy.all.env[0].value: must be text. Put it in quotes"],
  [{ all: { podLabels: { "app.kubernetes.io/name": "x" } } }, "is set by Reckon"],
  [{ all: { imagePullSecrets: ["pull"] } }, '"- name: SECRET"'],
  [{ nats: { replicas: 5 } }, "deploy.nats.replicas: unknown key. Remove it, or use one of: imagePullSecrets"],
])("the settings %j are refused", async (deploy, message) => {
  await expect(print({ controllers: [{ use: "node-resources" }], deploy })).rejects.toThrow(message);
});

test("for OpenShift no Pod of any size names a user or a group", async () => {
  for (const size of ["full", "small", "growing"]) {
    const ids = async (openshift) =>
      JSON.stringify(await print({ controllers: [{ use: "node-resources" }] }, { size, openshift })).match(
        /"(runAsUser|runAsGroup|fsGroup)"/,
      );
    expect([Boolean(await ids(false)), await ids(true)]).toEqual([true, null]);
  }
});

test("a small install is one Pod with every right of the full one, and growing keeps its volume", async () => {
  const config = await configOf({ controllers: [{ use: "node-resources" }, MACHINES], bus: { replicas: 3 } });
  const [full, small, growing] = ["full", "small", "growing"].map((size) =>
    installationManifests(config, { ...OPTIONS, size }),
  );
  const rights = (manifests) =>
    new Set(
      ofKind(manifests, ".*Role").flatMap(({ rules }) =>
        rules.flatMap(({ resources, verbs }) => verbs.map((verb) => `${verb} ${resources}`)),
      ),
    );
  expect(rights(small)).toEqual(rights(full));
  expect(names(ofKind(small, "Deployment|StatefulSet|ServiceAccount"))).toEqual(["demo-small", "demo-small"]);
  expect([deployedConfig(small).bus, secretCommands(config, { ...OPTIONS, size: "small" })]).toEqual([
    { replicas: 1 },
    [],
  ]);

  const unchangeable = (manifests) => ({ ...ofKind(manifests, "StatefulSet").at(-1).spec, template: undefined });
  expect(unchangeable(growing)).toEqual(unchangeable(small));
  expect(growing.filter(({ metadata }) => !metadata.name.startsWith("demo-small"))).toEqual(full);
});
