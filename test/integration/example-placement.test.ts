// The placement example on a hub and three real API servers, through the public test stack.
import { join, resolve } from "node:path";
import { kinds } from "kube-reckon";
import { startTestStack } from "kube-reckon/testing";
import { afterAll, beforeAll, expect, onTestFailed, test } from "vitest";
import { Placement } from "../../examples/placement/placement.js";
import { runReckon } from "../support/installation.js";

const EXAMPLE = resolve(import.meta.dirname, "../../examples/placement");
const CONFIG = join(EXAMPLE, "reckon.yaml");
const SECRETS = { namespace: "fleet", labels: "role=spoke", key: "kubeconfig" };
const NAMES = ["east", "north", "west"];
const settings = { apiVersion: "example.com/v1", kind: "Placement", metadata: { name: "settings" } };

let stack, running;
beforeAll(async () => {
  stack = await startTestStack({ clusters: NAMES });
  await stack.apply((await runReckon(["manifests", "--config", CONFIG, "--crds-only"])).stdout);
  for (const name of ["east", "west"]) await stack.in(name).join(SECRETS);
  running = await stack.run(CONFIG);
}, 120_000);
afterAll(() => stack?.stop());

const reckon = (...args) => runReckon(args, { env: stack.env });
const placed = (cluster) => stack.in(cluster).get(kinds.ConfigMap, "settings");
const levelIn = async (cluster) => (await placed(cluster))?.data["log-level"];
const setLevel = (level) => stack.patch(settings, { spec: { data: { "log-level": level } } });
const states = async () =>
  Object.fromEntries(
    (await stack.get(Placement, "settings"))?.status?.clusters?.map((one) => [one.name, one.state]) ?? [],
  );
const ALL_PLACED = { east: "Placed", north: "Placed", west: "Placed" };
const showLogs = () => onTestFailed(() => running.logs.slice(-40).forEach((one) => console.log(JSON.stringify(one))));

test("it places the ConfigMap in each cluster, and in one that joins later", async () => {
  showLogs();
  await stack.apply(join(EXAMPLE, "sample.yaml"));
  await expect.poll(states).toEqual({ east: "Placed", west: "Placed" });
  await stack.in("north").join(SECRETS);
  await expect.poll(states).toEqual(ALL_PLACED);
  expect(await Promise.all(NAMES.map(levelIn))).toEqual(["info", "info", "info"]);
  const { metadata } = await placed("east");
  expect([metadata.ownerReferences, metadata.cluster, await stack.get(kinds.ConfigMap, "settings")]).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
  expect(() => stack.in("south")).toThrow('no cluster "south"');
});

test("an edit or a deletion of a child runs its owner", async () => {
  showLogs();
  await stack.in("east").patch(await placed("east"), { data: { "log-level": "edited" } });
  await stack.in("west").delete(await placed("west"));
  await expect.poll(() => Promise.all(NAMES.map(levelIn))).toEqual(["info", "info", "info"]);
});

test("a killed cluster is reported and holds up no other, and catches up when it is back", async () => {
  showLogs();
  await stack.in("west").kill();
  await setLevel("debug");
  await expect.poll(states).toEqual({ ...ALL_PLACED, west: "NotReady" });
  await expect.poll(() => Promise.all(["east", "north"].map(levelIn))).toEqual(["debug", "debug"]);
  const { status } = await stack.get(Placement, "settings");
  expect(status.conditions).toMatchObject([{ status: "False", message: "In 2 of 3 clusters" }]);
  await expect
    .poll(async () => (await reckon("status")).stdout)
    .toMatch(/Cluster "west" is not ready[^]*spokes +2 of 3 +west/);

  await stack.in("west").revive();
  await expect.poll(states).toEqual(ALL_PLACED);
  expect(await levelIn("west")).toBe("debug");
});

test("why follows a change from the hub into a cluster, and every run replays", async () => {
  await expect
    .poll(async () => (await reckon("why", "configmap/settings", "--cluster", "east")).stdout)
    .toMatch(/placement\/settings[^]*log-level/);
  const unsure = await reckon("why", "configmap/settings");
  expect([unsure.code, unsure.stderr]).toEqual([
    2,
    expect.stringMatching(/east, north, west.*--cluster|--cluster.*east, north, west/s),
  ]);
  const replayed = await reckon("replay", "--config", CONFIG, "--json");
  expect(replayed.code, replayed.stdout + replayed.stderr).toBe(0);
  expect(JSON.parse(replayed.stdout).runs).toBeGreaterThan(5);
  const imagined = await reckon("replay", "--config", CONFIG, "--events");
  expect([imagined.code, imagined.stdout]).toEqual([
    0,
    expect.stringContaining("configmap/settings -n default --cluster north"),
  ]);
  expect((await reckon("history", "fleetcluster/west")).stdout).toMatch(/updated by the watcher[^]*Could not reach/);
});

test("deleting the owner waits for a cluster that is down, until that leaves the fleet", async () => {
  showLogs();
  await stack.in("west").kill();
  await expect.poll(states).toMatchObject({ west: "NotReady" });
  await stack.delete(settings);
  await expect.poll(() => Promise.all(["east", "north"].map(placed))).toEqual([undefined, undefined]);
  await expect
    .poll(async () => (await reckon("history", "placement/settings")).stdout)
    .toContain('waits for cluster "west"');
  expect(await stack.get(Placement, "settings")).toBeDefined();

  await stack.in("west").leave();
  await expect.poll(() => stack.get(Placement, "settings")).toBeUndefined();
  await stack.in("west").revive();
  expect(await levelIn("west")).toBe("debug");
});
