import { microTimestamp } from "kube-reckon";
import { describe, expect, onTestFinished, test } from "vitest";
import { useStack } from "../support/installation.js";
import { configMap, deployment, PARENT_CRD, parentsOn } from "../support/parents.js";
import { WIDGET_CRD } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [PARENT_CRD, WIDGET_CRD] } });

const named = (apiVersion, kind) => (name, fields) => ({ apiVersion, kind, metadata: { name }, ...fields });
const service = (name) =>
  named("v1", "Service")(name, { spec: { selector: { app: "web" }, ports: [{ name: "web", port: 80 }] } });
const policy = (name, spec) =>
  named("networking.k8s.io/v1", "NetworkPolicy")(name, { spec: { podSelector: {}, ...spec } });
const widget = named("test.example.com/v1", "Widget");
const kindsOf = (drafts) => [...new Set(drafts.map(({ kind }) => kind))];
const podOf = (object) => object.spec.template.spec;

async function editByHand(parents, draft, edit) {
  const object = await parents.get(draft);
  const group = draft.apiVersion === "v1" ? "api" : "apis";
  const plural = `${draft.kind.toLowerCase().replace(/y$/, "ie")}s`;
  edit(object);
  const path = `/${group}/${draft.apiVersion}/namespaces/${parents.namespace}/${plural}/${draft.metadata.name}`;
  expect((await stack.kube.request("PUT", `${path}?fieldManager=kubectl-edit`, object)).status).toBe(200);
}

async function withWebhooks(options) {
  const parents = await parentsOn(stack, { ...options, webhooks: true });
  const metadata = { name: `${parents.name}-webhook` };
  onTestFinished(async () => {
    for (const type of ["Mutating", "Validating"])
      await stack.kube.api.delete({
        apiVersion: "admissionregistration.k8s.io/v1",
        kind: `${type}WebhookConfiguration`,
        metadata,
      });
  });
  await parents.launch("webhook", { args: ["--tls-port", "0"] }).ready();
  return parents;
}

test("a hand edit is undone: a key added to something atomic, a removed empty value, a reordered list", async () => {
  const rule = { apiGroups: [""], resources: ["pods"], verbs: ["get"] };
  const cases = [
    [service("selector"), (one) => (one.spec.selector.extra = "x")],
    [deployment("nodes", { nodeSelector: { a: "1" } }), (one) => (podOf(one).nodeSelector.b = "2")],
    [policy("pods"), (one) => (one.spec.podSelector.matchLabels = { a: "1" })],
    [
      named("rbac.authorization.k8s.io/v1", "Role")("names", { rules: [rule] }),
      (one) => (one.rules[0].resourceNames = ["a"]),
    ],
    [
      deployment("token", { automountServiceAccountToken: false }),
      (one) => delete podOf(one).automountServiceAccountToken,
    ],
    [
      deployment("escalation", {}, { securityContext: { allowPrivilegeEscalation: false } }),
      (one) => delete podOf(one).containers[0].securityContext.allowPrivilegeEscalation,
    ],
    [deployment("group", { securityContext: { fsGroup: 0 } }), (one) => delete podOf(one).securityContext.fsGroup],
    [
      policy("peer", { egress: [{ to: [{ namespaceSelector: {}, podSelector: {} }] }] }),
      (one) => delete one.spec.egress[0].to[0].namespaceSelector,
    ],
    [deployment("order", {}, { env: [{ name: "A" }, { name: "B" }] }), (one) => podOf(one).containers[0].env.reverse()],
    [widget("free", { spec: { inner: { on: false } } }), (one) => delete one.spec.inner.on],
  ];
  const drafts = cases.map(([draft]) => draft);
  const parents = await parentsOn(stack, { owns: kindsOf(drafts) });
  await parents.start("run");
  await parents.put("a", { apply: drafts });
  await parents.poke("a");
  const contents = () =>
    Promise.all(drafts.map(parents.get)).then((all) => all.map(({ spec, rules }) => spec ?? rules));
  const applied = await contents();

  for (const [draft, edit] of cases) await editByHand(parents, draft, edit);
  await parents.poke("a");
  await expect.poll(contents, { timeout: 10_000 }).toEqual(applied);
});

