import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { kinds } from "kube-reckon";
import { startTestStack } from "kube-reckon/testing";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Cluster } from "../../libs/controllers/machine-validity/kinds.js";
import { Registry } from "../../libs/controllers/registry-deployment/registry.js";
import { OPERATION, Shoot } from "../../libs/controllers/shoot-schedule/shoot.js";
import { readManifests, startReckon } from "../../libs/tooling/stack/index.js";
import { idle } from "../support/idle.js";
import { recordedBy } from "../support/recorded.js";
import * as make from "../unit/controllers/objects.js";

const root = resolve(import.meta.dirname, "../..");
const NAME = "built-ins";
const UPSTREAM = resolve(root, "../shared/upstream-crds");
const shoots = (name, seedName, flow) => ({
  use: "shoot-schedule",
  name,
  settings: { seedName, version: "v1", servedAsCrd: true, flow },
});

let stack, folder, config, reckon;

beforeAll(async () => {
  folder = mkdtempSync(join(tmpdir(), "reckon-controllers-"));
  writeFileSync(
    join(folder, "failing.mjs"),
    'export default (_, type) => { if (type !== "Delete") throw new Error("boom"); };',
  );
  const controllers = [
    { use: "machine-validity", settings: { operatorVersion: "v2" } },
    { use: "node-resources" },
    { use: "node-critical-components", settings: { backoff: "200ms" } },
    { use: "registry-deployment", settings: make.REGISTRY_SETTINGS },
    shoots("shoots", "east", join(root, "examples/shoot-flow/flow.js")),
    shoots("failing-shoots", "broken", "./failing.mjs"),
  ];
  writeFileSync((config = join(folder, "reckon.yaml")), JSON.stringify({ name: NAME, controllers }));
  stack = await startTestStack({ crds: join(root, "deploy/crds") });
  await stack.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "openshift-machine-api" } });
  reckon = await stack.run(config);
});

afterAll(async () => {
  await stack?.stop();
  rmSync(folder, { recursive: true, force: true });
});

const setStatus = (object, status) => stack.patch(object, { status }, { subresource: "status" });
const eventsAbout = async (name) => (await stack.list(kinds.Event)).filter((one) => one.involvedObject.name === name);

test("the API server calls the webhook, and the Node ends at 100 CPUs and 100Gi", async () => {
  const webhook = startReckon(["webhook", "--config", config, "--port", "0", "--tls-port", "0"], { env: stack.env });
  onTestFinished(() => webhook.stop());
  const real = { cpu: "4", memory: "8Gi", pods: "110" };
  const inflated = { cpu: "100", memory: "100Gi", pods: "110" };
  const statusOf = async (name) => (await stack.get(kinds.Node, name)).status;

  // The API server takes a moment to use a new registration, so report as a kubelet would until it does.
  const reporting = make.node("reporting", { labels: make.DEV_NODE });
  await stack.apply(reporting);
  const report = () => setStatus(reporting, { capacity: real, allocatable: real }).then(() => statusOf("reporting"));
  await expect.poll(report).toMatchObject({ capacity: inflated, allocatable: inflated });

  // Nothing writes this Node's status but the controller's empty patch.
  await stack.apply(make.node("other", { status: { capacity: real } }));
  await stack.apply(make.node("dev", { labels: make.DEV_NODE, status: { capacity: real } }));
  await expect.poll(() => statusOf("dev")).toMatchObject({ capacity: inflated, allocatable: inflated });
  expect((await statusOf("other")).capacity).toEqual(real);
});

