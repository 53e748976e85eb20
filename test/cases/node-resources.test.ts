import { parseQuantity } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect } from "vitest";
import controller from "../../libs/controllers/node-resources/index.js";
import { eachCase, eventOf } from "./load.js";

const amounts = (map) =>
  Object.fromEntries(Object.entries(map ?? {}).map(([name, value]) => [name, parseQuantity(value) ?? value]));

eachCase("node-resources", ["enqueue", "patchStatus", "webhook"], async (given, expected) => {
  const { node, oldNode, now, config } = given;
  const { before, fire } = eventOf(given.event, node, oldNode);
  const kit = testController(controller, { objects: before, settings: config, now, resumed: true });
  const { name } = node.metadata;

  expect(fire(kit).enqueued).toEqual(expected.enqueue ? [{ key: name, delayMs: 0 }] : []);
  const runs = await kit.settle();
  expect(runs).toMatchObject(expected.enqueue ? [{ outcome: "done", events: [] }] : []);
  const patch = { verb: "patch", kind: "Node", name, subresource: "status", patchType: "strategic", body: {} };
  expect(runs.flatMap((run) => run.writes)).toEqual(expected.patchStatus ? [{ ...patch, result: "applied" }] : []);

  const { called, allowed, patch: operations, object } = await kit.admit(node, { subresource: "status" });
  expect(allowed).toBe(true);
  expect(called).toHaveLength(expected.webhook ? 1 : 0);
  if (!expected.webhook) return;
  const { capacity, allocatable } = object.status;
  expect(operations.length > 0).toBe(expected.webhook.patched);
  expect(amounts(capacity)).toEqual(amounts(expected.webhook.capacity));
  expect(amounts(allocatable)).toEqual(amounts(expected.webhook.allocatable));
  expect(object).toEqual({ ...node, status: { ...node.status, capacity, allocatable } });
});
