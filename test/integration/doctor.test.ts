import { once } from "node:events";
import { createServer } from "node:net";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { Bus } from "../../libs/bus/bus.js";
import { generateKey, Keyring } from "../../libs/bus/keyring.js";
import { provision } from "../../libs/bus/provision.js";
import { planController } from "../../libs/core/controller/plan.js";
import { subjects } from "../../libs/protocol/subjects.js";
import { loadConfig } from "../../libs/runtime/config/config.js";
import { defineController, defineKind, kinds } from "../../libs/sdk/index.js";
import { diagnose } from "../../libs/tooling/doctor/doctor.js";
import { crdsFor } from "../../libs/tooling/manifests/crds.js";
import { freePort, startNats, startNatsCluster } from "../../libs/tooling/stack/index.js";
import database from "../fixtures/database.js";
import { installationOn, useStack } from "../support/installation.js";

// With this flag the API server calls a Service's endpoints, so no cluster IP has to be routed.
const stack = useStack({ kube: { apiServerFlags: ["--enable-aggregator-routing=true"] } });
const MIB = 2 ** 20;
const ref = (apiVersion, kind, name, namespace?) => ({ apiVersion, kind, metadata: { name, namespace } });
/** An endpoint may not be a loopback address. */
const ownAddress = Object.values(networkInterfaces())
  .flat()
  .find(({ family, internal, address }) => family === "IPv4" && !internal && !address.startsWith("169."))?.address;
afterEach(() => vi.unstubAllEnvs());

const MODULE = `
import { defineController, defineWebhook, kinds } from "kube-reckon";
const hook = (name, more) => defineWebhook({ name, kind: kinds.ConfigMap, labels: { checked: "yes" },
  rules: [{ operations: ["CREATE"] }], timeoutSeconds: 2, admit() {}, ...more });
console.log("Loading");
export default defineController({ name: "copy", for: kinds.Secret, reconcile() {},
  webhooks: [hook("a.example.com"), hook("b.example.com", { type: "validating", failurePolicy: "Ignore" })] });`;

function configOf(controllers, more = {}) {
  const plans = controllers.map((one) => planController(defineController({ name: "one", reconcile() {}, ...one })));
  const clusters = new Map([["default", {}]]);
  return { name: "plain", clusters, plans, bus: { replicas: 1, maxBytes: 8 * MIB }, ...more };
}

/** The findings by their check, each as one text. */
async function doctor(config, { kubeconfig = stack.kube.kubeconfig, nats = stack.nats, key, ...options } = {}) {
  vi.stubEnv("KUBECONFIG", kubeconfig);
  const [address, monitors] = [{ url: nats.url }, nats.monitorUrl ? [new URL(nats.monitorUrl)] : []];
  const { findings, passed } = await diagnose(config, { address, monitors, keyring: new Keyring(key), ...options });
  expect(findings.filter(({ state, fix }) => (state === "ok") !== (fix === undefined))).toEqual([]);
  const texts = findings.map(({ check, state, message, fix = "" }) => [check, `${state}: ${message} ${fix}`]);
  return {
    ...Object.fromEntries(texts),
    passed,
    problems: texts.map(([, text]) => text).filter((text) => !/^ok/.test(text)),
  };
}

function expectFindings(findings, expected) {
  for (const [check, pattern] of Object.entries(expected)) expect(findings[check], check).toMatch(pattern);
}

async function provisioned(name, { url }, settings = {}, key = undefined) {
  const bus = await Bus.open({ address: { url }, installation: name, keyring: new Keyring(key), clientName: "test" });
  onTestFinished(() => bus.close());
  await provision(bus, { replicas: 1, maxBytes: 8 * MIB, ...settings });
  return bus;
}

async function silentPort(host = "127.0.0.1") {
  const sockets = [];
  const server = createServer((socket) => sockets.push(socket.on("error", () => undefined)));
  await once(server.listen(0, host), "listening");
  onTestFinished(() => [server.close(), sockets.forEach((socket) => socket.destroy())]);
  return server.address().port;
}

