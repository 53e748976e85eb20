import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { installationOn, useStack } from "../support/installation.js";
import * as make from "../unit/controllers/objects.js";

const root = resolve(import.meta.dirname, "../..");
const stack = useStack({ kube: { crds: join(root, "deploy/crds") } });

const flow = join(root, "examples/shoot-flow/flow.js");
const controllers = [
  { use: "machine-validity", settings: { operatorVersion: "v2" } },
  { use: "node-resources" },
  { use: "node-critical-components", settings: { backoff: "200ms" } },
  { use: "shoot-schedule", settings: { seedName: "east", version: "v1", servedAsCrd: true, flow } },
  { use: "registry-deployment", settings: make.REGISTRY_SETTINGS },
];
const ROUNDS = [0, 1, 2];

/** A copy of a built-in as an author's own module, with one line changed. */
function copyWithEdit(name, folder, from, to) {
  cpSync(join(root, "libs/controllers", name), folder, { recursive: true });
  for (const file of readdirSync(folder).map((one) => join(folder, one)))
    writeFileSync(file, readFileSync(file, "utf8").replace("../../sdk/index.js", "kube-reckon").replace(from, to));
  return join(folder, "index.ts");
}

test("all five built-ins, recorded while workers are killed, replay with no difference; one changed line shows its objects", async () => {
  const { api } = stack.kube;
  const installation = installationOn(stack);
  installation.configure({ controllers });
  await api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "openshift-machine-api" } });
  await api.apply([make.cluster(), ...make.masters, make.machineSet("pool", ROUNDS.length)]);
  const [, , ...workers] = await installation.start("watcher", "writer", "reconciler", "reconciler");

  for (const round of ROUNDS) {
    const objects = [
      make.machine(`worker-${round}`, "worker"),
      make.node(`dev-${round}`, { labels: make.DEV_NODE, status: { capacity: { cpu: "4" } } }),
      make.criticalPod(`agent-${round}`, `new-${round}`, false),
      make.node(`new-${round}`, { taints: [make.TAINT] }),
      make.registry(`mem-${round}`),
      make.registry(`sql-${round}`, {}, { persistence: "sql" }),
      ...["a", "b", "c"].map((name) => make.shoot(`${name}-${round}`)),
    ];
    await Promise.all(objects.map((object) => api.create(object)));
    if (round === ROUNDS.at(-1)) break;
    // A Shoot's run flushes several times, so its first status means that runs are under way.
    await expect
      .poll(async () =>
        (await api.list("core.gardener.cloud/v1beta1", "Shoot")).some(
          (one) => one.metadata.name.endsWith(`-${round}`) && one.status,
        ),
      )
      .toBe(true);
    await workers.shift().kill();
    workers.push(installation.launch("reconciler"));
  }
  for (const round of ROUNDS) {
    const status = { conditions: [{ type: "Ready", status: "True" }] };
    await api.patch(make.criticalPod(`agent-${round}`), { status }, { subresource: "status" });
    await api.delete(make.shoot(`c-${round}`));
  }

  const state = async () => ({
    shoots: (await api.list("core.gardener.cloud/v1beta1", "Shoot")).map(({ status }) => status?.lastOperation?.state),
    tainted: (await api.list("v1", "Node")).filter(({ spec }) => spec.taints?.some(({ key }) => key === make.TAINT.key))
      .length,
    deployments: (await api.list("apps/v1", "Deployment")).length,
    machines: (await api.get(make.cluster())).status?.conditions?.[0].message,
  });
  await expect
    .poll(state)
    .toEqual({ shoots: Array(6).fill("Succeeded"), tainted: 0, deployments: 6, machines: "All machines valid" });
  await Promise.all(workers.map((worker) => worker.ready()));
  await Promise.all(workers.map((worker) => worker.stop()));

  const same = await installation.run("replay", "--json");
  const report = JSON.parse(same.stdout);
  expect(report.objects).toEqual([]);
  expect(report).toMatchObject({ ok: true, same: report.runs, otherControllers: [] });
  expect(report.controllers.filter(({ runs }) => runs > 0).map(({ name }) => name)).toEqual(
    controllers.map(({ use }) => use),
  );
  expect(same.code).toBe(0);

  const use = copyWithEdit(
    "registry-deployment",
    join(installation.dir, "edited"),
    'const persistence = spec?.configuration?.persistence || "mem";',
    'const persistence = "mem";',
  );
  const config = installation.configure(
    { controllers: controllers.with(-1, { ...controllers.at(-1), use }) },
    "next.yaml",
  );
  const changed = await installation.run("replay", "--config", config, "--json");
  const { objects } = JSON.parse(changed.stdout);
  expect(objects.map(({ object }) => object.name)).toEqual(["sql-0", "sql-1", "sql-2"]);
  expect(objects[0].firstDifference.writes[0].fields).toContainEqual({
    field: "spec.template.spec.containers[name=registry].image",
    before: "registry-sql:2",
    after: "registry-mem:2",
  });
  expect(changed.code).toBe(1);
});
