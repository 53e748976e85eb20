import { mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { planController } from "../../libs/core/controller/plan.js";
import { crdsFor } from "../../libs/tooling/manifests/crds.js";
import { accountFor, conversionPermissions, registrationPermissions } from "../../libs/tooling/manifests/rbac.js";
import {
  createCertificateAuthority,
  freePort,
  scratchFolder,
  startKube,
  startReckon,
  waitFor,
} from "../../libs/tooling/stack/index.js";
import { certificatesIn, createAuthority } from "../../services/webhook/certificate.js";
import database from "../fixtures/database.js";
import { expectProblem } from "../support/readiness.js";

const MODULE = `
import { existsSync } from "node:fs";
import { defineController, defineWebhook, kinds, refuse } from "kube-reckon";
const shared = { kind: kinds.ConfigMap, rules: [{ operations: ["CREATE"] }] };
const hang = () => new Promise(() => {});
export default (names) => defineController({
  name: "maps", for: kinds.ConfigMap, reconcile() {},
  webhooks: [
    defineWebhook({ ...shared, name: "stamp.example.com", path: "/stamp", labels: { test: "stamp" },
      async admit(map) {
        while (map.data?.gate && !existsSync(map.data.gate)) await new Promise((done) => setTimeout(done, 20));
        return { ...map, data: { ...map.data, stamped: "yes" } };
      } }),
    defineWebhook({ ...shared, name: "deny.example.com", type: "validating", labels: "test in (deny,never)", admit: () => refuse("No maps today.") }),
    defineWebhook({ ...shared, name: "hang.example.com", labels: { test: "hang" }, timeoutSeconds: 3, admit: hang }),
    defineWebhook({ ...shared, name: "lax.example.com", labels: { test: "lax" }, timeoutSeconds: 1, failurePolicy: "Ignore", admit: hang }),
  ].filter(({ name }) => !names || names.includes(name)),
});`;

let kube, folder;
const running = [];
const registration = (kind = "Mutating") => ({
  apiVersion: "admissionregistration.k8s.io/v1",
  kind: `${kind}WebhookConfiguration`,
  metadata: { name: "demo-webhook" },
});
const file = (name, text) => (writeFileSync(join(folder.path, name), text), join(folder.path, name));

function launch(args = [], module = "all", kubeconfig = kube.kubeconfig) {
  const config = file(`${module}.yaml`, `name: demo\ncontrollers:\n  - use: ./${module}.js\n`);
  const flags = ["--config", config, "--port", "0", "--tls-port", "0", ...args];
  running.push(startReckon(["webhook", ...flags], { env: { KUBECONFIG: kubeconfig } }));
  return running.at(-1);
}
async function start(args?, module?) {
  const process = launch(args, module);
  const { tlsPort } = await process.waitForLog(/Serving admission reviews/);
  const probe = async (path) => fetch(`${await process.url()}${path}`);
  const ready = () => process.ready();
  return { process, tlsPort, probe, ready };
}

const map = (test, data = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { generateName: "m", labels: { test } },
  data,
});
const stamped = () => waitFor("a stamped ConfigMap", async () => (await kube.api.create(map("stamp"))).data?.stamped);
const bundle = async () => atob((await kube.api.get(registration())).webhooks[0].clientConfig.caBundle);
const review = (apiVersion = "admission.k8s.io/v1", data = {}) =>
  JSON.stringify({
    apiVersion,
    kind: "AdmissionReview",
    request: {
      uid: "u1",
      kind: { group: "", version: "v1", kind: "ConfigMap" },
      operation: "CREATE",
      object: map("stamp", data),
    },
  });

function post(port, ca, body, { path = "/stamp", method = "POST", headers = {} } = {}): Promise<{ status; body }> {
  return new Promise((resolve, reject) => {
    const options = {
      host: "127.0.0.1",
      port,
      ca,
      path,
      method,
      headers: { "content-type": "application/json", ...headers },
    };
    request(options, async (response) =>
      resolve({ status: response.statusCode, body: JSON.parse((await response.toArray()).join("")) }),
    )
      .on("error", reject)
      .end(body);
  });
}