test("the command names each fix, passes once they are made, and changes nothing itself", async () => {
  const site = installationOn(stack);
  site.file("copy.js", MODULE);
  site.configure({
    controllers: [{ use: "./copy.js" }, { use: join(import.meta.dirname, "../fixtures/database.ts") }],
  });
  const before = await site.run("doctor");
  expect(before.code).toBe(1);
  expect(before.stdout).toMatch(/^ok +API server: Reached https:\S+ as admin\.\n/);
  expect(before.stdout).toMatch(/^failed +mutating webhooks: There is no .*\n +Fix: .*reckon webhook/m);
  expect(before.stdout).toMatch(/^failed +key: .*\n +Fix: .*reckon keygen/m);
  expect(before.stdout).toMatch(/^unknown +NATS storage: .*\n +Fix: .*--nats-monitor/m);

  await stack.kube.installCrds(crdsFor(configOf([database])));
  const webhook = site.launch("webhook", { args: ["--tls-port", "0"] });
  onTestFinished(() =>
    stack.kube.api.delete(
      ref("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", `${site.name}-webhook`),
    ),
  );
  await webhook.ready();
  const stored = await stack.kube.api.create({ ...ref("example.com/v1", "Database", "a"), spec: { size: 1 } });
  onTestFinished(() => stack.kube.api.delete(stored));
  const flags = ["--key-file", site.file("key", generateKey()), "--nats-monitor", stack.nats.monitorUrl, "--json"];
  const after = await site.run("doctor", ...flags);
  expect(JSON.parse(after.stdout).findings.filter(({ state }) => state !== "ok")).toEqual([]);
  expect([after.code, after.stdout]).toEqual([0, expect.stringContaining("a.example.com, the conversion of Database")]);
  expect(await webhook.metric("reckon_webhook_reviews_total", { result: "allowed" })).toBeGreaterThan(0);
  expect(await stack.kube.api.list("v1", "ConfigMap", "default")).toEqual([]);
  expect((await (await fetch(`${stack.nats.monitorUrl}/jsz`)).json()).streams).toBe(0);

  await webhook.kill();
  const config = await loadConfig(site.config);
  for (const plan of config.plans) {
    expectFindings(await doctor({ ...config, plans: [plan] }), {
      "webhook calls": /^failed: The API server cannot call https:.*connection refused.*Start `reckon webhook`/,
    });
  }
});

