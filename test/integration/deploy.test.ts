// deploy/base on a real API server, with its Pods run as processes.
import { join, resolve } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, onTestFailed, test } from "vitest";
import { Connection } from "../../libs/bus/connection.js";
import { natsEndpoint } from "../../libs/bus/nats.js";
import { systemPlatform } from "../../libs/platform/platform.js";
import { loadConfig } from "../../libs/runtime/config/config.js";
import { parseQuantity } from "../../libs/sdk/quantity.js";
import { installationManifests, remoteClusterManifests } from "../../libs/tooling/manifests/installation.js";
import {
  findPrograms,
  readManifests,
  scratchFolder,
  startKube,
  startProcess,
  startReckon,
} from "../../libs/tooling/stack/index.js";
import { expectBuiltInsToConverge } from "../support/built-ins.js";
import { preparePod } from "../support/pods.js";
import { freePortsFor } from "../support/relocation.js";

const deploy = resolve(import.meta.dirname, "../../deploy");
const NAMESPACE = "reckon";
// NATS would read these as broken numbers if they reached it without quotes.
const PASSWORDS = { password: "4e2f00ab", "route-password": "12kb99" };
const ref = (apiVersion, kind, name) => ({ apiVersion, kind, metadata: { name, namespace: NAMESPACE } });

let kube, folder, manifests, natsPorts;
const [nats, services] = [[], {}];

async function applyStrictly(object, query = "") {
  const { apiVersion, kind, metadata } = object;
  const group = `${apiVersion === "v1" ? "/api" : "/apis"}/${apiVersion}`;
  const { name } = (await kube.request("GET", group)).body.resources.find((resource) => resource.kind === kind);
  const path = `${group}${metadata.namespace ? `/namespaces/${metadata.namespace}` : ""}/${name}`;
  const { status, body } = await kube.request("POST", `${path}?fieldValidation=Strict${query}`, object);
  if (status !== 201) throw new Error(`${kind} ${metadata.name}: ${body.message}`);
}

async function startNatsPods() {
  const set = await kube.api.get(ref("apps/v1", "StatefulSet", "reckon-nats"));
  const program = (await findPrograms(["nats-server"]))["nats-server"];
  natsPorts = await Promise.all(Array.from({ length: set.spec.replicas }, () => freePortsFor([4222, 6222, 8222])));
  const peer = new RegExp(`${set.metadata.name}-(\\d)\\.${set.spec.serviceName}.reckon.svc.cluster.local:6222`, "g");
  const adapt = (text) =>
    text
      .replace(peer, (_, index) => `127.0.0.1:${natsPorts[index][6222]}`)
      .replace("port: 6222", 'listen: "127.0.0.1:6222"');
  const pods = await Promise.all(
    natsPorts.map((ports, index) =>
      preparePod(kube, set, { name: `reckon-nats-${index}`, dir: folder.path, ports, adapt }),
    ),
  );
  nats.push(...pods.map(({ args, env }) => startProcess(program, [...args, "--addr", "127.0.0.1"], { env })));
  await Promise.all(pods.map((pod) => pod.passProbes()));
}

async function startServicePod(service, index) {
  const deployment = await kube.api.get(ref("apps/v1", "Deployment", `reckon-${service}`));
  const own = await freePortsFor(deployment.spec.template.spec.containers[0].ports.map((port) => port.containerPort));
  // Each service meets the others through another node.
  const adapt = (text) =>
    text
      .replace("reckon-nats:4222", `127.0.0.1:${natsPorts[index % 3][4222]}`)
      .replace(/^reckon\/reckon-webhook$/, "$&:9443");
  const { args, env, passProbes } = await preparePod(kube, deployment, {
    name: service,
    dir: folder.path,
    ports: own,
    adapt,
  });
  services[service] = Object.assign(startReckon(args, { env }), { env });
  await passProbes();
}

beforeAll(async () => {
  folder = scratchFolder("reckon-deploy");
  manifests = await readManifests(join(deploy, "base/reckon.yaml"));
  const apiServerFlags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"];
  kube = await startKube({ crds: join(deploy, "crds"), apiServerFlags });
  await kube.api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "openshift-machine-api" } });
  for (const object of manifests) await applyStrictly(object);
  await kube.api.apply({ ...ref("v1", "Secret", "reckon-nats"), stringData: PASSWORDS });
  // The others fall back on the single password.
  await kube.api.apply({ ...ref("v1", "Secret", "reckon-nats-users"), stringData: { reconciler: "7e7e" } });
  // Nothing routes a cluster IP here, so the Service points at this machine.
  await kube.api.delete(ref("v1", "Service", "reckon-webhook"));
  await kube.api.create({
    ...ref("v1", "Service", "reckon-webhook"),
    spec: { type: "ExternalName", externalName: "localhost" },
  });
});

beforeEach(() =>
  onTestFailed(() => [...nats, ...Object.values(services)].forEach((child) => console.log(`---\n${child.tail(15)}`))),
);

afterAll(async () => {
  await Promise.all([...nats, ...Object.values(services)].map((child) => child.kill()));
  await Promise.all([kube?.stop(), folder?.remove()]);
});

test("strict validation takes the base and the autoscaler, and refuses a misspelt field", async () => {
  const [autoscaler] = await readManifests(join(deploy, "scaling/autoscaler.yaml"));
  await expect(applyStrictly({ ...autoscaler, spec: { ...autoscaler.spec, maxReplica: 1 } })).rejects.toThrow(
    "unknown field",
  );
  await applyStrictly(autoscaler);
  const { apiVersion, kind, name } = autoscaler.spec.scaleTargetRef;
  expect((await kube.api.get(ref(apiVersion, kind, name))).spec.replicas).toBe(autoscaler.spec.minReplicas);
});

