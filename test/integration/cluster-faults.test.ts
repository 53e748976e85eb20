import { describe, expect, onTestFinished, test } from "vitest";
import { startKube, startProxy, waitFor } from "../../libs/tooling/stack/index.js";
import { LISTS, startApiRelay } from "../support/api-relay.js";
import { idle } from "../support/idle.js";
import { useStack } from "../support/installation.js";
import { expectProblem } from "../support/readiness.js";
import { WIDGET_CRD, widgetsOn } from "../support/widgets.js";
import { TAINT, node } from "../unit/controllers/objects.js";

// Without the watch cache, compaction takes effect at once.
const stack = useStack({ kube: { crds: [WIDGET_CRD], apiServerFlags: ["--watch-cache=false"] } });

async function proxyToKube() {
  const proxy = await startProxy(stack.kube.port);
  onTestFinished(() => proxy.stop());
  return { proxy, env: { KUBECONFIG: stack.kube.kubeconfigFor({ server: `https://127.0.0.1:${proxy.port}` }) } };
}

test("a watch that goes silent without closing is replaced", async () => {
  const { proxy, env } = await proxyToKube();
  const widgets = await widgetsOn(stack, { watchTimeout: "2s" });
  const watcher = widgets.launch("watcher", { env });
  await widgets.start("reconciler", "writer");
  await widgets.settle(["a"], 1);
  proxy.pause({ connections: "existing" });
  await widgets.settle(["a"], 2);
  // A conflict can show the edit to the worker with no watch at all, so only the log proves that there is a new one.
  await expect
    .poll(async () => (await widgets.recorded.events("a")).some(({ object }) => object.spec?.value === 2))
    .toBe(true);
  await watcher.stop();
  expect(watcher.output).toContain("the connection went silent");
});

test("after a 410 event, only the differences are published: an edit, a delete and a new UID", async () => {
  const { api } = stack.kube;
  const { proxy, env } = await proxyToKube();
  const widgets = await widgetsOn(stack);
  const watcher = widgets.launch("watcher", { env });
  await widgets.start("reconciler", "writer");
  await widgets.settle(["same", "edited", "deleted", "replaced"], 1);
  await idle(widgets);
  const runsBefore = widgets.seen("run", "same").length;

  const lists = await widgets.recorded.lastLists();
  proxy.refuse();
  await expect.poll(() => watcher.problems()).toHaveLength(2);
  const { lastSeq } = await (await widgets.bus()).events.info();
  await widgets.put("edited", { value: 2 });
  await api.delete(widgets.ref("deleted"));
  await api.delete(widgets.ref("replaced"));
  // The generation is 1 again, so only a delete and a create get this past the predicate.
  const { metadata } = await widgets.put("replaced", { value: 3 });
  await stack.kube.compact();
  proxy.resume();

  await widgets.converged(["edited"], 2);
  await widgets.converged(["replaced"], 3);
  await expect.poll(() => widgets.seen("gone", "deleted")[0]).toMatchObject({ reason: "deleted", value: 1 });
  expect((await api.get(widgets.childRef("replaced"))).metadata.ownerReferences).toMatchObject([{ uid: metadata.uid }]);
  const listedAgain = async () =>
    Object.entries(await widgets.recorded.lastLists()).filter(([source, position]) => position !== lists[source]);
  await expect.poll(listedAgain).toHaveLength(2);
  await idle(widgets);
  const types = async (name) =>
    (await widgets.recorded.events(name)).flatMap(({ seq, object, type }) =>
      seq > lastSeq && object.kind === "Widget" ? [type] : [],
    );
  expect([await types("same"), await types("deleted"), (await types("replaced")).slice(0, 2)]).toEqual([
    [],
    ["delete"],
    ["delete", "create"],
  ]);
  expect(widgets.seen("run", "same")).toHaveLength(runsBefore);
  await watcher.stop();
  expect(watcher.output).toContain("The watch has expired");
});

test("a 410 status in the middle of a list starts it again, and nothing runs on the partial view", async () => {
  const relay = await startApiRelay(stack.kube);
  const widgets = await widgetsOn(stack, { env: relay.env });
  for (const name of widgets.spread) await stack.kube.api.create({ ...widgets.childRef(`other-${name}`), data: {} });
  await widgets.put("a", { value: 1 });
  const secondPage = relay.hold(/configmaps\?limit=\d+&continue/, "request");
  const reckon = widgets.launch("run");
  await secondPage.arrived;
  await expectProblem(reckon, /widget is waiting for a watcher to list configmaps in \S+$/);
  expect(widgets.seen("run")).toEqual([]);

  await widgets.put("a", { value: 2 });
  await stack.kube.compact();
  secondPage.release();
  await expect.poll(() => widgets.get("a")).toMatchObject({ status: { conditions: [{ message: "2" }] } });
  expect(relay.calls(LISTS).map(({ status }) => status)).toContain(410);
});