test.runIf(ownAddress)("with a namespace, it follows an installation from its manifests to health", async () => {
  const [{ api }, site, namespace] = [stack.kube, installationOn(stack), "shop"];
  const { name } = site;
  site.file("package.json", '{ "type": "module" }');
  site.file("copy.js", MODULE.replace('"yes"', '"shop"'));
  site.configure({ controllers: [{ use: "./copy.js" }] });
  const config = await loadConfig(site.config);
  const examine = (options) => doctor(config, { namespace, ...options });
  expectFindings(await examine(), {
    Pods: /^failed: The namespace shop lacks/,
    "rights of the watcher": /^failed: .*-watcher may not list\/watch secrets\./,
  });

  const printed = await site.run("manifests", "-n", namespace, "--create-namespace", "--image", "shop:1", "--json");
  const { items } = JSON.parse(printed.stdout);
  await api.apply(
    items.filter(({ kind, metadata }) => kind !== "ServiceAccount" || !metadata.name.endsWith("-writer")),
  );
  await expect.poll(async () => (await examine())["rights of the watcher"]).toMatch(/^ok/);
  expectFindings(await examine(), {
    Pods: /^failed: Not all Pods are ready/,
    [`Secret ${name}-key`]: /^failed: .*kubectl -n shop create secret generic \S+ --from-literal=key=/,
    "rights of the writer": /^failed: .*-writer does not exist/,
    "rights of the webhook": /^ok/,
    "mutating webhooks": /^failed: It has no caBundle/,
    "webhook Service": /^failed: .*no ready endpoint/,
    "NATS replicas": /^failed: `bus.replicas` is 3, and NATS has one server/,
    "key of the Pods": /^failed: .*no key/,
  });

  const service = `${name}-webhook`;
  const args = [
    "--host",
    ownAddress,
    "--tls-port",
    "0",
    "--service",
    `shop/${service}`,
    "--tls-secret",
    `shop/${service}-ca`,
  ];
  const { tlsPort } = await site.launch("webhook", { args }).waitForLog(/Serving admission reviews/);
  const pod = { ...ref("v1", "Pod", "webhook", namespace) };
  const { spec } = items.find(({ kind, metadata }) => kind === "Deployment" && metadata.name === service).spec.template;
  await api.create({ ...pod, spec });
  await api.patch(pod, { status: { podIP: ownAddress, podIPs: [{ ip: ownAddress }] } }, { subresource: "status" });
  const targetRef = { kind: "Pod", ...pod.metadata };
  const routeTo = (port) =>
    api.apply([
      {
        ...ref("v1", "Endpoints", service, namespace),
        subsets: [{ addresses: [{ ip: ownAddress, targetRef }], ports: [{ name: "https", port }] }],
      },
      {
        ...ref("discovery.k8s.io/v1", "EndpointSlice"),
        metadata: { name: service, namespace, labels: { "kubernetes.io/service-name": service } },
        ...{
          addressType: "IPv4",
          endpoints: [{ addresses: [ownAddress], targetRef }],
          ports: [{ name: "https", port }],
        },
      },
    ]);
  await routeTo(await silentPort(ownAddress));
  await expect.poll(async () => (await examine())["webhook calls"]).toMatch(/^failed: .*`deploy.webhookPort: 10250`/);

  await routeTo(tlsPort);
  await api.apply({ ...ref("v1", "Secret", `${name}-key`, namespace), stringData: { key: generateKey() } });
  await api.apply({ ...ref("v1", "Secret", `${name}-nats`, namespace), stringData: { other: "x" } });
  await expect.poll(async () => (await examine())["webhook calls"]).toMatch(/^ok: The API server called the Service/);
  expectFindings(await examine(), {
    [`Secret ${name}-key`]: /^ok/,
    [`Secret ${name}-nats`]: /^failed: It lacks .*password/,
    "mutating webhooks": /^ok/,
    "webhook Service": /^ok/,
    "key of the Pods": /^ok/,
  });

  // A webhook whose failures are ignored proves nothing in a dry run.
  await api.delete(ref("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", service));
  const [{ definition }] = config.plans;
  const lenient = configOf([{ ...definition, webhooks: definition.webhooks.slice(1) }], { name });
  expectFindings(await doctor(lenient, { namespace }), { "webhook calls": /^ok: .*proxy reaches.*caBundle fits/ });

  const small = items.find(({ kind }) => kind === "StatefulSet");
  await api.apply({ ...small, metadata: { ...small.metadata, name: `${name}-small` } });
  expectFindings(await examine(), {
    "rights of the watcher": /^failed: .*-small may not/,
    "rights of the webhook": /^failed: .*-small may not/,
    "NATS replicas": /^ok/,
  });
});