beforeAll(async () => {
  folder = scratchFolder("reckon-webhook");
  file("maps.js", MODULE);
  file("all.js", 'import maps from "./maps.js"; export default maps();');
  file("one.js", 'import maps from "./maps.js"; export default maps(["stamp.example.com"]);');
  kube = await startKube();
});
afterEach(async () => {
  await Promise.all(running.splice(0).map((process) => process.kill()));
  for (const kind of ["Mutating", "Validating"]) await kube.api.delete(registration(kind));
});
afterAll(() => Promise.all([kube?.stop(), folder?.remove()]));

test("with no flags and no bus, the API server gets patches and refusals, and a hang follows the failure policy", async () => {
  const { ready, probe } = await start();
  await ready();
  await stamped();
  await expect.poll(() => kube.api.create(map("deny")).catch(String)).toMatch(/403.*No maps today/);
  await Promise.all([
    expect(kube.api.create(map("hang"))).rejects.toThrow(/gave no answer within 2700 ms/),
    expect(kube.api.create(map("lax"))).resolves.toMatchObject({ kind: "ConfigMap" }),
  ]);
  const metrics = await (await probe("/metrics")).text();
  expect(metrics).toContain('reckon_webhook_reviews_total{webhook="/hang.example.com",result="timeout"} 1');
  expect(metrics).toContain('controller_runtime_webhook_requests_in_flight{webhook="/hang.example.com"} 0');
  expect(metrics).toContain('reckon_webhook_registered{cluster="default"} 1');
});

test("a review is answered in its own version, what is no review is refused, and SIGTERM lets a review finish", async () => {
  const { ready, tlsPort, process } = await start();
  await ready();
  const ca = await bundle();
  for (const apiVersion of ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"]) {
    const { body } = await post(tlsPort, ca, review(apiVersion));
    expect(body).toMatchObject({ apiVersion, response: { uid: "u1", allowed: true, patchType: "JSONPatch" } });
    expect(JSON.parse(atob(body.response.patch))).toEqual([{ op: "add", path: "/data/stamped", value: "yes" }]);
  }
  const huge = " ".repeat(7 * 1024 * 1024 + 1);
  for (const [code, message, text, options] of [
    [400, /not JSON/, "{"],
    [400, /not an AdmissionReview/, "null"],
    [400, /apiVersion/, review("admission.k8s.io/v2")],
    [400, /request/, '{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"}'],
    [404, /There are: \/stamp/, review(), { path: "/other" }],
    [405, /POST/, undefined, { method: "GET" }],
    [413, /7 MiB/, huge],
    [413, /7 MiB/, huge, { headers: { "transfer-encoding": "chunked" } }],
    [415, /application\/json/, review(), { headers: { "content-type": "text/plain" } }],
  ] as const) {
    const { status, body } = await post(tlsPort, ca, text, options);
    expect([status, body.response]).toMatchObject([
      code,
      { allowed: false, status: { code, message: expect.stringMatching(message) } },
    ]);
  }

  const slow = post(tlsPort, ca, review(undefined, { gate: join(folder.path, "open") }));
  await expect.poll(() => process.metric("controller_runtime_webhook_requests_in_flight")).toBe(1);
  process.signal("SIGTERM");
  await expectProblem(process, /^Draining$/);
  file("open", "");
  expect((await slow).body.response.allowed).toBe(true);
  expect((await process.exited).code).toBe(0);
});