test("what the server normalises, or someone else adds, causes no request, also after a restart", async () => {
  const metrics = [
    { type: "Pods", pods: { metric: { name: "m" }, target: { type: "AverageValue", averageValue: "0.5" } } },
  ];
  const drafts = [
    deployment("size", { volumes: [{ name: "tmp", emptyDir: { sizeLimit: "1024Mi" } }] }),
    deployment("policy", {}, { imagePullPolicy: "", env: [] }),
    named("autoscaling/v2", "HorizontalPodAutoscaler")("half", {
      spec: { scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "size" }, maxReplicas: 2, metrics },
    }),
    named("v1", "LimitRange")("half", { spec: { limits: [{ type: "Container", max: { cpu: "0.5" } }] } }),
    service("shared"),
  ];
  const parents = await parentsOn(stack, { owns: kindsOf(drafts) });
  const [first] = await parents.start("run");
  await parents.put("a", { apply: drafts });
  await parents.poke("a");
  await editByHand(parents, service("shared"), (one) => one.spec.ports.unshift({ name: "theirs", port: 81 }));
  await parents.poke("a", 3);
  await first.stop();
  await parents.start("run");
  await parents.poke("a", 3);
  expect(parents.writes()).toHaveLength(drafts.length);
});

test("two controllers that apply their own fields of one object come to rest", async () => {
  const parents = await parentsOn(stack, [{}, { adds: { theirs: "2" } }], ["one", "two"]);
  await parents.start("run");
  await parents.put("a", { apply: [configMap("shared")] });
  await expect.poll(() => parents.get(configMap("shared"))).toMatchObject({ data: { a: "1", theirs: "2" } });
  await parents.poke("a");
  const before = parents.writes().length;
  await parents.poke("a", 3);
  expect(parents.writes()).toHaveLength(before);
});

test("a child that a webhook rewrites and stamps is written once, and a change that it sneaks in is undone", async () => {
  const parents = await withWebhooks({ owns: ["Deployment"] });
  const draft = deployment("web", {}, {}, { labels: { stamp: parents.namespace } });
  const dryRun = async () =>
    (await stack.kube.request("POST", `/apis/apps/v1/namespaces/${parents.namespace}/deployments?dryRun=All`, draft))
      .body;
  await expect.poll(async () => podOf(await dryRun()).containers[0].image).toBe("mirror/web:1");
  await parents.start("run");
  await parents.put("a", { apply: [draft] });
  await parents.poke("a", 2);
  await editByHand(parents, draft, (one) => (one.metadata.labels.theirs = "yes"));
  await parents.poke("a", 2);
  // Their edit was stamped too, so it cannot be told from the next one without a request.
  expect(parents.writes(/deployments/)).toHaveLength(2);

  await editByHand(parents, draft, (one) => (one.metadata.annotations.sneak = "yes"));
  await parents.poke("a", 2);
  expect(podOf(await parents.get(draft)).containers[0].image).toBe("mirror/web:1");
  expect(parents.writes(/deployments/)).toHaveLength(3);
  expect(await parents.run("replay")).toMatchObject({ code: 0, stdout: expect.stringContaining("No difference") });
});

test("a webhook on the scale or eviction subresource gets that body, and can change or refuse it", async () => {
  const { api, request } = stack.kube;
  const parents = await withWebhooks({});
  const { namespace } = parents;
  await api.create(parents.here(deployment("web")));
  const scale = (replicas) =>
    request("PATCH", `/apis/apps/v1/namespaces/${namespace}/deployments/web/scale`, { spec: { replicas } });
  await expect.poll(async () => (await scale(10)).status).not.toBe(200);
  expect((await scale(10)).body.message).toMatch(/Too many/);
  expect((await scale(1)).body.spec).toEqual({ replicas: 2 });

  for (const name of ["kept", "spare"])
    await api.create(parents.here(named("v1", "Pod")(name, { spec: podOf(deployment(name)) })));
  const evict = (name) =>
    request(
      "POST",
      `/api/v1/namespaces/${namespace}/pods/${name}/eviction?dryRun=All`,
      named("policy/v1", "Eviction")(name, {}),
    );
  await expect.poll(async () => (await evict("kept")).body.message).toMatch(/No Eviction today/);
  expect((await evict("spare")).status).toBe(201);
});