test("a tainted Node is freed only after its last critical Pod is ready, and repeats are counted on one Event", async () => {
  const pods = ["first", "last"].map((name) => make.criticalPod(name, "new", false));
  const setReady = (pod) => setStatus(pod, { conditions: [{ type: "Ready", status: "True" }] });
  const taintKeys = async () => (await stack.get(kinds.Node, "new")).spec.taints.map(({ key }) => key);
  const waitingFor = async (list) => (await eventsAbout("new")).filter(({ message }) => message.endsWith(`: ${list}`));

  // Pods and Nodes arrive on separate watches. Once a later Pod holds a Node back, these two have arrived as well.
  await stack.apply([...pods, make.criticalPod("probe", "probe", false)]);
  const registerProbe = async () => {
    const probe = make.node("probe", { taints: [make.TAINT] });
    await stack.delete(probe);
    await stack.apply(probe);
    return eventsAbout("probe");
  };
  await expect.poll(registerProbe).toContainEqual(expect.objectContaining({ type: "Warning" }));

  await stack.apply(make.node("new", { taints: [make.TAINT, { key: "theirs", effect: "NoSchedule" }] }));
  await expect.poll(() => waitingFor("kube-system/first, kube-system/last")).toHaveLength(1);

  await setReady(pods[0]);
  await expect.poll(async () => (await waitingFor("kube-system/last"))[0]?.count ?? 0).toBeGreaterThanOrEqual(3);
  expect(await waitingFor("kube-system/last")).toMatchObject([
    { reason: "UnreadyNodeCriticalPods", source: { component: "node-critical-components-controller" } },
  ]);
  expect(await taintKeys()).toContain(make.TAINT.key);

  await setReady(pods[1]);
  await expect.poll(taintKeys).not.toContain(make.TAINT.key);
  expect(await taintKeys()).toContain("theirs");
  await expect
    .poll(() => eventsAbout("new"))
    .toContainEqual(expect.objectContaining({ reason: "NodeCriticalComponentsReady" }));
});

describe("shoot-schedule", () => {
  const lastOperation = async (name) => (await stack.get(Shoot, name))?.status?.lastOperation;

  test("the example flow publishes a ConfigMap, obeys the operation annotation, and cleans up", async () => {
    const [shoot] = await readManifests(join(root, "examples/shoot-flow/shoot.yaml"));
    await stack.apply(shoot);
    await expect.poll(() => lastOperation("checkout")).toMatchObject({ type: "Create", state: "Succeeded" });
    expect((await stack.get(kinds.ConfigMap, "checkout.info")).data.technicalID).toBe("shoot--default--checkout");

    await stack.patch(shoot, { metadata: { annotations: { [OPERATION]: "reconcile" } } });
    await expect.poll(() => lastOperation("checkout")).toMatchObject({ type: "Reconcile", state: "Succeeded" });
    expect((await stack.get(Shoot, "checkout")).metadata.annotations).toBeUndefined();

    await stack.delete(shoot);
    await expect.poll(() => stack.get(Shoot, "checkout")).toBeUndefined();
    expect(await stack.get(kinds.ConfigMap, "checkout.info")).toBeUndefined();
    const reasons = async () => [...new Set((await eventsAbout("checkout")).map(({ reason }) => reason))].sort();
    await expect.poll(reasons).toEqual(["Deleted", "Deleting", "Reconciled", "Reconciling"]);
  });

  test("a confined Shoot waits for its window across a restart", async () => {
    const recorded = recordedBy(stack.env, NAME);
    const daily = (ms) => `${new Date(ms).toISOString().slice(11, 19).replaceAll(":", "")}+0000`;
    /** Creates a Shoot, and gives the time at which its window begins. */
    async function confine(name, leadMs) {
      const beginMs = Math.ceil((Date.now() + leadMs) / 1000) * 1000;
      // The last quarter of an hour does not count, so this window is three seconds long.
      const timeWindow = { begin: daily(beginMs), end: daily(beginMs + 903_000) };
      await stack.apply(make.shoot(name, { maintenance: { confineSpecUpdateRollout: true, timeWindow } }));
      await expect.poll(() => lastOperation(name)).toMatchObject({ type: "Create", state: "Succeeded" });
      return beginMs;
    }
    const timer = () => recorded.timer("shoots", "default/later");
    const sleeping = async () =>
      (await recorded.members()).find(({ service }) => service === "reconciler")?.controllers.shoots?.sleeping;

    const laterMs = await confine("later", 3_600_000);
    await expect.poll(async () => (await timer())?.dueAtMs ?? 0).toBeGreaterThanOrEqual(laterMs);
    await idle({ recorded }, "shoots");
    await reckon.stop();
    const stored = await timer();
    expect(stored.dueAtMs).toBeLessThan(laterMs + 60_000);
    reckon = await stack.run(config);
    await expect.poll(sleeping).toBeGreaterThan(0);

    const soonMs = await confine("soon", 4000);
    await expect.poll(() => lastOperation("soon")).toMatchObject({ type: "Reconcile", state: "Succeeded" });
    expect(Date.parse((await lastOperation("soon")).lastUpdateTime)).toBeGreaterThanOrEqual(soonMs);
    expect(await timer()).toEqual(stored);
    expect(await lastOperation("later")).toMatchObject({ type: "Create" });
  });

  test("deleting a failing Shoot does not wait for its backoff", async () => {
    const shoot = make.shoot("failing", { seedName: "broken" });
    const recorded = recordedBy(stack.env, NAME);
    await stack.apply(shoot);
    await expect.poll(() => lastOperation("failing")).toMatchObject({ state: "Error", description: "boom" });
    // Each new generation runs at once and fails again. After 16 failures the backoff outlasts this test's waits.
    const failAgain = async () => {
      await stack.patch(shoot, { spec: { edited: String(Math.random()) } });
      return (await recorded.timer("failing-shoots", "default/failing"))?.attempt ?? 0;
    };
    await expect.poll(failAgain).toBeGreaterThanOrEqual(16);

    await stack.delete(shoot);
    await expect.poll(() => stack.get(Shoot, "failing")).toBeUndefined();
  });
});

