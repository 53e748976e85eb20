// The tutorial's project on a real node: installed small, grown, restarted and badly upgraded. The tests run in order.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { DEFAULTS } from "../../libs/tooling/manifests/choices.js";
import { recordedBy } from "../support/recorded.js";
import { imageWith } from "./support/images.js";
import { install, rolledOut, runHeader } from "./support/install.js";
import { startNode } from "./support/node.js";
import {
  busOf,
  IMAGE,
  pagesOn,
  passwordOn,
  publish,
  site,
  TUTORIAL,
  tutorialProject,
  waitsDuring,
} from "./support/shop.js";

const SITES = Array.from({ length: 64 }, (_, index) => `site-${index}`);
const SERVICES = ["watcher", "reconciler", "writer", "webhook"].map((service) => `deployment/shop-${service}`);
let node, project, image;

const kubectl = (...args) => node.kubectl(["--namespace=shop", ...args]);
const printed = (size, tag = IMAGE) =>
  project.reckon(["manifests", "--image", tag, "--namespace", "shop", "--create-namespace", "--size", size]);
const clusterBus = async () => busOf(node, "service/shop-nats", await passwordOn(node));
const megabytes = async () => Object.values(await node.memoryBytes("shop")).reduce((sum, bytes) => sum + bytes) / 1e6;
const isRefused = () =>
  expect(node.api.apply(site("bad", { html: "<script>" }))).rejects.toThrow("Scripts are not allowed");
/** The old Pods outlast `rollout status` by their time to stop. */
async function settled() {
  await rolledOut(node, "shop");
  await expect
    .poll(async () => (await node.pods("shop")).some(({ metadata }) => metadata.deletionTimestamp))
    .toBe(false);
}

beforeAll(async () => {
  project = await tutorialProject();
  image = await project.image();
  node = await startNode();
  await node.loadImage(image, IMAGE);
  await node.loadImage(DEFAULTS.natsImage);
});
beforeEach(({ onTestFailed }) => onTestFailed(async () => console.log(await node.diagnostics())));
afterAll(() => Promise.all([node?.stop(), project?.remove()]));

test("the tutorial's commands install one Pod of under 250 MB, whose webhook answers", async () => {
  const [, commands] = [...TUTORIAL.matchAll(/^```sh\n([^]*?)^```/gm)].at(-1);
  await node.shell(commands, { cwd: project.folder });
  await isRefused();
  await publish(node, SITES, "0");
  const used = await megabytes();
  console.log(`The small install uses ${Math.round(used)} MB.`);
  expect([(await node.pods("shop")).length, used < 250]).toEqual([1, true]);
  await project.reckon(["doctor", "--namespace", "shop"], await busOf(node, "pod/shop-small-0"));
});

test("a small install recovers from an image that never starts", async () => {
  await node.kubectl(["apply", "--filename=-"], { input: await printed("small", "localhost/absent:1") });
  await expect.poll(async () => JSON.stringify(await node.pods("shop"))).toMatch(/ErrImagePull|ImagePullBackOff/);
  await node.kubectl(["apply", "--filename=-"], { input: await printed("small") });
  await settled();
  await publish(node, SITES, "1");
});

test("a full install waits for the small one's streams, and growing keeps timers and history", async () => {
  await node.api.apply(site("sale", { expiresAt: new Date(Date.now() + 86_400_000).toISOString() }));
  const before = recordedBy(await busOf(node, "pod/shop-small-0"), "shop");
  await expect.poll(() => before.timer("website", "default/sale")).toBeDefined();
  const [timer, runs] = [await before.timer("website", "default/sale"), await before.runs("sale")];

  const full = await printed("full");
  await runHeader(node, full);
  await node.kubectl(["apply", "--filename=-"], { input: full });
  await expect.poll(() => kubectl("logs", "deployment/shop-writer").catch(String)).toContain("--size growing");
  await kubectl("rollout", "status", "deployment/shop-webhook");
  await publish(node, ["meanwhile"], "by the small install");

  await node.kubectl(["apply", "--filename=-"], { input: await printed("growing") });
  await settled();
  const [, cleanUp] = /^(kubectl delete .*component=small.*)$/m.exec(
    readFileSync(join(import.meta.dirname, "../../docs/deploy.md"), "utf8"),
  );
  await node.shell(cleanUp);
  await publish(node, SITES, "2");
  const env = await clusterBus();
  const after = recordedBy(env, "shop");
  expect([await after.timer("website", "default/sale"), await after.runs("sale")]).toEqual([timer, runs]);
  expect(await project.reckon(["why", "configmap/meanwhile"], env)).toContain("website/meanwhile");
  await isRefused();
  await project.reckon(["doctor", "--namespace", "shop"], env);
  console.log(`The full install uses ${Math.round(await megabytes())} MB.`);
});

test.each([
  ["each Deployment in turn", SERVICES.map((one) => [one]), 2000],
  ["all Deployments at once", [SERVICES], 2000],
  ["NATS", [["statefulset/shop-nats"]], 5000],
])("under steady edits, restarting %s loses nothing and delays little", async (what, rounds, limitMs) => {
  const result = await waitsDuring(node, SITES, async () => {
    for (const workloads of rounds) {
      await kubectl("rollout", "restart", ...workloads);
      await settled();
    }
  });
  console.log(`Restarting ${what}: ${JSON.stringify(result)}`);
  expect(result.worstMs).toBeLessThan(limitMs);
  const env = await clusterBus();
  expect(await recordedBy(env, "shop").timer("website", "default/sale")).toBeDefined();
  expect(await project.reckon(["why", "configmap/meanwhile"], env)).toContain("website/meanwhile");
});

test("a revision that throws halts its own rollout, and `kubectl rollout undo` recovers", async () => {
  const source = readFileSync(join(project.folder, "src/controller.ts"), "utf8");
  const broken = source.replace("reconcile(site, ctx) {", '$& if (site) throw new Error("A bad deploy.");');
  const bad = await imageWith(image, { "src/controller.ts": broken });
  await install(node, (await printed("full", bad)).replace(/^#.*\n/gm, ""));

  const recorded = recordedBy(await clusterBus(), "shop");
  await expect
    .poll(async () => (await recorded.partitionLeases("website")).rollout?.halted?.reason)
    .toContain("A bad deploy.");
  await expect(kubectl("rollout", "status", "deployment/shop-reconciler", "--timeout=40s")).rejects.toThrow(
    "timed out",
  );
  const ready = (await node.pods("shop")).filter(
    ({ metadata, status }) => metadata.name.startsWith("shop-reconciler") && status.containerStatuses[0].ready,
  );
  expect(ready.map(({ spec }) => spec.containers[0].image)).toEqual([IMAGE, IMAGE, IMAGE]);
  await publish(node, SITES, "while halted");

  await kubectl("rollout", "undo", ...SERVICES);
  await settled();
  await publish(node, SITES, "after the undo");
  expect((await node.pods("shop")).filter(({ spec }) => spec.containers[0].image === bad)).toEqual([]);
  expect((await pagesOn(node)).sale).toBe("sale");
  await project.reckon(["status"], await clusterBus());
});