test("registration waits for the API server, is repaired, and follows the configuration", async () => {
  await kube.stopApiServer();
  const first = await start();
  await expect.poll(async () => (await first.probe("/readyz")).text()).toMatch(/Cannot register.*no answer/);
  await kube.startApiServer();
  await first.ready();

  const untouched = await kube.api.get(registration("Validating"));
  const broken = await kube.api.get(registration());
  const matchConditions = [{ name: "mine", expression: "true" }];
  Object.assign(broken.webhooks[0], { clientConfig: { url: "https://127.0.0.1:1" }, matchConditions });
  await kube.api.patch(registration(), { webhooks: broken.webhooks });
  await waitFor("the repair", bundle);
  await stamped();
  expect((await kube.api.get(registration())).webhooks[0].matchConditions).toEqual(matchConditions);
  expect(await kube.api.get(registration("Validating"))).toEqual(untouched);
  await first.process.stop();
  expect(first.process.logs.filter(({ msg }) => msg === "Registered")).toHaveLength(3);
  expect(first.process.logs.map(({ msg }) => msg).join()).toMatch(/stamp.example.com covers kube-system.*`skip`/);

  const second = await start([], "one");
  await second.ready();
  await stamped();
  expect((await kube.api.get(registration())).webhooks).toHaveLength(1);
  expect(await kube.api.get(registration("Validating"))).toBeUndefined();
  await second.process.stop();
  expect((await launch(["--unregister"]).exited).code).toBe(0);
  expect(await kube.api.get(registration())).toBeUndefined();
});

test("the generated account says what to apply, fills a registration, and empties one that it may not delete", async () => {
  const { name } = registration().metadata;
  const site = { name: name.replace(/-webhook$/, ""), namespace: "default" };
  await kube.api.apply(accountFor(site, "webhook", registrationPermissions(site.name)));
  const kubeconfig = kube.kubeconfigFor({ token: await kube.serviceAccountToken("default", name) });
  const service = launch([], "one", kubeconfig);
  await expect.poll(async () => (await service.problems()).join()).toContain("Apply the output of `reckon manifests`");

  await kube.api.create(registration());
  await service.ready();
  await stamped();
  await service.stop();
  expect((await launch(["--unregister"], "one", kubeconfig).exited).code).toBe(0);
  expect((await kube.api.get(registration())).webhooks).toBeUndefined();
});

test("the generated account points a CRD's conversion at the service, which refuses what is no ConversionReview", async () => {
  const name = "databases.example.com";
  await kube.api.apply(accountFor({ name: "stores", namespace: "default" }, "webhook", conversionPermissions([name])));
  const kubeconfig = kube.kubeconfigFor({ token: await kube.serviceAccountToken("default", "stores-webhook") });
  file("stores.js", `export { default } from ${JSON.stringify(join(import.meta.dirname, "../fixtures/database.ts"))};`);
  const service = launch([], "stores", kubeconfig);
  await expect.poll(async () => (await service.problems()).join()).toContain(`There is no CRD ${name}`);

  const webhook = { service: { namespace: "default", name: "absent", port: 443 } };
  const [crd] = crdsFor({ plans: [planController(database)] }, { webhook });
  await kube.installCrds(crd);
  await service.ready();
  const { url, caBundle, ...rest } = (await kube.api.get(crd)).spec.conversion.webhook.clientConfig;
  const { port, pathname: path } = new URL(url);
  expect([path, rest]).toEqual([`/convert/${name}`, {}]);

  const db = { apiVersion: "example.com/v1beta1", kind: "Database", metadata: { name: "a" }, spec: { size: "1Gi" } };
  const send = (body) => post(port, atob(caBundle), body, { path });
  const conversion = (desiredAPIVersion, objects) =>
    JSON.stringify({
      apiVersion: crd.apiVersion,
      kind: "ConversionReview",
      request: { uid: "u1", desiredAPIVersion, objects },
    });
  expect((await send(conversion("example.com/v2", [db]))).body.response).toMatchObject({
    uid: "u1",
    convertedObjects: [{ apiVersion: "example.com/v2", spec: { storage: { gigabytes: 1 } } }],
  });
  for (const [code, message, text] of [
    [400, /not a ConversionReview/, review()],
    [400, /converts Database, and got ConfigMap/, conversion("example.com/v2", [map("stamp")])],
    [200, /no version example.com\/v9/, conversion("example.com/v9", [db])],
  ] as const) {
    const { status, body } = await send(text);
    expect([status, body.response.result]).toEqual([
      code,
      { status: "Failure", message: expect.stringMatching(message) },
    ]);
  }
  expect(await service.metric("reckon_webhook_reviews_total", { result: "converted" })).toBe(1);
});

