// Beside Kubernetes' own garbage collector.
import { describe, expect, test } from "vitest";
import { History } from "../../libs/inspect/history/history.js";
import { findObject } from "../../libs/inspect/history/object-name.js";
import { timelineOf } from "../../libs/inspect/history/timeline.js";
import { useStack } from "../support/installation.js";
import { configMap, deployment, PARENT_CRD, parentsOn } from "../support/parents.js";

const stack = useStack({ kube: { crds: [PARENT_CRD], controllerManager: true } });

const OWNERS_WATCH = /\/parents\?watch=/;
const HOLD = ["test.example.com/hold"];
const children = (count) => Array.from({ length: count }, (_, index) => configMap(`c${index}`));

async function withChildren(options, spec, metadata?) {
  const parents = await parentsOn(stack, options);
  await parents.start("run");
  await parents.put("a", spec, metadata);
  await parents.poke("a");
  const path = `/apis/test.example.com/v1/namespaces/${parents.namespace}/parents/a`;
  return {
    ...parents,
    owner: () => parents.get(parents.ref("a")),
    delete: (propagationPolicy) => stack.kube.request("DELETE", path, { propagationPolicy }),
    /** How many owners each child has. */
    owners: async () =>
      (await stack.kube.api.list("v1", "ConfigMap", parents.namespace)).map(
        ({ metadata }) => metadata.ownerReferences?.length ?? 0,
      ),
    runs: () => parents.seen("run").length,
  };
}

describe("orphaning leaves every child", () => {
  test.each([
    ["as the events come", false, {}],
    ["when the children's events overtake the owner's", true, {}],
    ["when the applies are unguarded", true, { guard: false }],
  ])("%s", async (_, overtaken, spec) => {
    const parents = await withChildren({}, { apply: children(30), ...spec });
    const [runs, written] = [parents.runs(), parents.writes().length];
    const resume = overtaken ? parents.relay.stall(OWNERS_WATCH) : undefined;
    await parents.delete("Orphan");
    await expect.poll(parents.owner).toBeUndefined();
    if (overtaken) await expect.poll(parents.runs).toBeGreaterThan(runs);
    await parents.rest();
    resume?.();
    expect(await parents.owners()).toEqual(Array(30).fill(0));
    expect(parents.writes()).toHaveLength(written);
  });

  test.each([
    ["that the controller reads", {}],
    ["that it only writes", { owns: [], writes: ["ConfigMap"] }],
  ])("of a kind %s, while another finalizer keeps the owner", async (_, options) => {
    const parents = await withChildren(options, { apply: children(3) }, { finalizers: HOLD });
    await parents.delete("Orphan");
    await expect.poll(async () => (await parents.owner()).metadata.finalizers).toEqual(HOLD);
    await parents.poke("a");
    expect(await parents.owners()).toEqual([0, 0, 0]);
  });
});

describe("a foreground deletion ends", () => {
  test.each([
    ["as the events come", false],
    ["when the children's events overtake the owner's", true],
  ])("with no child made again while a slow one holds it up, %s", async (_, overtaken) => {
    const parents = await withChildren({}, { apply: children(3), create: [configMap("d0"), configMap("d1")] });
    const slow = parents.here(configMap("c0"));
    await stack.kube.api.patch(slow, { metadata: { finalizers: HOLD } });
    await parents.rest();
    const [runs, written] = [parents.runs(), parents.writes().length];
    const resume = overtaken ? parents.relay.stall(OWNERS_WATCH) : undefined;
    await parents.delete("Foreground");
    await expect.poll(() => parents.runs() > runs && parents.owners(), { timeout: 20_000 }).toHaveLength(1);
    await parents.rest();
    expect(parents.writes()).toHaveLength(written);

    await stack.kube.api.patch(slow, { metadata: { finalizers: null } });
    await expect.poll(parents.owner).toBeUndefined();
    resume?.();
    expect(await parents.owners()).toEqual([]);
  });

  test("after cleanup has made an owned Job and seen it finish", async () => {
    const parents = await withChildren({ owns: ["ConfigMap", "Job"], finalizer: true }, { apply: children(3) });
    const job = parents.here({ apiVersion: "batch/v1", kind: "Job", metadata: { name: "a-cleanup" } });
    await parents.delete("Foreground");
    await expect.poll(async () => (await parents.owner()).metadata.finalizers).toEqual(["test.example.com/cleanup"]);
    await expect
      .poll(async () => {
        await stack.kube.api.patch(job, { metadata: { annotations: { done: "yes" } } }).catch(() => undefined);
        return parents.owner();
      })
      .toBeUndefined();
    await expect.poll(() => parents.get(job)).toBeUndefined();
  });
});

test("an owner that only another finalizer keeps still gets a missing child", async () => {
  const parents = await withChildren({}, { apply: children(1) }, { finalizers: HOLD });
  await parents.delete("Background");
  await stack.kube.api.delete(parents.here(configMap("c0")));
  await expect.poll(parents.owners).toEqual([1]);
});

test("the local stack's controller manager finishes the deletion of a namespace", async () => {
  const { api } = stack.kube;
  const namespace = await api.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: "brief" } });
  await api.create(configMap("c", {}, { namespace: "brief" }));
  await api.delete(namespace);
  await expect.poll(() => api.get(namespace)).toBeUndefined();
});

test("history names who made each change, or nobody, and never the manager before", async () => {
  const web = deployment("web", {}, {}, { finalizers: HOLD });
  const parents = await withChildren({ owns: ["Deployment"] }, { apply: [web] });
  const { namespace } = parents;
  const history = History.ofBus(await parents.bus());
  const object = await findObject(history, { object: "deploy/web", namespace });
  const path = `/apis/apps/v1/namespaces/${namespace}/deployments/web`;
  const patch = async (manager, body, subresource = "") => {
    const url = `${path}${subresource}?fieldManager=${manager}`;
    expect((await stack.kube.request("PATCH", url, body, "application/merge-patch+json")).status).toBe(200);
  };

  // The server notes who scales only once somebody owns the field.
  await patch("scaler", { spec: { replicas: 5 } }, "/scale");
  await patch("editor", { spec: { replicas: 2 } });
  await patch("scaler", { spec: { replicas: 3 } }, "/scale");
  await patch("scaler", { spec: { replicas: 4 } }, "/scale");
  await patch("labeller", { metadata: { labels: { a: "1", b: "1" } } });
  await patch("labeller", { metadata: { labels: { a: "2" } } });
  await patch("remover", { metadata: { labels: { b: null } } });
  await patch("reporter", { status: { replicas: 4 } }, "/status");
  await patch("scaler", { spec: { replicas: 0 } }, "/scale");
  await parents.delete("Background");
  await expect.poll(async () => (await parents.get(web)).metadata.deletionTimestamp).toBeDefined();
  await patch("releaser", { metadata: { finalizers: null } });

  const actors = async () =>
    (await timelineOf(history, object)).entries.flatMap(({ change }) =>
      change ? `${change.fields[0]?.field ?? change.type} ${change.by?.controller ?? change.manager}` : [],
    );
  await expect.poll(async () => (await actors()).at(-1)).toMatch(/^delete/);
  expect(await actors()).toEqual([
    expect.stringMatching(/ parent$/),
    "spec.replicas undefined",
    "spec.replicas editor",
    "spec.replicas scaler",
    "spec.replicas scaler",
    "metadata.labels.a labeller",
    "metadata.labels.a labeller",
    "metadata.labels.b undefined",
    "status.replicas reporter",
    "spec.replicas undefined",
    "metadata.deletionTimestamp undefined",
    "delete undefined",
  ]);
});
