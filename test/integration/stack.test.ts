import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { basename, join } from "node:path";
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { parse } from "yaml";
import { startKube, startNats, startNatsCluster, startProxy, startStack } from "../../libs/tooling/stack/index.js";

const WIDGETS = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: widgetries.example.com }
spec:
  group: example.com
  scope: Namespaced
  names: { kind: Widget, plural: widgetries }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
`;

let stack, kube, nats;
beforeAll(async () => ({ kube, nats } = stack = await startStack()));
afterAll(() => stack?.stop());

const core = (kind, name, rest = {}) => ({ apiVersion: "v1", kind, metadata: { name }, ...rest });

/** Lists Secrets with nothing but what a kubeconfig holds. */
function listSecretsWith(kubeconfig) {
  const { clusters, users } = parse(readFileSync(kubeconfig, "utf8"));
  const [{ cluster }, { user }] = [clusters[0], users[0]];
  const pem = (data) => data && atob(data);
  const options = {
    agent: false,
    ca: pem(cluster["certificate-authority-data"]),
    cert: pem(user["client-certificate-data"]),
    key: pem(user["client-key-data"]),
    headers: user.token ? { authorization: `Bearer ${user.token}` } : {},
  };
  return new Promise((resolve, reject) =>
    get(`${cluster.server}/api/v1/secrets`, options, (response) => resolve(json(response))).on("error", reject),
  );
}

test("a custom kind can be used as soon as its CRD is installed", async () => {
  const widget = { apiVersion: "example.com/v1", kind: "Widget", metadata: { name: "a" } };
  await expect(kube.api.create(widget)).rejects.toThrow("does not serve Widget");
  writeFileSync(join(stack.dir, "widgets.yaml"), WIDGETS);
  await kube.installCrds(stack.dir);
  await kube.api.create(widget);
  await expect(kube.api.create(widget)).rejects.toMatchObject({ status: 409 });
  await kube.api.apply({ ...widget, spec: { size: 2 } });
  await kube.api.patch(widget, { status: { ready: true } }, { subresource: "status" });
  expect(await kube.api.list("example.com/v1", "Widget")).toMatchObject([
    { spec: { size: 2 }, status: { ready: true } },
  ]);
  await kube.api.delete(widget);
  expect(await kube.api.get(widget)).toBeUndefined();
});

test("ServiceAccount tokens and client certificates identify a user whom RBAC limits", async () => {
  await kube.api.create(core("ServiceAccount", "robot"));
  const token = await kube.serviceAccountToken("default", "robot");
  expect((await listSecretsWith(kube.kubeconfigFor({ token }))).message).toMatch(/default:robot" cannot list/);
  const as = async (groups) =>
    kube.kubeconfigFor({ clientCertificate: await kube.authority.issueClient("tester", groups) });
  expect((await listSecretsWith(await as([]))).message).toMatch(/"tester" cannot list/);
  expect((await listSecretsWith(await as(["system:masters"]))).kind).toBe("SecretList");
});

test("a kubeconfig can lead through a proxy", async () => {
  const proxy = await startProxy(kube.port);
  onTestFinished(proxy.stop);
  const kubeconfig = kube.kubeconfigFor({ server: `https://127.0.0.1:${proxy.port}` });
  expect((await listSecretsWith(kubeconfig)).kind).toBe("SecretList");
  proxy.refuse();
  await expect(listSecretsWith(kubeconfig)).rejects.toThrow();
});

test("a Pod needs no ServiceAccount, and PodSecurity is enforced", async () => {
  const pod = core("Pod", "plain", { spec: { containers: [{ name: "main", image: "none" }] } });
  await kube.api.create(pod);
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  await kube.api.create({ ...core("Namespace", "strict"), metadata: { name: "strict", labels } });
  await expect(kube.api.create({ ...pod, metadata: { name: "plain", namespace: "strict" } })).rejects.toThrow(
    "violates PodSecurity",
  );
});

test("objects survive a restart, and compaction makes a watch from the newest version expire", async () => {
  const { metadata } = await kube.api.create(core("ConfigMap", "kept"));
  await kube.stopApiServer();
  await expect(kube.request("GET", "/readyz")).rejects.toThrow("ECONNREFUSED");
  await kube.compact();
  await kube.startApiServer();
  expect((await kube.api.get(core("ConfigMap", "kept"))).metadata.uid).toBe(metadata.uid);
  const path = `/api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion=${metadata.resourceVersion}`;
  expect((await kube.request("GET", path)).body).toMatchObject({ type: "ERROR", object: { code: 410 } });
});

test("nats-server comes back on the same port and store, with changed settings if asked", async () => {
  writeFileSync(join(nats.storeDir, "marker"), "");
  await nats.kill();
  await nats.start();
  await nats.shutDown();
  expect(nats.process.output).toContain("JetStream Shutdown");
  await nats.start({ jetstreamConfig: "max_file_store: 10MB", config: "authorization { token: local }" });
  expect(await (await fetch(`${nats.monitorUrl}/varz`)).json()).toMatchObject({
    port: nats.port,
    auth_required: true,
    jetstream: { config: { max_storage: 10 * 1024 ** 2 } },
  });
  expect(existsSync(join(nats.storeDir, "marker"))).toBe(true);
});

test("a NATS cluster elects another leader when it loses one, and takes the node back", async () => {
  const cluster = await startNatsCluster(3);
  onTestFinished(cluster.stop);
  const first = await cluster.leader();
  await first.kill();
  expect((await cluster.leader()).name).not.toBe(first.name);
  await first.start();
  expect(cluster.nodes).toContain(await cluster.leader());
});

test("a server that cannot start fails with the end of its log", async () => {
  await expect(startKube({ apiServerFlags: ["--no-such-flag"] })).rejects.toThrow(/did not start.*--no-such-flag/s);
  await expect(startNats({ config: "no_such_key: 1" })).rejects.toThrow(/did not start.*no_such_key/s);
});

test("stop ends the servers and removes their folders, and may be called twice", async () => {
  await Promise.all([stack.stop(), stack.stop()]);
  expect([kube.process.running, nats.process.running]).toEqual([false, false]);
  expect([stack.dir, kube.dir, nats.storeDir].filter((path) => existsSync(path))).toEqual([]);
  await expect(nats.start()).rejects.toThrow("stopped for good");
});

test("a server that dies is reported with the end of its log, and one that is stopped is not", async () => {
  const said = vi.spyOn(console, "error").mockImplementation(() => undefined);
  onTestFinished(() => said.mockRestore());
  const server = await startNats();
  onTestFinished(() => server.stop());
  await server.shutDown();
  await server.start();
  expect(said).not.toHaveBeenCalled();
  server.process.signal("SIGKILL");
  await server.process.exited;
  expect(said.mock.calls).toEqual([
    [expect.stringMatching(/ of the local stack .* was ended by SIGKILL\. Its log ends:\n.*Server is ready/s)],
  ]);
  expect(said.mock.calls[0][0].split(" of ")[0]).toBe(basename(process.env.NATS_SERVER || "nats-server"));
});