describe("values", () => {
  test("every character of an applied string is stored as it is", async () => {
    const plane = Array.from({ length: 0x10000 }, (_, code) =>
      code >= 0xd800 && code < 0xe000 ? "" : String.fromCharCode(code),
    );
    const data = { all: `${plane.join("")}\u{1f600}\u{10ffff}` };
    const breaks = configMap("breaks", { text: "a \u0085 b \u2028 c \u2029 d" });
    const odd = widget("odd", {
      spec: { "<<": { "\u0085": 1e21 }, y: "no", small: 1e-7, most: Number.MAX_SAFE_INTEGER },
    });
    const lease = named("coordination.k8s.io/v1", "Lease")("held", {
      spec: { renewTime: microTimestamp(new Date(1500)) },
    });
    const drafts = [breaks, odd, lease, configMap("all", data)];
    const parents = await parentsOn(stack, { owns: kindsOf(drafts) });
    await parents.start("run");
    await parents.put("a", { apply: drafts });
    await parents.poke("a");
    expect(await Promise.all(drafts.map(parents.get))).toMatchObject(drafts);
    expect((await parents.get(lease)).spec.renewTime).toBe("1970-01-01T00:00:01.500000Z");
  });

  test("an integer that was rounded on reading is refused aloud", async () => {
    const parents = await parentsOn(stack, { owns: ["Widget"] });
    await parents.start("run");
    const parent = { ...parents.ref("a"), spec: { apply: [widget("big", { spec: { id: "ID" } })] } };
    const path = `/apis/test.example.com/v1/namespaces/${parents.namespace}/parents`;
    await stack.kube.request("POST", path, JSON.stringify(parent).replace('"ID"', "9007199254740993"));
    await expect
      .poll(async () => (await parents.recorded.runs("a"))[0]?.outcome)
      .toEqual({
        type: "terminal",
        message: expect.stringMatching(
          /^The Widget cannot be stored exactly: spec\.id holds the integer 9007199254740992/,
        ),
      });
    expect(parents.writes()).toEqual([]);
  });
});

