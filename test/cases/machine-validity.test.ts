import { testController } from "kube-reckon/testing";
import { expect } from "vitest";
import controller from "../../libs/controllers/machine-validity/index.js";
import { Cluster } from "../../libs/controllers/machine-validity/kinds.js";
import { eachCase } from "./load.js";

eachCase("machine-validity", ["outcome", "status"], async ({ config: { now, ...settings }, objects }, expected) => {
  const kit = testController(controller, { objects, settings, now });
  const before = kit.get(Cluster, "cluster");
  const triggers = before || objects.some(({ metadata }) => metadata.namespace === "openshift-machine-api");
  if (!triggers) kit.enqueue({ name: "cluster" });

  const [run, ...more] = await kit.settle();
  expect(more).toEqual([]);
  expect(run).toMatchObject({ key: "cluster", outcome: expected.outcome === "retry" ? "retry" : "done", events: [] });
  const { resourceVersion } = before?.metadata ?? {};
  const write = { kind: "Cluster", name: "cluster", subresource: "status", resourceVersion, result: "applied" };
  expect(run.writes).toMatchObject(expected.outcome === "write" ? [write] : []);
  expect(kit.get(Cluster, "cluster")?.status).toEqual(expected.status ?? before?.status);
});
