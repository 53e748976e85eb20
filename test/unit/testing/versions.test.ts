import { defineController, defineKind, defineWebhook } from "kube-reckon";
import { convert, testController } from "kube-reckon/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { convertObject } from "../../../libs/core/controller/conversion.js";
import controller, { Database } from "../../fixtures/database.js";

const NAMES = { apiVersion: "example.com/v1", kind: "Database", plural: "databases", namespaced: true };
const objectIn = (version, spec, more = {}) => ({
  apiVersion: `example.com/${version}`,
  kind: "Database",
  metadata: { name: "a", namespace: "default" },
  spec,
  ...more,
});

/** Its v2 has no place for `engine` or a status, and its v1 none for `note`. */
const kindWith = (version = {}, spec = z.object({ size: z.int(), engine: z.string().optional() })) =>
  defineKind({
    ...NAMES,
    spec,
    versions: {
      v2: {
        spec: z.object({ gigabytes: z.int(), note: z.string().optional() }),
        status: z.object({}),
        toStored: (db) => ({ ...db, spec: { ...db.spec, size: db.spec.gigabytes } }),
        fromStored: (db) => ({ ...db, spec: { ...db.spec, gigabytes: db.spec.size } }),
        ...version,
      },
    },
  });
const controllerOf = (kind, more = {}) => defineController({ name: "any", for: kind, reconcile() {}, ...more });

test("convert goes from any version to any other, with defaults, and carries conditions over", () => {
  const conditions = [{ type: "Ready", status: "True" }];
  const old = objectIn("v1beta1", { size: "3Gi" }, { status: { running: 2, conditions } });
  expect(convert(Database, old, "v2")).toEqual(
    objectIn("v2", { storage: { gigabytes: 3 }, replicas: 1 }, { status: { replicas: 2, conditions } }),
  );
  expect(() => convert(Database, old, "v3")).toThrow(/no version example.com\/v3.*one of: example.com\/v1,/);
  expect(() => convert(Database, objectIn("v2", {}), "v1")).toThrow("fails the schema of example.com/v2: spec.storage");
});

test("a test can give, edit and read objects in any version, and the controller sees the stored one", async () => {
  const db = objectIn("v2", { storage: { gigabytes: 3 }, note: "mine" });
  const kit = testController(controller, { objects: [db] });
  kit.update(db, { spec: { storage: { gigabytes: 4 } } });
  await kit.settle();
  expect(kit.list(Database)).toMatchObject([
    { metadata: { annotations: { "example.com/note": "mine" } }, spec: { size: 4 }, status: { replicas: 1 } },
  ]);
  const Old = defineKind({ ...NAMES, apiVersion: "example.com/v1beta1" });
  expect(kit.get(Old, "a")).toMatchObject({ spec: { size: "4Gi" }, status: { running: 1 } });
  expect(kit.list(Old)).toEqual([kit.get(Old, "a")]);
  expect(() => kit.create(db)).toThrow("already exists");
  kit.delete(db);
  expect(kit.list(Database)).toEqual([]);
});

test("a round trip that loses a field fails the test, from either side and for the controller's own writes", async () => {
  const lossy = controllerOf(kindWith());
  const objects = [objectIn("v1", { size: 1, engine: "x" })];
  expect(() => testController(lossy, { objects })).toThrow(
    'Database default/a loses data on its way from v1 to v2 and back: spec.engine was "x" and is gone',
  );
  expect(() => testController(lossy).create(objectIn("v2", { gigabytes: 1, note: "n" }))).toThrow(
    'from v2 to v1 and back: spec.note was "n" and is gone',
  );
  expect(() => convert(kindWith(), objects[0], "v2")).toThrow("loses data");
  expect(convert(kindWith(), objects[0], "v2", { roundTrips: false }).spec).toEqual({ gigabytes: 1 });
  expect(await testController(lossy, { objects, roundTrips: false }).settle()).toHaveLength(1);

  const reconcile = (db, ctx) => ctx.patch(db, { status: { up: true } }, { subresource: "status" });
  const kit = testController(controllerOf(kindWith(), { reconcile }), { objects: [objectIn("v1", { size: 1 })] });
  await expect(kit.settle()).rejects.toThrow("status.up was true and is gone");
});

test("an object that fails its own schema is stored as it is, for the controller to meet", async () => {
  const kit = testController(controller, { objects: [objectIn("v1", { size: "big" })] });
  expect(await kit.settle()).toMatchObject([{ outcome: "terminal" }]);
});

test.each([
  [
    () => JSON.parse("null").size,
    /Cannot convert Database default\/a from example.com\/v1 to example.com\/v2: fromStored of v2 failed: Cannot read/,
  ],
  [async (db) => db, "it is async"],
  [() => undefined, "must return an object with a `spec`"],
  [({ spec }) => ({ metadata: { annotations: {} }, spec }), "Spread the object's own"],
  [() => ({ spec: { gigabytes: NaN } }), "spec.gigabytes is NaN"],
  [() => ({ spec: {} }), "fails that version's schema: spec.gigabytes: is missing"],
  [() => ({ spec: { gigabytes: 2 } }), "spec.size was 1 and came back as 2"],
])("a faulty converter is named: %#", (fromStored, message) => {
  expect(() => convert(kindWith({ fromStored }), objectIn("v1", { size: 1 }), "v2")).toThrow(message);
});

test("a converter changes only the labels and annotations of the metadata, and stores no rounded number", () => {
  const fromStored = ({ metadata, spec }) => ({ metadata: { ...metadata, namespace: "b", labels: { a: "b" } }, spec });
  const kind = kindWith({ fromStored });
  const { metadata } = convertObject(kind, objectIn("v1", { size: 2 ** 60 }), "example.com/v2");
  expect(metadata).toEqual({ name: "a", namespace: "default", labels: { a: "b" } });
  expect(() => convertObject(kind, objectIn("v2", { gigabytes: 2 ** 60 }), "example.com/v1")).toThrow("rounded");
});

test("a converter gets the defaults that a CRD cannot hold, and a part of an object is completed if it must be", () => {
  const spec = z.object({
    size: z.int(),
    backup: z.object({ keep: z.int().default(7) }).prefault({}),
    replicas: z.int().default(1),
  });
  const specOf = (kind, object, version) => convertObject(kind, object, `example.com/${version}`).spec;
  const seen = specOf(kindWith({ fromStored: (db) => db }, spec), objectIn("v1", { size: 1, other: 2 }), "v2");
  expect(seen).toEqual({ size: 1, other: 2, backup: { keep: 7 } });
  expect(specOf(Database, objectIn("v2", undefined), "v1")).toEqual({ size: 0, replicas: 1 });
});

test("an admission webhook gets an object of another version converted, unless its matchPolicy is Exact", async () => {
  const admitted = (matchPolicy) => {
    const admit = (db) => ({ ...db, spec: { ...db.spec, size: db.spec.size * 2 } });
    const rules = [{ operations: ["CREATE"] }];
    const webhooks = [defineWebhook({ name: "double.example.com", kind: Database, rules, matchPolicy, admit })];
    const db = objectIn("v2", { storage: { gigabytes: 3 }, replicas: 1 });
    return testController(controllerOf(Database, { webhooks })).admit(db);
  };
  expect((await admitted()).patch).toEqual([{ op: "replace", path: "/spec/storage/gigabytes", value: 6 }]);
  expect((await admitted("Exact")).called).toEqual([]);
});
