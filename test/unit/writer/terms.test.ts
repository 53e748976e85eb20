import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { defineController, kinds } from "../../../libs/sdk/index.js";
import { termsFor } from "../../../services/writer/terms.js";

const planOwning = (kind) =>
  planController(defineController({ name: "c", for: kinds.Pod, owns: [kind], reconcile() {} }), { revision: "own" });
const batchWriting = ({ apiVersion, kind, plural }) => ({
  cluster: "default",
  decisions: [{ writes: [{ verb: "delete", target: { apiVersion, kind, plural, namespace: "n", name: "a" } }] }],
});

test.each([
  ["a sealed decision, though the writer's revision has no Secrets", "ConfigMap", "other", "ConfigMap", true, true],
  ["a plain decision, whose worker may have no key", "Secret", "other", "ConfigMap", false, false],
  ["a plain decision that writes a Secret", "Secret", "other", "Secret", false, true],
  ["a plain decision of the writer's own revision, which has Secrets", "Secret", "own", "Pod", false, true],
])("whether the answer is sealed: %s", (_, owned, revision, written, sealed, expected) => {
  const { plan } = termsFor(planOwning(kinds[owned]), revision, batchWriting(kinds[written]), sealed);
  expect(plan.sensitive).toBe(expected);
});

test("the writer's selectors say nothing of which children another revision can see", () => {
  const own = planOwning({ kind: kinds.ConfigMap, labels: "a=b" });
  const inputsFor = (revision) => termsFor(own, revision, batchWriting(kinds.ConfigMap), false).plan.inputs;
  expect(inputsFor("own")).toEqual(own.inputs);
  expect(inputsFor("other")).toEqual([]);
});