test("replicas behind a Service share one authority, and an ageing one is replaced without a failed call", async () => {
  const port = await freePort();
  const spec = { type: "ExternalName", externalName: "localhost" };
  await kube.api.apply({ apiVersion: "v1", kind: "Service", metadata: { name: "hooks" }, spec });
  const flags = ["--service", `default/hooks:${port}`, "--tls-secret", "default/hooks-ca"];
  const replicas = await Promise.all([start([...flags, "--tls-port", String(port)]), start(flags)]);
  await Promise.all(replicas.map(({ ready }) => ready()));
  await stamped();
  const ca = await bundle();
  expect(certificatesIn(ca)).toHaveLength(1);
  for (const { tlsPort } of replicas) expect((await post(tlsPort, ca, review())).status).toBe(200);

  const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "hooks-ca" } };
  const old = await createAuthority(Date.now() - 9 * 365 * 86_400_000);
  await kube.api.patch(secret, { data: { "ca.crt": btoa(old.cert), "ca.key": btoa(old.key) } });
  const authority = async () => atob((await kube.api.get(secret)).data["ca.crt"]);
  const servesUnder =
    (ca) =>
    ({ tlsPort }) =>
      post(tlsPort, ca, review(), { headers: { connection: "close" } });
  const isRenewed = async (ca) =>
    ca !== old.cert &&
    Promise.all(replicas.map(servesUnder(ca))).then(
      () => true,
      () => false,
    );
  while (!(await isRenewed(await authority()))) {
    expect((await kube.api.create(map("stamp"))).data.stamped).toBe("yes");
    for (const replica of replicas) await servesUnder(await bundle())(replica);
  }
  const renewed = await authority();
  expect([old.cert, ca]).not.toContain(renewed);
  for (const { tlsPort } of replicas) expect((await post(tlsPort, renewed, review())).status).toBe(200);
});

test("certificate files are reloaded after a symlink swap, and a broken pair keeps the old one in use", async () => {
  const path = (...parts) => join(folder.path, ...parts);
  function mount(version, ca, { cert, key }) {
    mkdirSync(path(version));
    for (const [name, text] of Object.entries({ ca, cert, key }))
      file(`${version}/${name}`, `\uFEFF${text.replaceAll("\n", "\r\n")}`);
    symlinkSync(version, path("next"));
    renameSync(path("next"), path("data"));
  }
  const [a, b] = [await createCertificateAuthority(), await createCertificateAuthority()];
  const [pairA, pairB] = [await a.issueServer(), await b.issueServer()];
  const flags = ["ca", "cert", "key"].flatMap((name) => [`--tls-${name}`, path("data", name)]);
  mount("v1", a.caPem, pairA);
  const { process, tlsPort } = await start(flags);
  await stamped();

  mount("v2", b.caPem, { ...pairB, key: pairA.key });
  await process.waitForLog(/Keeping the certificate in use: .* is not the key of/);
  expect((await post(tlsPort, a.caPem, review())).status).toBe(200);
  expect((await launch(flags).exited).code).toBe(2);

  mount("v3", b.caPem, pairB);
  await waitFor("the new certificate", () => post(tlsPort, b.caPem, review()));
  expect(certificatesIn(await bundle())).toEqual(certificatesIn(b.caPem + a.caPem));
});

test("--no-register leaves the cluster alone", async () => {
  await (await start(["--no-register"])).ready();
  expect(await kube.api.get(registration())).toBeUndefined();
});
