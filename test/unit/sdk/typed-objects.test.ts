// What the types promise of objects holds when the code runs.
import { defineController, defineKind, defineWebhook, jsonEqual, kinds, mergePatchBetween, ofKind } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import { z } from "zod";

const TYPE = { apiVersion: "example.com/v1", kind: "Site" };
const conditions = [{ type: "Ready", status: "True" }];
const site = { ...TYPE, metadata: { name: "a" }, status: { url: "u", conditions } };
const kindWith = (status) => defineKind({ ...TYPE, plural: "sites", namespaced: true, status });

async function statusSeenWith(schema) {
  let seen;
  const reconcile = ({ status }) => void (seen = status);
  await testController(defineController({ name: "a", for: kindWith(schema), reconcile }), { objects: [site] }).settle();
  return seen;
}

test.each([z.object, z.strictObject])(
  "conditions can be read, and are no part of a copy or a comparison: %#",
  async (object) => {
    const status = await statusSeenWith(object({ url: z.string() }));
    expect([status.conditions, Object.isFrozen(status.conditions[0])]).toEqual([conditions, true]);
    expect({ ...status }).toEqual({ url: "u" });
    expect([jsonEqual(status, { url: "u" }), jsonEqual({ url: "u" }, status)]).toEqual([true, true]);
    const other = { url: "u", conditions: [] };
    expect([jsonEqual(status, other), jsonEqual(other, status)]).toEqual([false, false]);
    expect(mergePatchBetween(status, { url: "u", conditions })).toEqual({ conditions });
  },
);

test("a schema with its own conditions parses them as any other field", async () => {
  const status = await statusSeenWith(z.object({ conditions: z.array(z.object({ type: z.string() })) }));
  expect({ ...status }).toEqual({ conditions: [{ type: "Ready" }] });
});

test("a webhook that changes a copy of the status leaves the conditions alone", async () => {
  const kind = kindWith(z.object({ url: z.string() }));
  const admit = (one) => ({ ...one, status: { ...one.status, url: one.status.conditions[0].type } });
  const webhooks = [defineWebhook({ name: "a.example.com", kind, rules: [{ operations: ["CREATE"] }], admit })];
  const { patch } = await testController(defineController({ name: "a", for: kind, webhooks, reconcile() {} })).admit(
    site,
  );
  expect(patch).toEqual([{ op: "replace", path: "/status/url", value: "Ready" }]);
});

test("ofKind tells kinds apart by group too", () => {
  const objects = [undefined, { ...kinds.Service, apiVersion: "example.com/v1" }, kinds.Pod, kinds.Service];
  expect(objects.map(ofKind(kinds.Service))).toEqual([false, false, false, true]);
});
