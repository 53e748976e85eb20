import { defineController, defineKind, kinds } from "kube-reckon";
import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { registrationManifests, registrationWarnings } from "../../../libs/tooling/manifests/registration.js";

const SITE = { name: "demo", namespace: "shop" };
const Site = defineKind({ apiVersion: "example.com/v1", kind: "Site", plural: "sites", namespaced: true });
const Theirs = defineKind({ ...Site, kind: "Theirs", plural: "theirs", external: true });

function configOf(systemNamespaces, webhook, cluster = "default") {
  const webhooks = [{ name: "a.example.com", rules: [{ operations: ["CREATE"] }], admit() {}, ...webhook }];
  const plans = [planController(defineController({ name: "a", for: Site, webhooks, reconcile() {} }), { cluster })];
  const clusters = new Map([["far", { kubeconfig: "far.yaml" }]]);
  return { name: "demo", plans, clusters, webhooks: { systemNamespaces } };
}

test.each([
  [undefined, { kind: kinds.ConfigMap }, /covers kube-system and its own namespace.*`webhooks.systemNamespaces`/],
  [undefined, { kind: kinds.Pod }, /covers kube-system, so/],
  [undefined, { kind: Theirs }, /covers kube-system/],
  [undefined, { kind: kinds.Pod, failurePolicy: "Ignore" }, undefined],
  [undefined, { kind: kinds.Node }, undefined],
  [undefined, { kind: Site }, undefined],
  ["cover", { kind: kinds.Pod }, undefined],
  ["skip", { kind: kinds.Pod }, /a.example.com is not called in kube-system, kube-node-lease, shop\..*cover/],
  ["skip", { kind: kinds.Namespace }, /not called for the Namespaces kube-system/],
  ["skip", { kind: Site }, undefined],
])("what is said of a webhook's namespaces, case %#", (choice, webhook, said) => {
  expect(registrationWarnings(configOf(choice, webhook), SITE)).toEqual(said ? [expect.stringMatching(said)] : []);
});

test("another cluster has no namespace of the webhook's own to skip", () => {
  const config = configOf("skip", { kind: kinds.Pod }, "far");
  const [{ webhooks }] = registrationManifests(config, SITE, config.plans, { url: "https://hooks.example.com" });
  for (const text of [webhooks[0].matchConditions[0].expression, ...registrationWarnings(config, SITE)]) {
    expect(text).toContain("kube-node-lease");
    expect(text).not.toContain("shop");
  }
});