test("it also takes an installation with an existing NATS, a key, a given certificate and another cluster", async () => {
  const { plans, ...config } = await loadConfig(join(deploy, "built-ins/reckon.yaml"));
  const other = {
    ...config,
    name: "other",
    plans: plans.map((plan) => ({ ...plan, sensitive: true, cluster: "target" })),
    clusters: new Map([["target", { kubeconfig: "target.yaml" }]]),
  };
  const options = { image: "other:1", namespace: NAMESPACE, appDir: "/app", nats: "tls://bus:4222" };
  const webhook = { webhookTlsSecret: "issued", webhookUrl: "https://127.0.0.1:1" };
  const home = installationManifests(other, { ...options, ...webhook });
  const target = remoteClusterManifests(other, "target", { ...options, ...webhook });
  expect([home.at(-1).kind, target.at(-1).kind]).toEqual(["PodDisruptionBudget", "MutatingWebhookConfiguration"]);
  for (const object of [...home, ...target]) await applyStrictly(object, "&dryRun=All");
});

test("every Pod meets the restricted level, which the namespace enforces", async () => {
  const workloads = manifests.filter(({ spec }) => spec?.template);
  expect(workloads).toHaveLength(5);
  for (const { metadata, spec } of workloads) {
    const claims = (spec.volumeClaimTemplates ?? []).map(({ metadata: { name } }) => ({
      name,
      persistentVolumeClaim: { claimName: name },
    }));
    const pod = { ...spec.template.spec, volumes: [...spec.template.spec.volumes, ...claims] };
    const create = (more) => applyStrictly({ ...ref("v1", "Pod", metadata.name), spec: { ...pod, ...more } });
    await expect(create({ securityContext: {} })).rejects.toThrow('violates PodSecurity "restricted');
    await create({});
  }
});

test.each([
  ["watcher", "watch", "nodes", "", true],
  ["watcher", "patch", "nodes", "", false],
  ["watcher", "list", "pods", "kube-system", true],
  ["watcher", "list", "pods", "default", false],
  ["writer", "patch", "nodes", "", true],
  ["writer", "delete", "nodes", "", false],
  ["writer", "list", "nodes", "", false],
  ["writer", "get", "secrets", NAMESPACE, false],
  ["reconciler", "list", "nodes", "", false],
  ["webhook", "get", "secrets", NAMESPACE, false],
])("may the %s %s %s in '%s'? %s", async (service, verb, resource, namespace, allowed) => {
  const spec = {
    user: `system:serviceaccount:${NAMESPACE}:reckon-${service}`,
    resourceAttributes: { verb, resource, namespace },
  };
  const review = await kube.api.create({
    apiVersion: "authorization.k8s.io/v1",
    kind: "SubjectAccessReview",
    metadata: {},
    spec,
  });
  expect(review.status.allowed).toBe(allowed);
});

// The remaining tests share the processes that this one starts.
test("all five built-ins converge on the generated NATS, each service with only its own account", async () => {
  await startNatsPods();
  await Promise.all(["watcher", "reconciler", "writer", "webhook"].map(startServicePod));
  await expectBuiltInsToConverge(kube.api);
  for (const service of ["watcher", "writer", "webhook"]) {
    expect(await services[service].metric("rest_client_requests_total", { code: "200" })).toBeGreaterThan(0);
    expect(await services[service].metric("rest_client_requests_total", { code: "403" })).toBe(0);
  }
});

test("a service with a password of its own is given no other, and the rest use the single one", async () => {
  const passwordsIn = (service) =>
    [...Object.values(PASSWORDS), "7e7e"].filter((one) => JSON.stringify(services[service].env).includes(`"${one}"`));
  expect(["reconciler", "writer", "webhook"].map(passwordsIn)).toEqual([["7e7e"], [PASSWORDS.password], []]);
  const logIn = (user, password) =>
    natsEndpoint({ url: `127.0.0.1:${natsPorts[0][4222]}`, user, password }).connect("");
  await expect(logIn("reconciler", PASSWORDS.password)).rejects.toThrow("Check the credentials");
  await expect(logIn("reckon", "7e7e")).rejects.toThrow("Check the credentials");
  const { connections } = await (await fetch(`http://127.0.0.1:${natsPorts[1][8222]}/connz?auth=true`)).json();
  expect(new Set(connections.map(({ authorized_user }) => authorized_user))).toEqual(new Set(["reconciler"]));
});

test("NATS wants the password, and holds three copies of streams that fit its volumes", async () => {
  const address = { url: `127.0.0.1:${natsPorts[0][4222]}`, user: "reckon" };
  await expect(natsEndpoint({ ...address, password: "wrong" }).connect("test")).rejects.toThrow(
    "Check the credentials",
  );
  const connection = new Connection(
    await natsEndpoint({ ...address, password: PASSWORDS.password }).connect("test"),
    systemPlatform,
  );
  const { streams } = await connection.api("STREAM.LIST").finally(() => connection.close());
  expect(streams.map(({ config }) => config.num_replicas)).toEqual([3, 3, 3, 3, 3]);

  const capped = streams.reduce((sum, { config }) => sum + Math.max(config.max_bytes, 0), 0);
  const { config } = await (await fetch(`http://127.0.0.1:${natsPorts[0][8222]}/jsz`)).json();
  const [claim] = manifests.find(({ kind }) => kind === "StatefulSet").spec.volumeClaimTemplates;
  expect(capped).toBe(3 * 1024 ** 3);
  expect(config.max_storage).toBeGreaterThan(capped);
  expect(Number(parseQuantity(claim.spec.resources.requests.storage) / 10n ** 9n)).toBeGreaterThan(config.max_storage);
});