// The upstream CRDs replace ours of the same names, so they come last.
describe.each(["our", ...(existsSync(UPSTREAM) ? ["the upstream"] : [])])("on %s CRDs", (whose) => {
  const isOurs = whose === "our";
  beforeAll(async () => {
    if (!isOurs)
      await stack.apply((await readManifests(UPSTREAM)).filter(({ kind }) => kind === "CustomResourceDefinition"));
  });

  test("machine-validity follows the Machines, and keeps other controllers' conditions", async () => {
    const status = async () => (await stack.get(Cluster, "cluster")).status;
    const theirs = { type: "DnsControllerAvailable", status: "True" };
    const withVerdict = (verdict) => ({
      operatorVersion: "v2",
      conditions: [theirs, { type: "MachineValid", ...verdict }],
    });
    const worker = make.machine("worker", "worker", { ...make.PROVIDER_SPEC, vmSize: "Standard_B1s" });
    await stack.apply(make.cluster("false"));
    await setStatus(make.cluster(), { conditions: [{ type: "Stale" }, theirs] });
    await stack.apply([...make.masters, make.machineSet("pool", 1), worker, make.cluster()]);
    await expect
      .poll(status)
      .toMatchObject(withVerdict({ message: "machine worker: invalid VM size 'Standard_B1s'\n" }));

    await stack.apply(make.machine("worker", "worker"));
    await expect.poll(status).toMatchObject(withVerdict({ status: "True", message: "All machines valid" }));
    await stack.delete(worker);
    await expect
      .poll(status)
      .toMatchObject(withVerdict({ message: "invalid number of worker machines 0, expected 1\n" }));
    for (const object of [...make.masters, make.machineSet("pool"), make.cluster()]) await stack.delete(object);
  });

  test("registry-deployment reverts a toleration added by hand, and stays quiet on empty values", async () => {
    const registries = isOurs ? [make.registry("plain")] : await readManifests(join(UPSTREAM, "samples"));
    for (const registry of registries) {
      const { name } = registry.metadata;
      const stored = () => stack.get(kinds.Deployment, `${name}-deployment`);
      const pod = async () => (await stored())?.spec.template.spec;
      const ready = async () => (await stack.get(Registry, name)).status?.conditions[0].reason;
      const ours = { key: "ours", operator: "Exists" };

      await stack.apply({
        ...registry,
        spec: { ...registry.spec, deployment: { tolerations: [{ ...ours, value: "" }] } },
      });
      const image = make.REGISTRY_SETTINGS.images[registry.spec.configuration.persistence ?? "mem"];
      await expect.poll(pod).toMatchObject({ tolerations: [ours], containers: [{ image }] });
      await stack.patch(await stored(), { spec: { template: { spec: { tolerations: [ours, { key: "by-hand" }] } } } });
      await expect.poll(async () => (await pod()).tolerations).toEqual([ours]);

      await stack.patch(registry, { spec: { deployment: { tolerations: [], imagePullSecrets: [], affinity: {} } } });
      await expect.poll(async () => (await pod()).tolerations).toBeUndefined();
      // A run that sends any patch says Reconciling, so Reconciled shows that there was nothing left to write.
      await setStatus(await stored(), { replicas: 1, readyReplicas: 1 });
      await expect.poll(ready).toBe("Reconciled");

      await stack.delete(registry);
      await expect.poll(stored).toBeUndefined();
    }
  });
});