describe("failures that could look like success", () => {
  const ready = (status, message) => ({ type: "Ready", status, reason: "Checked", message });

  test("a condition with too long a message replaces the old one, and a pruned generation is not written again", async () => {
    const parents = await parentsOn(stack);
    await parents.start("run");
    await parents.put("a", { conditions: [ready("True", ""), { ...ready("True", ""), type: "Synced" }] });
    await parents.poke("a", 3);
    expect(parents.writes()).toHaveLength(1);
    await stack.kube.api.patch(parents.ref("a"), { spec: { conditions: [ready("False", "é".repeat(32_769))] } });
    await parents.poke("a");
    const [stored] = (await parents.get(parents.ref("a"))).status.conditions;
    expect(stored).toMatchObject(ready("False", `${"é".repeat(32_765)}...`));
  });

  test("what the server prunes or ignores is in the log and the history, once each", async () => {
    const parents = await parentsOn(stack);
    const [reckon] = await parents.start("run");
    const patches = [
      { body: { status: { phäse: "Done" } }, subresource: "status" },
      { body: { status: { phase: "Done" } } },
    ];
    await parents.put("a", { patches });
    await parents.poke("a", 3);
    const warnings = [/unknown field "status\.phäse"/g, /ignored the status\. .*subresource: "status"/g];
    await reckon.stop();
    const logged = reckon.logs.map(({ msg }) => msg).join("\n");
    const { stdout } = await parents.run("history", "parent/a", "-n", parents.namespace);
    for (const text of [logged, stdout]) expect(warnings.map((one) => text.match(one)?.length)).toEqual([1, 1]);
    expect(await parents.run("replay")).toMatchObject({ code: 0, stdout: expect.stringContaining("No difference") });
  });

  test("an invalid object gets a Warning Event and is a failing key, and the advice frees its deletion", async () => {
    const { api, request } = stack.kube;
    const parents = await parentsOn(stack, { finalizer: true, owns: ["Job"] });
    await parents.start("run");
    await parents.put("a", { conditions: [ready("True", "")] });
    await parents.poke("a");
    const events = async () =>
      (await api.list("v1", "Event", parents.namespace)).map(({ type, message }) => `${type} ${message}`);
    await api.patch(parents.ref("a"), { spec: { invalid: true } });
    await expect.poll(events).toEqual([expect.stringMatching(/^Warning .*it says so itself.*status is out of date/)]);
    await expect.poll(async () => (await parents.run("status")).stdout).toMatch(/it says so itself/);

    await api.delete(parents.ref("a"));
    await expect.poll(events).toHaveLength(2);
    const [, resource, patch] = /kubectl patch (\S+) a -n \S+ --type=json -p '(.*)'$/m.exec(
      (await events()).join("\n"),
    );
    expect(resource).toBe("parents.test.example.com");
    const path = `/apis/test.example.com/v1/namespaces/${parents.namespace}/parents/a`;
    await request("PATCH", path, patch, "application/json-patch+json");
    expect(await parents.get(parents.ref("a"))).toBeUndefined();
  });
});

test("a child that has lost the label that selects it is repaired, and a stranger's object is left alone", async () => {
  const { api } = stack.kube;
  const labels = { made: "here" };
  const [applied, created, strange] = ["applied", "created", "strange"].map((name) =>
    configMap(name, { a: "1" }, { labels }),
  );
  const parents = await parentsOn(stack, { labels });
  const [reckon] = await parents.start("run");
  await parents.put("a", { apply: [applied], create: [created] });
  await parents.poke("a");
  await api.patch(parents.here(applied), { metadata: { labels: null }, data: { a: "by hand" } });
  await api.patch(parents.here(created), { metadata: { labels: null } });
  await expect.poll(() => Promise.all([applied, created].map(parents.get))).toMatchObject([applied, created]);
  await parents.rest();
  expect(await reckon.metric("controller_runtime_reconcile_errors_total")).toBe(0);

  await api.create(parents.here(configMap("strange", { theirs: "1" })));
  await parents.put("b", { apply: [strange] });
  await expect
    .poll(async () => (await parents.recorded.timer("parent", `${parents.namespace}/b`))?.error)
    .toMatch(/strange already exists, without the labels/);
  expect((await parents.get(strange)).data).toEqual({ theirs: "1" });
});

test("an object gets a burst of 25 Events at one request each, with two writers, and similar ones are combined", async () => {
  const parents = await parentsOn(stack);
  await parents.start("watcher", "reconciler", "writer", "writer");
  const events = (name) =>
    stack.kube.api
      .list("v1", "Event", parents.namespace)
      .then((all) => all.filter(({ involvedObject }) => involvedObject.name === name));
  const failures = async () => (await parents.recorded.timer("parent", `${parents.namespace}/failing`))?.attempt ?? 0;
  await parents.put("failing", { fail: true, events: ["same", "same", "same", "other", "other"] });
  await expect.poll(failures).toBeGreaterThan(6);
  expect(Object.fromEntries((await events("failing")).map(({ message, count }) => [message, count]))).toEqual({
    same: 15,
    other: 10,
  });
  expect(parents.relay.calls(/^(POST|PATCH) .*events/)).toHaveLength(25);

  await parents.put("varied", { events: Array.from({ length: 15 }, (_, index) => `Number ${index}`) });
  await expect
    .poll(() => events("varied"))
    .toContainEqual(expect.objectContaining({ count: 6, message: "(combined from similar events): Number 14" }));
  expect(await events("varied")).toHaveLength(10);
});