test("each way in which a CRD can fall short is named", async () => {
  const spec = z.object({ size: z.int(), mode: z.enum(["a"]), parts: z.array(z.object({ id: z.string() })) });
  const newer = z.object({
    size: z.string(),
    mode: z.enum(["a", "b"]),
    parts: z.array(z.object({ id: z.string(), tag: z.string() })),
    colour: z.string(),
  });
  const kind = (name, more) =>
    defineKind({
      apiVersion: "doctor.test/v1",
      kind: name,
      plural: `${name.toLowerCase()}s`,
      namespaced: true,
      spec,
      ...more,
    });
  const installed = [
    kind("Sound"),
    kind("Old"),
    kind("Foreign"),
    kind("Moved"),
    kind("Scoped"),
    kind("Bare", { statusSubresource: false }),
  ];
  await stack.kube.installCrds(crdsFor(configOf([...installed.map((one) => ({ for: one })), database])));
  const clashing = kind("Clashing", { kind: "Sound" });
  await stack.kube.api.create(crdsFor(configOf([{ for: clashing }]))[0]);
  const declared = [
    ...[kind("Sound"), kind("Old", { spec: newer }), kind("Foreign", { spec: newer, external: true })],
    ...[
      kind("Moved", { apiVersion: "doctor.test/v2" }),
      kind("Scoped", { namespaced: false }),
      kind("Bare"),
      kind("Missing"),
    ],
  ];
  const optional = { for: kinds.Node, reads: [{ kind: kind("Extra", { external: true }), optional: true }] };
  expectFindings(await doctor(configOf([...declared.map((one) => ({ for: one })), optional, database])), {
    "kind nodes": /^ok/,
    "kind sounds.doctor.test": /^ok: .*every field/,
    "kind olds.doctor.test":
      /^failed: .*drop .spec.parts\[\].tag, .spec.colour; .*refuse values of .spec.size, .spec.mode\. .*--crds-only/,
    "kind foreigns.doctor.test": /^warning: .*would drop.*upgrade the project/,
    "kind moveds.doctor.test": /^failed: Its CRD does not serve v2, only: v1/,
    "kind scopeds.doctor.test": /^failed: .*namespaced: true/,
    "kind bares.doctor.test": /^failed: It lacks the subresource status/,
    "kind missings.doctor.test": /^failed: .*there is no CRD.*--crds-only/,
    "kind extras.doctor.test": /^ok: .*does not serve.*optional/,
    "kind databases.example.com": /^ok/,
    "conversion of Database": /^failed: No webhook has put its address/,
  });
  await expect
    .poll(async () => (await doctor(configOf([{ for: clashing }])))["kind clashings.doctor.test"])
    .toMatch(/^failed: Its CRD is not established: .*already in use/);

  const kubeconfig = stack.kube.kubeconfigFor({ clientCertificate: await stack.kube.authority.issueClient("guest") });
  expectFindings(await doctor(configOf([{ for: kind("Sound") }]), { kubeconfig }), {
    "rights of the watcher": /^failed: The kubeconfig's user may not list\/watch sounds \(doctor.test\)/,
    "kind sounds.doctor.test": /^unknown: You may not get customresourcedefinitions/,
  });
  expectFindings(await doctor(configOf([{ for: kinds.Node }]), { kubeconfig, namespace: "default" }), {
    Pods: /^unknown: You may not list/,
    rights: /^unknown/,
    "kind nodes": /^ok/,
  });
});

test("a side that is out of reach is unknown, and the rest is examined", async () => {
  const config = configOf([{ for: kinds.Node }]);
  expect(await doctor(config)).toMatchObject({ passed: true, problems: [] });
  const noBus = await doctor(config, { nats: { url: `nats://127.0.0.1:${await freePort()}` } });
  expectFindings(noBus, { NATS: /^unknown: Cannot connect/, "NATS limits": /^unknown/, "kind nodes": /^ok/ });
  expect([noBus.passed, noBus.problems.length]).toEqual([false, 2]);

  const far = { ...config, plans: [...config.plans, { ...config.plans[0], cluster: "far" }] };
  const through = (options) => ({
    ...far,
    clusters: new Map([
      ["default", {}],
      ["far", { kubeconfig: stack.kube.kubeconfigFor(options) }],
    ]),
  });
  const noCluster = await doctor(through({ server: `https://127.0.0.1:${await freePort()}` }));
  expectFindings(noCluster, { "API server": /^unknown/, kinds: /^unknown/, "kind nodes": /^ok/, JetStream: /^ok/ });
  expect(noCluster.passed).toBe(false);
  expectFindings(await doctor(through({ token: "wrong" })), { "API server": /^failed: .*401/ });
});

