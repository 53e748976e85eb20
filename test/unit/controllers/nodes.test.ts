import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";
import critical from "../../../libs/controllers/node-critical-components/index.js";
import { shouldRunOn } from "../../../libs/controllers/node-critical-components/scheduling.js";
import resources from "../../../libs/controllers/node-resources/index.js";
import { criticalDaemonSet, criticalPod, DEV_NODE, node, TAINT } from "./objects.js";

describe("node-resources", () => {
  const dev = (status) => node("dev", { labels: DEV_NODE, status });

  test("without the webhook it patches once and rests, and a failed patch is retried", async () => {
    const kit = testController(resources, { objects: [dev()] });
    kit.failWrite();
    expect((await kit.advance("1h")).map(({ outcome }) => outcome)).toEqual(["retry", "done"]);
  });

  test("a queued Node is patched even if it has since left the selector", async () => {
    const kit = testController(resources, { objects: [dev()] });
    expect(kit.update(dev(), { metadata: { labels: null } }).enqueued).toEqual([]);
    expect((await kit.step()).writes).toHaveLength(1);
  });

  test("the webhook makes missing maps, replaces what does not parse, and keeps a right value's spelling", async () => {
    const kit = testController(resources, { settings: { cpu: 16 } });
    const { object } = await kit.admit(dev({ capacity: { cpu: "16000m", memory: "lots" } }), { subresource: "status" });
    const memory = "100Gi";
    expect(object.status).toEqual({ capacity: { cpu: "16000m", memory }, allocatable: { cpu: "16", memory } });
  });

  test("the webhook covers only the status, and refuses a Node that cannot be decoded", async () => {
    const kit = testController(resources);
    expect((await kit.admit(dev())).called).toEqual([]);
    expect(await kit.admit(dev({ capacity: "4" }), { subresource: "status" })).toMatchObject({
      allowed: false,
      code: 400,
    });
  });

  test.each([{ cpu: "many" }, { memory: "0" }, { nodeSelector: { "a b": "c" } }])(
    "the settings %j are refused",
    (settings) =>
      expect(() => testController(resources, { settings })).toThrow(/must be a quantity above zero|Bad label selector/),
  );
});

describe("node-critical-components", () => {
  const tainted = (...taints) => node("n", { labels: { zone: "a", cores: "8" }, taints: [TAINT, ...taints] });
  const terms = (...nodeSelectorTerms) => ({
    affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
  });
  const label = (key, operator, ...values) => ({ matchExpressions: [{ key, operator, values }] });
  const field = (key, operator, ...values) => ({ matchFields: [{ key, operator, values }] });

  test.each([
    [{ nodeName: "other" }, false],
    [{ nodeSelector: { missing: "" } }, false],
    [terms(), false],
    [terms({}), false],
    [terms(label("missing", "NotIn", "x")), true],
    [terms(label("zone", "NotIn")), false],
    [terms(label("zone", "NotIn"), label("zone", "In", "a")), true],
    [terms(label("zone", "Exists", "a")), false],
    [terms(label("constructor", "DoesNotExist")), true],
    [terms(label("cores", "Gt", "7")), true],
    [terms(label("cores", "Gt", "8")), false],
    [terms(label("cores", "Lt", "10")), true],
    [terms(label("cores", "Lt", "9.5")), false],
    [terms(label("cores", "Lt", "9", "10")), false],
    [terms(label("zone", "Like", "a")), false],
    [terms(field("metadata.name", "In", "n")), true],
    [terms(field("metadata.name", "In", "n", "m")), false],
    [terms(field("metadata.uid", "NotIn", "x")), false],
    [terms({ ...field("metadata.name", "In", "n"), ...label("zone", "In", "b") }), false],
    [{ tolerations: [] }, false],
    [{ tolerations: [{ operator: "Exists" }] }, true],
    [{ tolerations: [{ key: TAINT.key }] }, true],
    [{ tolerations: [{ key: TAINT.key, value: "x" }] }, false],
    [{ tolerations: [{ key: TAINT.key, operator: "Gt" }] }, false],
    [{ tolerations: [{ operator: "Exists", effect: "NoExecute" }] }, false],
  ])("a DaemonSet with %j runs on the Node: %s", (pod, runs) =>
    expect(shouldRunOn(criticalDaemonSet("d", pod), tainted())).toBe(runs),
  );

  test.each([
    ["not-ready", "NoExecute", {}, true],
    ["not-ready", "NoSchedule", {}, false],
    ["unschedulable", "NoSchedule", {}, true],
    ["network-unavailable", "NoSchedule", {}, false],
    ["network-unavailable", "NoSchedule", { hostNetwork: true }, true],
    ["anything", "PreferNoSchedule", {}, true],
  ])("the taint %s:%s lets a DaemonSet with %j run: %s", (name, effect, pod, runs) =>
    expect(shouldRunOn(criticalDaemonSet("d", pod), tainted({ key: `node.kubernetes.io/${name}`, effect }))).toBe(runs),
  );

  test("progress is found by polling, and a conflict keeps another writer's taint", async () => {
    const pod = criticalPod("p", "n", false);
    const theirs = { key: "theirs", effect: "NoExecute" };
    const kit = testController(critical, { objects: [tainted(), pod, criticalPod("elsewhere", "m", false)] });
    expect(await kit.advance("25s")).toMatchObject(Array(3).fill({ delayMs: 10_000, writes: [] }));
    expect(kit.put(criticalPod("p", "n", true)).enqueued).toEqual([]);
    // The other writer gets in between the run's read and its patch; no failure is injected.
    kit.failWrite({
      when: ({ verb }) => (verb === "patch" && kit.runs.length === 3 && kit.put(tainted(theirs)), false),
    });
    expect((await kit.advance("1h")).map(({ outcome }) => outcome)).toEqual(["conflict", "done"]);
    expect(kit.get(kinds.Node, "n").spec.taints).toEqual([theirs]);
  });

  test("polling ends when the Node is gone", async () => {
    const kit = testController(critical, { objects: [tainted(), criticalDaemonSet("d")] });
    await kit.settle();
    kit.delete(tainted());
    expect(await kit.advance("1h")).toMatchObject([{ outcome: "done", events: [] }]);
  });
});
