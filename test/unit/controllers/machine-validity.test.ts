import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import controller from "../../../libs/controllers/machine-validity/index.js";
import { Cluster } from "../../../libs/controllers/machine-validity/kinds.js";
import { cluster, machine, machineSet, masters, PROVIDER_SPEC } from "./objects.js";

const kitWith = (objects, settings = {}) =>
  testController(controller, { objects, settings: { operatorVersion: "v2", ...settings } });

async function statusAfter(kit) {
  await kit.settle();
  return kit.get(Cluster, "cluster").status;
}

async function linesFor(value, settings = {}) {
  const kit = kitWith([cluster(), ...masters, machineSet("pool", 1), machine("w", "infra", value)], settings);
  return (await statusAfter(kit)).conditions[0].message;
}

test.each([
  ["text", "value"],
  [[], "value"],
  [false, "value"],
  [{ managedIdentity: 1, image: 1, osDisk: [] }, "osDisk"],
  [{ image: 1, osDisk: { diskSizeGB: "128" } }, "osDisk.diskSizeGB"],
  [{ osDisk: { diskSizeGB: 2 ** 31 } }, "osDisk.diskSizeGB"],
  [{ osDisk: { diskSizeGB: 128.5 } }, "osDisk.diskSizeGB"],
  [{ image: { type: 1, sku: false } }, "image.sku"],
  [{ managedIdentity: {} }, "managedIdentity"],
])("the provider spec %j cannot be decoded at %s", async (value, path) =>
  expect(await linesFor(value)).toBe(`machine w: failed to read provider spec: invalid ${path}\n`),
);

test("null fields read as empty, and an image prints in its fixed order", async () =>
  expect(
    await linesFor({ vmSize: null, osDisk: null, image: { type: "t", extra: 1, publisher: "p", sku: null } }),
  ).toBe("machine w: invalid VM size ''\nmachine w: invalid disk size '0'\nmachine w: invalid image '{p     t}'\n"));

test("development mode replaces the workers' sizes, and leaves those of the masters", async () => {
  const settings = { developmentMode: true };
  expect(await linesFor(PROVIDER_SPEC, settings)).toBe("machine w: invalid VM size 'Standard_D8s_v3'\n");
  expect(await linesFor({ ...PROVIDER_SPEC, vmSize: "Standard_D2s_v5" }, settings)).toBe("All machines valid");
});

test.each(["1", "yes", " true", "true\n", ""])("the flag %j means off", async (flag) =>
  expect(await statusAfter(kitWith([cluster(flag)]))).toBeUndefined(),
);

test("only the master role writes the version, and only it needs one", async () => {
  const kit = kitWith([cluster("TRUE", { operatorVersion: "v1" })], { role: "worker", operatorVersion: undefined });
  expect(await statusAfter(kit)).toMatchObject({ operatorVersion: "v1", conditions: [{ status: "False" }] });
  expect(() => testController(controller)).toThrow(/settings.operatorVersion: is missing/);
});

test("Machines, MachineSets and the Cluster's spec share one key, and nothing else triggers", () => {
  const kit = kitWith([cluster(), ...masters]);
  const elsewhere = { ...masters[0], metadata: { name: "a", namespace: "other" } };
  const accepted = [kit.delete(masters[0]), kit.create(machineSet("pool", 1)), kit.put(cluster("false"))];
  for (const { enqueued } of accepted) expect(enqueued).toEqual([{ key: "cluster", delayMs: 0 }]);
  const dropped = [
    kit.update(cluster(), { status: { operatorVersion: "x" } }),
    kit.create(cluster("true", undefined, "other")),
    kit.create(elsewhere),
    kit.delete(cluster()),
  ];
  for (const { enqueued } of dropped) expect(enqueued).toEqual([]);
});

test("a missing Cluster is retried with backoff until it appears, and a conflict at once", async () => {
  const kit = kitWith(masters);
  expect((await kit.advance(20)).map(({ delayMs }) => delayMs)).toEqual([5, 10, 20]);
  kit.create(cluster());
  kit.failWrite({ conflict: true });
  expect((await kit.advance("1h")).map(({ outcome }) => outcome)).toEqual(["conflict", "done"]);
});
