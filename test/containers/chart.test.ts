// The tutorial's project on a node that has only IPv6: from its chart, and as OpenShift would run it.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { DEFAULTS } from "../../libs/tooling/manifests/choices.js";
import { recordedBy } from "../support/recorded.js";
import { rolledOut } from "./support/install.js";
import { startNode } from "./support/node.js";
import { busOf, IMAGE, passwordOn, publish, site, tutorialProject } from "./support/shop.js";

let node, project, chart;
const kubectl = (...args) => node.kubectl(["--namespace=shop", ...args]);
const helm = (...args) => node.helm([...args, "--namespace=shop", "--wait", "--timeout=4m"]);
const secrets = () =>
  kubectl("get", "secret/shop-nats", "secret/shop-nats-users", "--output=jsonpath={.items[*].data}");
const isRefused = () =>
  expect(node.api.apply(site("bad", { html: "<script>" }))).rejects.toThrow("Scripts are not allowed");

beforeAll(async () => {
  project = await tutorialProject();
  chart = join(project.folder, "chart");
  await project.reckon(["manifests", "--chart", chart, "--image", IMAGE]);
  const image = await project.image();
  node = await startNode({ family: "IPv6" });
  await node.loadImage(image, IMAGE);
  await node.loadImage(DEFAULTS.natsImage);
});
beforeEach(({ onTestFailed }) => onTestFailed(async () => console.log(await node.diagnostics())));
afterAll(() => Promise.all([node?.stop(), project?.remove()]));

test("Helm installs it small, and grows it with its timers and its Pod settings", async () => {
  await node.kubectl(["label", "nodes", "--all", "pool=shop"]);
  const values = join(project.folder, "values.json");
  const all = {
    nodeSelector: { pool: "shop" },
    env: [{ name: "REGION", value: "eu" }],
    volumes: [{ name: "scratch", emptyDir: {} }],
    volumeMounts: [{ name: "scratch", mountPath: "/scratch" }],
  };
  const one = { replicas: 1 };
  writeFileSync(values, JSON.stringify({ all, watcher: one, reconciler: { replicas: 2 }, writer: one, webhook: one }));
  const upgrade = (size) =>
    helm("upgrade", "--install", "shop", chart, "--create-namespace", "-f", values, "--set", `size=${size}`);

  await upgrade("small");
  await node.api.apply(site("sale", { expiresAt: new Date(Date.now() + 86_400_000).toISOString() }));
  const before = recordedBy(await busOf(node, "pod/shop-small-0"), "shop");
  await expect.poll(() => before.timer("website", "default/sale")).toBeDefined();
  const timer = await before.timer("website", "default/sale");

  await upgrade("growing");
  const passwords = await secrets();
  await upgrade("full");
  await publish(node, ["a", "b"], "1");
  await isRefused();
  const env = await busOf(node, "service/shop-nats", await passwordOn(node));
  expect([await recordedBy(env, "shop").timer("website", "default/sale"), await secrets()]).toEqual([timer, passwords]);
  await expect
    .poll(async () => (await node.pods("shop")).map(({ status }) => status.podIP))
    .toEqual(Array(8).fill(expect.stringContaining(":")));

  const inWorker = await kubectl("exec", "deployment/shop-reconciler", "--", "sh", "-c", "touch /scratch/x && env");
  const known = JSON.parse(`[${passwords.replace("} {", "},{")}]`).flatMap(Object.entries);
  expect(inWorker).toContain("REGION=eu");
  expect(known.filter(([, value]) => inWorker.includes(atob(value))).map(([key]) => key)).toEqual(["reconciler"]);
});

test("an upgrade to another configuration rolls back, and an uninstall keeps the objects and the Secrets", async () => {
  writeFileSync(join(project.folder, "reckon.yaml"), "\nhistoryWindow: 2h\n", { flag: "a" });
  await project.reckon(["manifests", "--chart", chart, "--image", IMAGE]);
  const passwords = await secrets();
  await helm("upgrade", "shop", chart, "--reuse-values");
  await helm("rollback", "shop");
  await publish(node, ["a", "b"], "2");

  await helm("uninstall", "shop");
  await expect.poll(() => node.pods("shop")).toEqual([]);
  expect([await node.api.get(site("sale")), await secrets()]).toMatchObject([{ spec: { html: "sale" } }, passwords]);
});

test("with --openshift it runs under the user that a cluster assigns", async () => {
  const args = ["manifests", "--image", IMAGE, "--namespace", "shop", "--openshift", "--json"];
  const list = JSON.parse(await project.reckon(args));
  // What OpenShift's admission adds. The group stays root's.
  for (const { spec } of list.items.filter(({ spec }) => spec?.template)) {
    spec.template.spec.securityContext = {
      runAsUser: 1_000_650_000,
      fsGroup: 1_000_650_000,
      ...spec.template.spec.securityContext,
    };
    if (!spec.serviceName) spec.replicas = 1;
  }
  await kubectl("delete", "persistentvolumeclaims,configmaps", "--selector=app.kubernetes.io/name=reckon");
  await node.kubectl(["apply", "--filename=-"], { input: JSON.stringify(list) });
  await rolledOut(node, "shop");
  await publish(node, ["a", "b"], "3");
  await isRefused();
  for (const workload of ["deployment/shop-reconciler", "statefulset/shop-nats"])
    expect(await kubectl("exec", workload, "--", "id", "-u")).toBe("1000650000\n");
});