test("a 429 is waited out as Retry-After says, and fails no run", async () => {
  const { api } = stack.kube;
  const widgets = await widgetsOn(stack);
  const flow = { apiVersion: "flowcontrol.apiserver.k8s.io/v1", metadata: { name: "throttled" } };
  const everything = { verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"] };
  const limited = { nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: { type: "Reject" } };
  await api.apply([
    { ...flow, kind: "PriorityLevelConfiguration", spec: { type: "Limited", limited } },
    {
      ...flow,
      kind: "FlowSchema",
      spec: {
        matchingPrecedence: 2,
        priorityLevelConfiguration: { name: "throttled" },
        rules: [{ subjects: [{ kind: "User", user: { name: "throttled" } }], resourceRules: [everything] }],
      },
    },
    {
      apiVersion: "rbac.authorization.k8s.io/v1",
      kind: "ClusterRoleBinding",
      metadata: flow.metadata,
      roleRef: { kind: "ClusterRole", name: "cluster-admin" },
      subjects: [{ kind: "User", name: "throttled" }],
    },
  ]);
  const clientCertificate = await stack.kube.authority.issueClient("throttled");
  const [, reconciler] = await widgets.start("watcher", "reconciler");
  const writer = widgets.launch("writer", { env: { KUBECONFIG: stack.kube.kubeconfigFor({ clientCertificate }) } });
  await writer.ready();

  // The server lets one request through at a time, so it takes several at once.
  let value = 0;
  const slowRound = async () => {
    const beganMs = Date.now();
    await widgets.settle(widgets.spread.slice(0, 3), ++value);
    await expect.poll(() => reconciler.metric("controller_runtime_active_workers")).toBe(0);
    return (await writer.metric("rest_client_requests_total", { code: "429" })) > 0 && Date.now() - beganMs;
  };
  expect(await waitFor("a throttled write", slowRound)).toBeGreaterThanOrEqual(1000);
  expect(await reconciler.metric("controller_runtime_reconcile_errors_total")).toBe(0);
});

test("services started before the API server wait and say so, and carry on after its restart", async () => {
  const widgets = await widgetsOn(stack);
  await widgets.put("a", { value: 1 });
  await stack.kube.stopApiServer();
  const reckon = widgets.launch("run");
  await expectProblem(reckon, /Waiting for widgets.*no answer from the API server/);
  await expectProblem(reckon, /Waiting for the API server/);
  await stack.kube.startApiServer();
  await widgets.converged(["a"], 1);

  await widgets.put("b", { value: 1, gate: `${widgets.dir}/open` });
  await expect.poll(() => widgets.seen("run", "b")).not.toEqual([]);
  await stack.kube.stopApiServer();
  widgets.file("open", "");
  await expectProblem(reckon, /^writer: Waiting/);
  await stack.kube.startApiServer();
  await widgets.converged(["b"], 1);
  await widgets.settle(["a"], 2);
  await reckon.ready();
  await reckon.stop();
  expect(reckon.output).toMatch(/Waiting for widgets.*no answer from the API server/);
  expect(reckon.output).toContain("Waiting for the API server");
});

describe("a second cluster", () => {
  test("its CRD can come late, go and come back, and its outage does not stop the first", async () => {
    const target = await startKube();
    onTestFinished(() => target.stop());
    const widgets = await widgetsOn(stack);
    const remote = {
      ...widgets.controller({ namespace: "default", suffix: "-remote" }),
      name: "remote",
      cluster: "target",
    };
    widgets.configure({
      clusters: { target: { kubeconfig: target.kubeconfig } },
      controllers: [widgets.controller(), remote],
    });
    const reckon = widgets.launch("run");
    const theirs = (value) => ({
      ...widgets.ref(),
      metadata: { name: `w${value}`, namespace: "default" },
      spec: { value },
    });
    const expectRemote = async (value) => {
      await target.api.apply(theirs(value));
      const child = { apiVersion: "v1", kind: "ConfigMap", metadata: theirs(value).metadata };
      await expect.poll(() => target.api.get(child)).toMatchObject({ data: { value: `${value}-remote` } });
      expect(await stack.kube.api.get(child)).toBeUndefined();
    };
    const missingCrd = /does not serve Widget in test.example.com\/v1. Install its CRD/;

    await expectProblem(reckon, missingCrd);
    await widgets.settle(["a"], 1);
    await target.installCrds([WIDGET_CRD]);
    await expectRemote(1);
    await reckon.ready();

    await target.api.delete(WIDGET_CRD);
    await expectProblem(reckon, missingCrd);
    await target.installCrds([WIDGET_CRD]);
    await expectRemote(2);
    await expect.poll(() => widgets.seen("gone", "w1")[0]).toMatchObject({ namespace: "default", reason: "deleted" });

    await target.stopApiServer();
    await expectProblem(reckon, /Waiting for .*\(cluster target\).*no answer/);
    await widgets.settle(["a"], 2);
  });

  test("Events go to the controller's cluster", async () => {
    const target = await startKube();
    onTestFinished(() => target.stop());
    const widgets = await widgetsOn(stack);
    const controllers = [{ use: "node-critical-components", cluster: "target" }];
    widgets.configure({ clusters: { target: { kubeconfig: target.kubeconfig } }, controllers });
    await widgets.start("run");
    await target.api.create(node("new", { taints: [TAINT] }));
    const reasons = async (kube) => (await kube.api.list("v1", "Event")).map(({ reason }) => reason);
    await expect.poll(() => reasons(target)).toContain("NodeCriticalComponentsReady");
    expect(await reasons(stack.kube)).not.toContain("NodeCriticalComponentsReady");
  });
});
