import { defineController, defineKind } from "kube-reckon";
import { expect, test } from "vitest";
import { z } from "zod";
import { planController } from "../../../libs/core/controller/plan.js";
import { convertedKinds } from "../../../libs/tooling/manifests/conversions.js";
import { crdsFor } from "../../../libs/tooling/manifests/crds.js";
import { Database } from "../../fixtures/database.js";

const NAMES = { apiVersion: "example.com/v1", kind: "Database", plural: "databases", namespaced: true };
const spec = z.object({
  size: z.int(),
  since: z.iso.datetime(),
  ports: z.array(z.object({ port: z.int() })),
  tags: z.record(z.string(), z.string()),
  extra: z.looseObject({}),
});
const v2 = { spec: z.object({ gigabytes: z.int() }), toStored: (db) => db, fromStored: (db) => db };
const kindWith = (details) => defineKind({ ...NAMES, spec, ...details });
const plansOf = (...kinds) =>
  kinds.map((kind) => planController(defineController({ name: "any", for: kind, reconcile() {} })));
const crdOf = (...kinds) => crdsFor({ plans: plansOf(...kinds) })[0].spec;
const versionsIn = ({ versions }) => versions.map(({ name, storage }) => (storage ? `${name} stored` : name));

test("two definitions for two versions of a kind are refused, since nothing would convert between them", () => {
  const other = defineKind({ ...NAMES, apiVersion: "example.com/v2", spec: v2.spec });
  expect(() => crdOf(kindWith({}), other)).toThrow(
    /defined as example.com\/v1 and as example.com\/v2.*versions: \{ v2: \{ spec, toStored, fromStored/,
  );
  const undeclared = kindWith({ apiVersion: "example.com/v3" });
  expect(() => crdOf(Database, undeclared)).toThrow("versions: { v3:");
  expect(() => convertedKinds(plansOf(undeclared, Database))).toThrow("versions: { v3:");
  expect(() => crdOf(Database, kindWith({ versions: { v2 } }))).toThrow("defined twice with different `versions`");
});

test("versions of one shape, repeated definitions and a kind that names a declared version are allowed", () => {
  const same = crdOf(kindWith({}), kindWith({}), kindWith({ apiVersion: "example.com/v2" }));
  expect([versionsIn(same), same.conversion]).toEqual([["v1 stored", "v2"], undefined]);
  const named = defineKind({ ...NAMES, apiVersion: "example.com/v2", spec: v2.spec });
  expect(crdOf(named, kindWith({}), Database, defineKind({ ...Database }))).toEqual(crdOf(Database));
  expect(versionsIn(crdOf(Database))).toEqual(["v1 stored", "v2", "v1beta1"]);
  expect(convertedKinds(plansOf(named, Database, Database))).toEqual([Database]);
  expect(convertedKinds(plansOf(defineKind({ ...Database, external: true })))).toEqual([]);
});

test("columns take their type from the schema, end with Age, and are inherited where the field exists", () => {
  const paths = [".spec.size", ".spec.since", ".spec.ports[0].port", ".spec.extra.any", ".metadata.labels.a\\.b/c"];
  const columns = paths.map((path, at) => ({ name: `C${at}`, path }));
  const shown = ({ versions }) =>
    versions.map((one) => one.additionalPrinterColumns.map(({ name, type }) => `${name} ${type}`).join(", "));
  expect(shown(crdOf(kindWith({ columns, versions: { v2 } })))).toEqual([
    "C0 integer, C1 date, C2 integer, C3 string, C4 string, Age date",
    "C4 string, Age date",
  ]);
  expect(shown(crdOf(kindWith({ columns: [{ name: "AGE", path: ".spec.since" }] })))).toEqual(["AGE date"]);
});

test("a rule goes on its own field alone, beside those of .meta(), and text or a method in it is no field", () => {
  const port = z.int().meta({ "x-kubernetes-validations": [{ rule: "self > 0" }] });
  const rule = "self.spec.ports.size() > 0 && self.metadata.name != 'self.nothing' && self.spec.a__dash__b == 1";
  const shape = z.object({ ports: z.array(port), port, "a-b": z.int() });
  const rules = [{ path: ".spec.ports[*]", rule: "self < 9" }, { rule }];
  const root = crdOf(kindWith({ spec: shape, rules })).versions[0].schema.openAPIV3Schema;
  const { properties } = root.properties.spec;
  expect([root, properties.ports.items, properties.port].map((node) => node["x-kubernetes-validations"])).toEqual([
    [{ rule }],
    [{ rule: "self > 0" }, { rule: "self < 9" }],
    [{ rule: "self > 0" }],
  ]);
});

test("conditions of the author's own are keyed only if each must have a type", () => {
  const listType = (type) =>
    crdOf(kindWith({ status: z.object({ conditions: z.array(z.object({ type })) }) })).versions[0].schema
      .openAPIV3Schema.properties.status.properties.conditions["x-kubernetes-list-type"];
  expect([listType(z.enum(["Ready"])), listType(z.string().optional())]).toEqual(["map", undefined]);
});

const scale = { specPath: ".spec.size", statusPath: ".status.size" };

test.each([
  [{ shortNames: "db" }, "shortNames: must be a list"],
  [{ categories: ["All"] }, "categories[0]: must be lower-case"],
  [{ columns: [{ name: "Size", jsonPath: ".spec.size" }] }, "unknown key jsonPath. Use only: name, path"],
  [{ columns: [{ name: "Size", path: "spec.size" }] }, "columns[0].path: must be a JSONPath that starts with a dot"],
  [{ columns: [{ name: "Size", path: ".spec.sise" }] }, ".spec has no field sise. It has: size, since"],
  [{ rules: ["self.size > 0"] }, "rules[0]: must be an object with: rule, path"],
  [{ rules: [{ rule: "true ||\nfalse" }] }, "only with a `message`"],
  [{ rules: [{ rule: "true", optionalOldSelf: true }] }, "does not use oldSelf"],
  [{ rules: [{ rule: "self.size > 0" }] }, "The object has no field size. It has: spec, status"],
  [{ rules: [{ rule: "self.prot > 0", path: ".spec.ports[*]" }] }, ".spec.ports[*] has no field prot"],
  [{ rules: [{ rule: "true", path: ".spec.ports.port" }] }, ".spec.ports has no field port. Its type is array"],
  [{ rules: [{ rule: "true", path: ".spec.extra.any" }] }, "which CEL cannot see"],
  [{ scale: { specPath: ".spec.size" } }, 'scale.statusPath: must be a path with no brackets, such as ".status.'],
  [{ scale: { ...scale, specPath: ".spec.since" } }, "whose type is string. It must be integer"],
  [{ scale, status: z.object({}) }, ".status has no field size"],
  [{ selectableFields: [".spec.ports"] }, "a string, an integer or a boolean"],
  [{ selectableFields: [..."abcdefghi"].map((name) => `.spec.${name}`) }, "more than the 8"],
  [
    {
      selectableFields: [".spec.size"],
      versions: { v2: { ...v2, spec: z.object({ size: z.int() }), selectableFields: [".spec.size"] } },
    },
    "the same single selectable field",
  ],
  [{ deprecated: "é".repeat(129) }, "at most 256 bytes"],
  [{ versions: { v1: v2 } }, "versions.v1: is the stored version"],
  [{ versions: { "example.com/v2": v2 } }, "without the group"],
  [{ versions: { v2: { ...v2, toStored: undefined } } }, "versions.v2.toStored: must be a function"],
  [{ versions: { v2: { ...v2, spec: {} } } }, "versions.v2.spec: must be a zod schema"],
  [{ versions: { v2 }, scale }, /example.com\/v2, scale uses .spec.size.* Give versions.v2 its own `scale`/],
  [{ versions: { v2 }, rules: [{ rule: "self.spec.size > 0" }] }, "Give versions.v2 its own `rules`"],
])("bad details are refused with the cause: %#", (details, message) => {
  expect(() => crdOf(kindWith(details))).toThrow(message);
});
