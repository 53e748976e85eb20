import * as k8s from "@kubernetes/client-node";
import { defineController, defineKind, jsonEqual, kinds, parseQuantity, schemas } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { TYPES } from "../../../libs/sdk/schema-table.js";
import { fullValueOf } from "../../support/embedded-types.js";

const Task = defineKind({
  apiVersion: "example.com/v1",
  kind: "Task",
  plural: "tasks",
  namespaced: true,
  spec: z.object({ job: schemas.JobTemplateSpec }),
});
const controller = defineController({
  name: "task",
  for: Task,
  owns: [kinds.Job],
  reconcile({ metadata: { name }, spec: { job } }, ctx) {
    if (!ctx.get(kinds.Job, name)) ctx.create(kinds.Job, { metadata: { ...job.metadata, name }, spec: job.spec });
  },
});

async function runWith(job) {
  const task = { apiVersion: "example.com/v1", kind: "Task", metadata: { name: "a" }, spec: { job } };
  const kit = testController(controller, { objects: [task] });
  const [run] = await kit.settle();
  return { run, job: kit.get(kinds.Job, "a") };
}

test("the table has the fields of the client's models, which give the schemas their types", () => {
  for (const [name, { fields }] of Object.entries(TYPES)) {
    const model = k8s[`CoreV1${name}`] ?? k8s[`V1${name}`];
    const names = model.attributeTypeMap.map(({ baseName }) => baseName);
    expect(Object.keys(fields).sort(), name).toEqual(names.sort());
  }
});

test.each(Object.keys(schemas))("%s reads a value with every field as it is", (name) => {
  expect(schemas[name].parse(fullValueOf(name))).toEqual(fullValueOf(name));
});

test("a misspelt field fails the object in the test kit, and the message has the right name", async () => {
  const { run, job } = await runWith({ spec: { template: { spec: { containers: [], nodeSelecter: { a: "b" } } } } });
  expect(run.outcome).toBe("terminal");
  expect(run.error).toMatch(/spec\.job\.spec\.template\.spec\.nodeSelecter: unknown key.* nodeSelector,/);
  expect(job).toBeUndefined();
});

test("a template as Go tools write it makes a Job without their null times, and with nothing added", async () => {
  const spec = { containers: [{ name: "main", ports: [{ containerPort: 80 }], resources: {} }] };
  const metadata = { creationTimestamp: null, labels: { app: "a" } };
  const { job } = await runWith({ metadata, spec: { template: { metadata, spec } } });
  expect(job.metadata).toMatchObject({ labels: { app: "a" }, creationTimestamp: "2025-01-01T00:00:00Z" });
  expect(jsonEqual(job.spec, { template: { metadata: { labels: { app: "a" } }, spec } })).toBe(true);
});

test("a quantity is read as text, and is what parseQuantity takes", () => {
  expect(schemas.ResourceRequirements.parse({ limits: { cpu: 2 } })).toEqual({ limits: { cpu: "2" } });
  for (const text of ["500m", "1.5Gi", ".5", "5.", "-1e3", "+2E", "1K", "1gi", "2GB", "Mi", ".", "", " 1", "1e"]) {
    expect(schemas.Quantity.safeParse(text).success, text).toBe(parseQuantity(text) !== undefined);
  }
  for (const bad of ["2GB", 0.5]) expect(schemas.Quantity.safeParse(bad).error.message).toContain("such as 2, ");
});

test("a schema can be narrowed and extended, and still refuses unknown fields", () => {
  const Sidecar = schemas.Container.pick({ image: true }).extend({ port: schemas.IntOrString });
  expect(Sidecar.parse({ image: "a", port: "http" })).toEqual({ image: "a", port: "http" });
  expect(Sidecar.safeParse({ name: "a", port: 80 }).success).toBe(false);
});
