import fc from "fast-check";
import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import controller from "../../../libs/controllers/registry-deployment/index.js";
import { normalise } from "../../../libs/controllers/registry-deployment/normalise.js";
import { Registry } from "../../../libs/controllers/registry-deployment/registry.js";
import { deployment, registry, REGISTRY_SETTINGS } from "./objects.js";

async function settled(objects, settings = {}) {
  const kit = testController(controller, { objects, settings: { ...REGISTRY_SETTINGS, ...settings } });
  await kit.settle();
  return kit;
}
const statusOf = (kit) => kit.get(Registry, "r").status;
const reasons = (kit) => statusOf(kit).conditions.map(({ reason }) => reason);
const templateOf = (kit, name = "r-deployment") => kit.get(kinds.Deployment, name).spec.template;
const foreign = { ownerReferences: [{ apiVersion: "v1", kind: "Other", name: "o", uid: "o", controller: true }] };

test.each([
  ["a single candidate", [deployment("old", "r", "r")], "old"],
  ["the usual name among several", [deployment("a", "r"), deployment("r-deployment", "r")], "r-deployment"],
  ["a new one beside several others", [deployment("a", "r"), deployment("b", "r")], "r-deployment"],
  ["none with a foreign owner", [deployment("a", "r", "registry", foreign)], "r-deployment"],
  ["none without the container", [deployment("a", "r", "other")], "r-deployment"],
  [
    "none that is being deleted",
    [deployment("a", "r", "r", { deletionTimestamp: "2025-01-01T00:00:00Z" })],
    "r-deployment",
  ],
])("a registry takes %s", async (_, deployments, name) => {
  const kit = await settled([registry("r"), ...deployments]);
  expect(statusOf(kit).managedResources).toEqual([{ kind: "Deployment", name, namespace: "default" }]);
  expect(templateOf(kit, name).spec.containers).toMatchObject([{ name: "registry", image: "registry-mem:2" }]);
});

test("an adopted Deployment gets no owner, is repaired whatever its labels, and goes with the registry", async () => {
  const old = deployment("old", "r");
  const kit = await settled([registry("r"), old]);
  expect(kit.create(deployment("bystander", "r")).enqueued).toEqual([]);
  kit.update(old, { metadata: { labels: { app: "other" } }, spec: { replicas: 7 } });
  await kit.settle();
  const { metadata, spec } = kit.get(kinds.Deployment, "old");
  expect([metadata.ownerReferences, metadata.labels.app, spec.replicas]).toEqual([undefined, "r", 1]);
  kit.delete(registry("r"));
  await kit.settle();
  expect(kit.list(kinds.Deployment)).toMatchObject([{ metadata: { name: "bystander" } }]);
});

test("a candidate's change is noticed before the status that tracks it has arrived", () => {
  const objects = [registry("r"), deployment("old", "r")];
  const kit = testController(controller, { objects, settings: REGISTRY_SETTINGS, resumed: true });
  expect(kit.update(objects[1], { spec: { replicas: 7 } }).enqueued).toMatchObject([{ key: "default/r" }]);
});

test("conditions follow the Deployment from start to failure", async () => {
  const kit = await settled([registry("r")]);
  const ready = (readyReplicas) => kit.update(deployment("r-deployment", "r"), { status: { readyReplicas } });
  expect(reasons(kit)).toEqual(["Initializing"]);
  ready(1);
  await kit.advance("1m");
  expect(reasons(kit)).toEqual(["Reconciled"]);
  kit.update(registry("r"), { spec: { deployment: { replicas: 2 } } });
  await kit.step();
  expect(statusOf(kit).conditions).toMatchObject([
    { reason: "Reconciling", lastTransitionTime: "2025-01-01T00:01:00Z" },
  ]);
  ready(0);
  await kit.settle();
  expect(reasons(kit)).toEqual(["Error", "ReadinessProbeFailed"]);
});

test.each(["SQL", "constructor", "kafkasql"])(
  "persistence %s with no image stops a create, but no other edit",
  async (persistence) => {
    const settings = { images: { mem: "mem", sql: "sql", kafkasql: "" } };
    const broken = registry("r", { replicas: 3 }, { persistence });
    const fresh = await settled([broken], settings);
    expect([fresh.list(kinds.Deployment), reasons(fresh)]).toEqual([[], ["Error", "InvalidPersistenceOption"]]);
    const { spec } = (await settled([broken, deployment("old", "r")], settings)).get(kinds.Deployment, "old");
    expect([spec.replicas, spec.template.spec.containers[0].image]).toEqual([3, "old"]);
  },
);

test("pod labels and annotations are never removed, and app cannot be overridden", async () => {
  const metadata = { labels: { app: "other", "apicur.io/type": "mine" }, annotations: { a: "1" } };
  const kit = await settled([registry("r", { metadata })]);
  expect(templateOf(kit).metadata.labels).toMatchObject({ app: "r", "apicur.io/type": "mine" });
  kit.update(registry("r"), { spec: { deployment: { metadata: { annotations: { a: null, b: "2" } } } } });
  await kit.settle();
  expect(templateOf(kit).metadata.annotations).toEqual({ a: "1", b: "2" });
});

test("a registry that is being deleted gets no writes, and an unknown pull policy only a warning", async () => {
  const leaving = { ...registry("r"), metadata: { name: "r", deletionTimestamp: "2025-01-01T00:00:00Z" } };
  expect((await settled([leaving])).runs).toMatchObject([{ outcome: "done", writes: [] }]);
  const kit = await settled([registry("r")], { imagePullPolicy: "always" });
  expect(templateOf(kit).spec.containers[0].imagePullPolicy).toBeUndefined();
  expect(kit.logs).toContainEqual(expect.objectContaining({ level: "warn" }));
});

test("a name that is taken ends in backoff, and the other Deployment is left alone", async () => {
  const kit = await settled([registry("r"), deployment("r-deployment", "other")]);
  expect(kit.runs.at(-1).outcome).toBe("retry");
  expect(templateOf(kit).spec.containers[0].image).toBe("old");
});

test("normalising drops empty values, but no empty object and nothing inside matchLabels", () =>
  expect(
    normalise({
      a: { matchLabels: {}, b: [] },
      c: { matchLabels: { d: "" } },
      e: [{ f: "", g: 0, h: null }],
      values: [""],
    }),
  ).toEqual({ a: {}, c: { matchLabels: { d: "" } }, e: [{ g: 0 }], values: [""] }));

test("whatever is edited on either side, the pod comes to mirror the registry and then rests", () => {
  const blank = (...values) => fc.constantFrom("", ...values);
  const toleration = fc.record(
    { key: blank("a", "b"), value: blank("v"), tolerationSeconds: fc.constantFrom(0, 5) },
    { requiredKeys: [] },
  );
  const affinity = fc.constantFrom(
    null,
    {},
    { podAffinity: { terms: [] } },
    { nodeAffinity: { terms: [{ key: "a" }] } },
  );
  const side = fc.record({ tolerations: fc.option(fc.array(toleration, { maxLength: 2 })), affinity });
  const property = fc.asyncProperty(side, side, async (wanted, byHand) => {
    const kit = await settled([registry("r", wanted)]);
    kit.update(deployment("r-deployment", "r"), { spec: { template: { spec: byHand } } });
    const runs = await kit.advance("1h");
    expect(runs.flatMap(({ writes }) => writes).length).toBeLessThanOrEqual(1);
    const { tolerations, affinity } = templateOf(kit).spec;
    expect(normalise({ tolerations, affinity })).toEqual(normalise(wanted));
  });
  return fc.assert(property, { seed: 1, numRuns: 60 });
});
