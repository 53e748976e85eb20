// CRDs that embed `schemas`, judged by a real API server.
import { defineController, defineKind, schemas } from "kube-reckon";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { planController } from "../../libs/core/controller/plan.js";
import { crdsFor } from "../../libs/tooling/manifests/crds.js";
import { startKube } from "../../libs/tooling/stack/index.js";
import { fullValueOf } from "../support/embedded-types.js";

const Sample = defineKind({
  apiVersion: "example.com/v1",
  kind: "Sample",
  plural: "samples",
  namespaced: false,
  spec: z.object({ ...schemas }).partial(),
});

let kube;
beforeAll(async () => {
  const plan = planController(defineController({ name: "any", for: Sample, reconcile() {} }), {});
  kube = await startKube({ crds: crdsFor({ plans: [plan] }) });
});
afterAll(() => kube?.stop());

const sample = (spec) => ({ apiVersion: "example.com/v1", kind: "Sample", metadata: { name: "one" }, spec });

/** The spec that would be stored, or the server's refusal. kubectl asks for strict validation too. */
async function tryCreate(spec) {
  const path = "/apis/example.com/v1/samples?dryRun=All&fieldValidation=Strict";
  const { body } = await kube.request("POST", path, sample(spec));
  return body.spec ?? body.message;
}

test("the server keeps every field of every schema", async () => {
  const spec = Object.fromEntries(Object.keys(schemas).map((name) => [name, fullValueOf(name)]));
  expect(await tryCreate(spec)).toEqual(spec);
});

test("the server refuses a misspelt, a missing and a mistyped field, and a repeated key", async () => {
  const tryPod = (spec) => tryCreate({ JobTemplateSpec: { spec: { template: { spec } } } });
  expect(await tryPod({ containers: [], nodeSelecter: {} })).toMatch(/unknown field "spec.*spec\.nodeSelecter"/);
  expect(await tryPod({ containers: [{ image: "a" }] })).toContain("containers[0].name: Required");
  expect(await tryPod({ containers: [], priority: "high" })).toContain("must be of type integer");
  expect(await tryPod({ containers: [{ name: "a" }, { name: "a" }] })).toContain("Duplicate value");
});

test("the server refuses a string that is no quantity", async () => {
  expect(await tryCreate({ Quantity: "32MB" })).toContain("spec.Quantity in body should match");
  expect(await tryCreate({ Quantity: "32Mi" })).toEqual({ Quantity: "32Mi" });
});

test("the server takes numbers for quantities and ports, and Go's null time, in an apply too", async () => {
  const container = { name: "a", resources: { limits: { cpu: 2 } }, livenessProbe: { tcpSocket: { port: 80 } } };
  const spec = { PodTemplateSpec: { metadata: { creationTimestamp: null }, spec: { containers: [container] } } };
  expect(await tryCreate(spec)).toEqual(spec);
  const stored = await kube.api.apply(sample(spec));
  expect(Sample.spec.safeParse(stored.spec).error).toBeUndefined();
});
