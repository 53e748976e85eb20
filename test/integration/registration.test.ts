// Where a real API server calls the webhooks, and how the registrar shares a registration with others.
import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { defineController, defineKind, kinds } from "kube-reckon";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { KubeClient } from "../../libs/cluster/client.js";
import { planController } from "../../libs/core/controller/plan.js";
import { quietLog } from "../../libs/inspect/replay/quiet-log.js";
import { crdsFor } from "../../libs/tooling/manifests/crds.js";
import { formatYaml } from "../../libs/tooling/manifests/manifest.js";
import { endpointsOf, registrationManifests } from "../../libs/tooling/manifests/registration.js";
import { findPrograms, startKube } from "../../libs/tooling/stack/index.js";
import { Registrar } from "../../services/webhook/registrar.js";

const SITE = { name: "demo", namespace: "shop" };
// No such Service exists, so every call fails, as in an outage.
const address = { service: { namespace: "shop", name: "demo-webhook", port: 443 } };
const Site = defineKind({ apiVersion: "example.com/v1", kind: "Site", plural: "sites", namespaced: true });
const REGISTRATION = {
  apiVersion: "admissionregistration.k8s.io/v1",
  kind: "MutatingWebhookConfiguration",
  metadata: { name: "demo-webhook" },
};
const notIn = (key, ...values) => ({ key, operator: "NotIn", values });
const AKS = [notIn("control-plane", "true"), notIn("kubernetes.azure.com/managedby", "aks")];
const OWN_NAMESPACE = notIn("kubernetes.io/metadata.name", "shop");
const [OPT_OUT, CONDITION] = [notIn("admin.example.com/skip", "true"), { name: "admins", expression: "true" }];

let kube;

/** One version of a project: `sync` is one check by its webhook service, and `apply` is its deploy. */
function release(systemNamespaces, ...declared) {
  const webhooks = declared.map((one) => ({
    name: `${one.kind.plural}.example.com`,
    rules: [{ operations: ["CREATE"] }],
    admit() {},
    ...one,
  }));
  const plans = [planController(defineController({ name: "demo", for: Site, webhooks, reconcile() {} }))];
  const registrar = new Registrar({
    installation: "demo",
    client: new KubeClient("default", { kubeconfig: kube.kubeconfig }),
    endpoints: endpointsOf(plans),
    kinds: [],
    address,
    systemNamespaces,
    log: quietLog,
    signal: new AbortController().signal,
  });
  const printed = registrationManifests({ name: "demo", webhooks: { systemNamespaces } }, SITE, plans, address);
  async function apply(...flags) {
    const [{ kubectl }, file] = [await findPrograms(["kubectl"]), join(kube.dir, "printed.yaml")];
    writeFileSync(file, formatYaml(printed));
    const common = ["--kubeconfig", kube.kubeconfig, "--cache-dir", kube.dir, "--validate=false"];
    await promisify(execFile)(kubectl, ["apply", "-f", file, ...common, ...flags]);
  }
  return { plans, apply, sync: () => registrar.sync([]) };
}

const stored = () => kube.api.get(REGISTRATION);
const entry = async () => (await stored()).webhooks[0];
async function edit(manager, change) {
  const registration = await stored();
  change(registration.webhooks[0], registration);
  const path = `/apis/${REGISTRATION.apiVersion}/mutatingwebhookconfigurations/demo-webhook?fieldManager=${manager}`;
  expect((await kube.request("PUT", path, registration)).status).toBe(200);
}
const add = (selector, ...expressions) =>
  (selector.matchExpressions = [...(selector.matchExpressions ?? []), ...expressions]);
async function expectNoUpdate({ sync }) {
  const before = await stored();
  await sync();
  expect(await stored()).toEqual(before);
}

beforeAll(async () => {
  kube = await startKube();
  await kube.api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "shop" } });
});
afterEach(() => kube.api.delete(REGISTRATION));
afterAll(() => kube?.stop());