test("a key is tried on what is stored", async () => {
  const [config, used, other] = [configOf([{ for: kinds.Secret }], { name: "sealed" }), generateKey(), generateKey()];
  const bus = await provisioned("sealed", stack.nats, {}, used);
  const [{ id }] = config.plans[0].sources;
  await bus.events.publish(subjects.event(id, "default/a"), {}, { encrypt: true });
  await bus.events.publish(subjects.marker(id), {});
  expectFindings(await doctor(config), { key: /^failed: .*no key.*that the services have used/ });
  expectFindings(await doctor(config, { key: other }), { key: /^failed: Messages in sealed_EVENTS .*another key/ });
  expect(await doctor(config, { key: `${other},${used}`, monitors: [] })).toMatchObject({ passed: true, problems: [] });
  const nats = { url: `nats://127.0.0.1:${await freePort()}` };
  expectFindings(await doctor(config, { key: used, nats }), { key: /^unknown/ });
});

test("the limits that it finds too low are those that NATS enforces", async () => {
  const account = (name, jetstream, more = "") =>
    `${name} { ${jetstream}, users: [{ user: ${name}, password: x ${more} }] }`;
  const accounts = [
    account("tight", "jetstream { max_file: 20MB, max_streams: 4, max_consumers: 2, disk_max_stream_bytes: 4MB }"),
    account("strict", "jetstream { max_file: 30MB, max_consumers: 5, max_bytes_required: true }"),
    account("free", "jetstream: enabled"),
    "plain { users: [{ user: plain, password: x }] }",
    account("narrow", "jetstream: enabled", `, permissions: { publish: "$JS.API.STREAM.INFO.>" }`),
  ];
  const server = await startNats({
    config: `max_payload: 8KB\naccounts {\n${accounts.join("\n")}\n}`,
    jetstreamConfig: "max_file_store: 100MB",
  });
  onTestFinished(() => server.stop());
  const as = (user) => ({ ...server, url: server.url.replace("//", `//${user}:x@`) });
  const examine = (user, maxBytes = 8 * MIB) =>
    doctor(configOf([{ for: kinds.Node }], { bus: { replicas: 1, maxBytes } }), { nats: as(user) });

  expectFindings(await examine("tight"), {
    "NATS version": /^ok: It is 2\./,
    "NATS max_payload": /^warning: It is 8Ki/,
    "NATS account": /^failed: .*reserve 24Mi.*has 20Mi.*hold 4Mi.*4 streams.*2 consumers.*`bus.maxBytes` to 6Mi/,
  });
  expectFindings(await examine("strict"), { "NATS account": /^failed: The streams reserve 40Mi.* to 6Mi/ });
  await expect(provisioned("plain", as("strict"))).rejects.toThrow("no room");
  await provisioned("plain", as("strict"), { maxBytes: 5 * MIB });
  expectFindings(await examine("strict", 5 * MIB), {
    "NATS account": /^warning: .*5 consumers/,
    "NATS storage": /^ok/,
  });
  expectFindings(await examine("free", 30 * MIB), {
    "NATS account": /^ok/,
    "NATS storage": /^failed: .*90Mi.*75Mi is free/,
  });
  await expect(provisioned("plain", as("free"), { maxBytes: 30 * MIB })).rejects.toThrow("no room");
  expectFindings(await examine("plain"), { JetStream: /^failed/, "NATS limits": /^unknown/ });
  expectFindings(await examine("narrow"), { JetStream: /^ok/, "NATS account": /^unknown: .*not permit/ });
  expectFindings(await examine("nobody"), { NATS: /^failed: .*Check the credentials/ });
});

test("bus.replicas is held against the size of a cluster", async () => {
  const cluster = await startNatsCluster(3);
  onTestFinished(() => cluster.stop());
  const examine = (replicas, nats = { url: cluster.nodes[0].url }) =>
    doctor(configOf([{ for: kinds.Node }], { bus: { replicas, maxBytes: MIB } }), { nats });
  expectFindings(await examine(1), { "NATS replicas": /^warning/ });
  expectFindings(await examine(5), { "NATS replicas": /^failed: .*at most 3 servers/ });
  expectFindings(await examine(3, cluster.nodes[0]), { "NATS replicas": /^ok/, "NATS storage": /^unknown/ });
});
