// The replicator and the bucket operator in examples/, with only the rights that `reckon manifests` gives them.
import { cpSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { StorageServer } from "../../examples/buckets/server.js";
import { generateKey } from "../../libs/bus/keyring.js";
import { startApiRelay } from "../support/api-relay.js";
import { everythingOn } from "../support/everything-on.js";
import { idle } from "../support/idle.js";
import { installationOn, useStack } from "../support/installation.js";

const stack = useStack({
  kube: { apiServerFlags: ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"] },
});
const EXAMPLES = resolve(import.meta.dirname, "../../examples");
const RECKON_KEY = generateKey();

const ref = (apiVersion, kind) => (name, namespace?) => ({ apiVersion, kind, metadata: { name, namespace } });
const [namespaceRef, secretRef, quotaRef] = ["Namespace", "Secret", "ResourceQuota"].map((kind) => ref("v1", kind));
const statusOf = async (object) => (await stack.kube.api.get(object))?.status;
const readyOf = async (object) => (await statusOf(object))?.conditions?.[0];

/** Installs an example's CRD and RBAC, and starts a watcher behind a relay and a writer, each under its own account. */
async function install(example: string, settings: object) {
  const { api } = stack.kube;
  const site = installationOn({ env: { ...stack.env, RECKON_KEY } });
  cpSync(join(EXAMPLES, example), site.dir, { recursive: true });
  site.configure({ controllers: [{ use: `./${example}.ts`, settings }] });
  const printed = await site.run("manifests", "--json", "--image", "example:1", "--namespace", "default");
  expect(printed.code, printed.stderr).toBe(0);
  const manifests = JSON.parse(printed.stdout).items.filter(({ kind }) => /Role|Account|Definition/.test(kind));
  await api.apply(manifests);
  const tokenOf = (service) => stack.kube.serviceAccountToken("default", `${site.name}-${service}`);
  const relay = await startApiRelay(stack.kube, undefined, await tokenOf("watcher"));
  const KUBECONFIG = stack.kube.kubeconfigFor({ token: await tokenOf("writer") });
  const services = [site.launch("watcher", { env: relay.env }), site.launch("writer", { env: { KUBECONFIG } })];
  return { site, relay, manifests, services };
}

/** Makes the API server refuse new Secrets in a namespace. No controller counts usage here, so the status is set too. */
async function forbidSecrets(namespace: string) {
  const [quota, hard] = [quotaRef("none", namespace), { secrets: "0" }];
  await stack.kube.api.create({ ...quota, spec: { hard } });
  await stack.kube.api.patch(quota, { status: { hard, used: hard } }, { subresource: "status" });
  const probe = { ...secretRef("probe"), metadata: { name: "probe" } };
  const tryOne = () => stack.kube.request("POST", `/api/v1/namespaces/${namespace}/secrets?dryRun=All`, probe);
  await expect.poll(async () => (await tryOne()).status).toBe(403);
  return async () => {
    await stack.kube.api.delete(quota);
    await expect.poll(async () => (await tryOne()).status).toBe(201);
  };
}

const expectNone = (text: string, ...secrets: string[]) =>
  expect(secrets.flatMap((one) => [one, btoa(one)]).filter((one) => text.includes(one))).toEqual([]);

test("the replicator copies one Secret past a namespace that refuses, and sees no other's value", async () => {
  const { api } = stack.kube;
  const [SHARED, OTHER] = ["shared-value-0123456789", "other-value-0123456789"];
  const targets = ["shop", "t1", "t2", "t3", "t4"];
  const annotations = { "example.com/accepts-secrets-from": "platform" };
  await api.apply(namespaceRef("security"));
  await api.apply(namespaceRef("platform"));
  for (const name of targets)
    await api.apply({ ...namespaceRef(name), metadata: { name, labels: { tier: "web" }, annotations } });
  const putOther = (name) => {
    const other = { ...secretRef(name, "platform"), stringData: { token: OTHER } };
    const annotations = { "kubectl.kubernetes.io/last-applied-configuration": JSON.stringify(other) };
    return api.apply({ ...other, metadata: { ...other.metadata, annotations } });
  };
  await putOther("listed-other");
  const allowSecrets = await forbidSecrets("t2");

  const { site, relay, manifests } = await install("replicator", { namespaces: ["platform", "security"] });
  const [reconciler] = await site.start("reconciler");
  const rulesOf = (kind) => manifests.filter((one) => one.kind === kind);
  expect(new Set(rulesOf("Role").map(({ metadata }) => metadata.namespace))).toEqual(new Set(["platform", "security"]));
  expect(JSON.stringify(rulesOf("ClusterRole"))).not.toContain("secretreplications");

  const replication = ref("example.com/v1", "SecretReplication")("registry-login", "platform");
  const source = secretRef("registry-login", "platform");
  const copies = async () =>
    Object.fromEntries(
      (await api.list("v1", "Secret"))
        .filter(({ metadata }) => targets.includes(metadata.namespace))
        .map(({ metadata, data }) => [metadata.namespace, atob(data.token)]),
    );
  const sharedWith = (...namespaces) => Object.fromEntries(namespaces.map((namespace) => [namespace, SHARED]));
  await api.apply(join(EXAMPLES, "replicator/sample.yaml"));
  await expect
    .poll(() => statusOf(replication))
    .toMatchObject({
      copies: 4,
      failures: [{ namespace: "t2", reason: "Forbidden", message: expect.stringContaining("exceeded quota") }],
      conditions: [{ status: "False", reason: "Forbidden" }],
    });
  await putOther("watched-other");
  await api.patch(source, { stringData: { token: SHARED } });
  await expect.poll(copies).toEqual(sharedWith("shop", "t1", "t3", "t4"));

  // A write meets a Secret of the same name that the `fields` selector hides.
  await api.apply(namespaceRef("taken"));
  const { metadata, ...token } = secretRef("registry-login", "taken");
  await api.apply({
    ...token,
    metadata: { ...metadata, annotations: { "kubernetes.io/service-account.name": "robot" } },
    type: "kubernetes.io/service-account-token",
    stringData: { token: OTHER },
  });
  await api.patch(namespaceRef("taken"), { metadata: { labels: { tier: "web" }, annotations } });
  await expect.poll(() => statusOf(replication)).toMatchObject({ failures: [{}, { namespace: "taken" }] });
  await api.patch(namespaceRef("taken"), { metadata: { labels: null } });

  // Nothing finishes a namespace's deletion here, so it only leaves `status.phase=Active`.
  await allowSecrets();
  await api.delete(namespaceRef("t3"));
  await expect.poll(copies).toEqual(sharedWith("shop", "t1", "t2", "t4"));
  await expect.poll(() => statusOf(replication)).toMatchObject({ failures: [], conditions: [{ status: "True" }] });
  await api.delete(replication);
  await expect.poll(() => api.get(replication)).toBeUndefined();
  expect(await copies()).toEqual({});

  await reconciler.stop();
  const onBus = await everythingOn(site);
  for (const seen of ["listed-other", "watched-other", btoa(SHARED)]) expect(onBus).toContain(seen);
  expectNone(onBus, OTHER);
  const responses = relay.calls(/^GET \S+\/secrets\?/).map((call) => call.response());
  expect(responses.join()).toMatch(/listed-other[^]*watched-other/);
  expect(responses.join()).not.toContain('"data":');

  const [history, replay] = await Promise.all([
    site.run("history", "secretreplication/registry-login", "-n", "platform", "--full"),
    site.run("replay"),
  ]);
  expect(history.stdout).toContain("Replicated");
  expectNone(history.stdout, SHARED);
  expect(replay.code, replay.stdout).toBe(0);
});

test("the bucket operator keeps to the service's limits over two workers and a kill, and follows it", async () => {
  const { api } = stack.kube;
  // Two workers that each kept to the limit alone would make 40 calls a second.
  const server = await new StorageServer({ perSecond: 26, burst: 6, concurrency: 4 }).listen();
  onTestFinished(() => server.close());
  await api.apply(namespaceRef("full"));
  const allowSecrets = await forbidSecrets("full");
  const { site, services } = await install("buckets", { url: server.url, perSecond: 20, concurrency: 2 });
  const [survivor, victim] = await site.start("reconciler", "reconciler");
  await Promise.all(services.map((service) => service.ready()));
  const bucket = ref("example.com/v1", "Bucket");
  const [photos, refused] = [bucket("photos", "default"), bucket("refused", "full")];
  const names = Array.from({ length: 24 }, (_, index) => `b${index}`);
  const putAll = (gigabytes) =>
    Promise.all(names.map((name) => api.apply({ ...bucket(name, "default"), spec: { gigabytes } })));
  const countWith = (size) =>
    [...server.buckets.values()].filter(({ gigabytes, credentials }) => credentials && gigabytes === size).length;
  const partitionsOf = (worker) => worker.metric("reckon_owned_partitions");
  await expect.poll(async () => Math.min(await partitionsOf(survivor), await partitionsOf(victim))).toBeGreaterThan(8);

  await api.apply(join(EXAMPLES, "buckets/sample.yaml"));
  await api.apply({ ...refused, spec: { gigabytes: 2 } });
  await putAll(1);
  await expect.poll(() => countWith(1)).toBe(names.length);
  for (const worker of [survivor, victim])
    expect(await worker.metric("storage_requests_total", { code: "200", controller: "buckets" })).toBeGreaterThan(0);
  await expect
    .poll(() => readyOf(refused))
    .toMatchObject({ reason: "Forbidden", message: expect.stringContaining("exceeded quota") });
  // Only the code 403 makes `onError` wait this long.
  const retryInMs = async () => (await site.recorded.timer("buckets", "full/refused"))?.dueAtMs - Date.now();
  await expect.poll(retryInMs).toSatisfy((ms) => ms > 120_000 && ms <= 300_000);
  await allowSecrets();

  // At this latency, 20 calls a second would be three at once.
  server.capacity.latencyMs = 130;
  await putAll(3);
  await expect.poll(() => countWith(3)).toBeGreaterThan(5);
  await victim.kill();
  await expect.poll(() => countWith(3)).toBe(names.length);
  server.capacity.latencyMs = 0;
  await api.patch(refused, { spec: { gigabytes: 4 } });
  await expect.poll(() => readyOf(refused)).toMatchObject({ status: "True" });

  const password = atob((await api.get(secretRef("photos-credentials", "default"))).data.password);
  await expect.poll(() => readyOf(photos)).toMatchObject({ status: "True" });
  expect(server.buckets.delete("default/photos")).toBe(true);
  server.announce("default/photos");
  await expect.poll(() => server.buckets.get("default/photos")?.credentials?.password).toBe(password);
  await Promise.all(names.map((name) => api.delete(bucket(name, "default"))));
  await expect.poll(async () => (await api.list("example.com/v1", "Bucket")).length).toBe(2);
  expect([...server.buckets.keys()].sort()).toEqual(["default/photos", "full/refused"]);

  const problems = new Set<string>();
  const whileReady = (read) =>
    expect.poll(async () => {
      for (const service of [...services, survivor]) for (const one of await service.problems()) problems.add(one);
      return read();
    });
  const [crd] = await api.apply(join(EXAMPLES, "buckets/probe-crd.yaml"));
  await whileReady(async () => (await api.list("monitoring.example.com/v1", "Probe")).length).toBe(2);
  // This one fails for good before it gets a Probe, so only the loss of the kind itself can run its key.
  const probeless = bucket("probeless", "default");
  await api.apply({ ...probeless, spec: { gigabytes: 5000 } });
  await whileReady(() => readyOf(probeless)).toMatchObject({ message: expect.stringContaining("422") });
  await idle(site);
  const runsBefore = (await site.recorded.runs("probeless")).length;
  await api.delete(crd);
  await whileReady(async () => (await site.recorded.runs("probeless")).length).toBeGreaterThan(runsBefore);
  await api.patch(photos, { spec: { gigabytes: 6 } });
  await whileReady(() => readyOf(photos)).toMatchObject({ status: "True", observedGeneration: 2 });
  expect([...problems]).toEqual([]);
  expect(server.stats).toMatchObject({ throttled: 0, mostAtOnce: 2 });

  await survivor.stop();
  const code = readFileSync(join(site.dir, "buckets.ts"), "utf8");
  site.file("next.ts", code.replace("gigabytes: bucket.spec.gigabytes", "gigabytes: bucket.spec.gigabytes * 2"));
  const next = site.configure({ controllers: [{ use: "./next.ts", settings: { url: server.url } }] }, "next.yaml");
  const [history, same, changed] = await Promise.all([
    site.run("history", "bucket/photos", "--full"),
    site.run("replay"),
    site.run("replay", "bucket/photos", "--config", next),
  ]);
  expect(history.stdout).toContain("Provisioned");
  expect(history.stdout).toMatch(/put the bucket[^]*gigabytes[^]*set the password/);
  expectNone(history.stdout + changed.stdout, password);
  expect(same.code, same.stdout).toBe(0);
  expect([changed.code, changed.stdout]).toEqual([1, expect.stringMatching(/put the bucket[^]*gigabytes.*10/)]);
});