test("with `skip`, an outage blocks neither the system's namespaces nor its own, but for the project's kinds", async () => {
  const hooks = [
    { kind: kinds.ConfigMap },
    { kind: Site },
    { kind: kinds.Namespace, rules: [{ operations: ["UPDATE"] }] },
  ];
  const skipping = release("skip", ...hooks);
  await kube.installCrds(crdsFor(skipping));
  const NAMESPACES = ["default", "kube-node-lease", "kube-system", "shop"];
  async function blocked(write) {
    const answers = await Promise.all(NAMESPACES.map((namespace) => write(namespace).then(() => "", String)));
    expect(answers.filter((text) => text && !text.includes("failed calling webhook"))).toEqual([]);
    return NAMESPACES.filter((_, index) => answers[index]);
  }
  const create = ({ apiVersion, kind }) =>
    blocked((namespace) => kube.api.create({ apiVersion, kind, metadata: { generateName: "a", namespace } }));
  const label = (name) =>
    kube.api.patch({ apiVersion: "v1", kind: "Namespace", metadata: { name } }, { metadata: { labels: { a: "b" } } });

  await skipping.apply();
  await expect.poll(() => create(kinds.ConfigMap)).toEqual(["default"]);
  expect([await create(Site), await blocked(label)]).toEqual([NAMESPACES, ["default"]]);
  await expectNoUpdate(skipping);

  await release("cover", ...hooks).sync();
  await expect.poll(() => create(kinds.ConfigMap)).toEqual(NAMESPACES);
  await skipping.sync();
  await expect.poll(() => create(kinds.ConfigMap)).toEqual(["default"]);
});

test("others' exclusions stay with no update, while the code's own selectors follow the code", async () => {
  const first = release(undefined, { kind: kinds.Pod, labels: "tier=web,!legacy" });
  await first.sync();
  await edit("admin", (one) => {
    add(one.namespaceSelector, ...AKS);
    add(one.objectSelector, OPT_OUT);
    one.matchConditions = [CONDITION];
  });
  await expectNoUpdate(first);

  await release("skip", { kind: kinds.Pod, labels: "env in (a,b)" }).sync();
  const { namespaceSelector, objectSelector, matchConditions } = await entry();
  expect([namespaceSelector, objectSelector, matchConditions]).toEqual([
    { matchExpressions: AKS },
    { matchExpressions: [OPT_OUT, { key: "env", operator: "In", values: ["a", "b"] }] },
    [CONDITION, expect.objectContaining({ name: "kube-reckon/system-namespaces" })],
  ]);

  await first.sync();
  await edit("admin", (one) => (one.objectSelector.matchLabels.tier = "db"));
  await first.sync();
  const repaired = await entry();
  expect([repaired.namespaceSelector, repaired.objectSelector, repaired.matchConditions]).toEqual([
    { matchExpressions: [...AKS, OWN_NAMESPACE] },
    { matchLabels: { tier: "web" }, matchExpressions: [OPT_OUT, { key: "legacy", operator: "DoesNotExist" }] },
    [CONDITION],
  ]);
});

test("the selectors of a release that kept no record are replaced, also when it sets them during an upgrade", async () => {
  await release(undefined, { kind: kinds.Pod, name: "a.example.com", labels: "old=1,!legacy" }).sync();
  await edit("admissionsenforcer", (one, { metadata }) => {
    delete metadata.annotations;
    add(one.namespaceSelector, ...AKS);
  });
  const next = release(undefined, { kind: kinds.ConfigMap, name: "a.example.com", labels: "new=1" });
  const selectors = async () => [(await entry()).namespaceSelector, (await entry()).objectSelector];
  await next.sync();
  expect(await selectors()).toEqual([{ matchExpressions: AKS }, { matchLabels: { new: "1" } }]);

  await edit("reckon", (one) => (one.objectSelector = { matchLabels: { old: "1" } }));
  await next.sync();
  expect(await selectors()).toEqual([{ matchExpressions: AKS }, { matchLabels: { new: "1" } }]);
});

test.each([
  ["client", []],
  ["server", ["--server-side", "--field-manager=helm"]],
])("%s-side applies keep others' exclusions, and meet no conflict after a rollout", async (_, flags) => {
  const [first, second, third] = [1, 2, 3].map((timeoutSeconds) =>
    release("skip", { kind: kinds.Pod, timeoutSeconds }, { kind: kinds.Secret, labels: `v${timeoutSeconds}=yes` }),
  );
  await first.apply(...flags);
  await edit("admissionsenforcer", (one) => add(one.namespaceSelector, ...AKS));
  await edit("admin", (one) => (add(one.objectSelector, OPT_OUT), one.matchConditions.push(CONDITION)));

  // Until the old Pods have gone, they put back what their code says.
  await second.apply(...flags);
  await first.sync();
  expect((await stored()).webhooks[1].objectSelector).toEqual({ matchLabels: { v1: "yes" } });
  await second.sync();
  await third.apply(...flags);
  await expectNoUpdate(third);
  const [pods, secrets] = (await stored()).webhooks;
  expect(pods).toMatchObject({
    timeoutSeconds: 3,
    namespaceSelector: { matchExpressions: AKS },
    objectSelector: { matchExpressions: [OPT_OUT] },
    matchConditions: expect.arrayContaining([CONDITION]),
  });
  expect(secrets.objectSelector).toEqual({ matchLabels: { v3: "yes" } });
});
