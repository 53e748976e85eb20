// CRDs from zod schemas, judged by a real API server.
import { defineController, defineKind } from "kube-reckon";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { planController } from "../../libs/core/controller/plan.js";
import { crdsFor } from "../../libs/tooling/manifests/crds.js";
import { startKube } from "../../libs/tooling/stack/index.js";

const tree = z.object({
  name: z.string(),
  get children() {
    return z.array(tree).optional();
  },
});
const shapes = [
  z.object({ type: z.literal("dot"), size: z.int().default(1) }),
  z.object({ type: z.literal("line"), length: z.number() }),
];

/** A schema, values that zod takes and the server must store unchanged, and values that the server must refuse. */
const FIELDS = {
  text: [
    z
      .string()
      .min(2)
      .max(4)
      .regex(/^[a-z]+$/),
    ["ab"],
    ["a", "abcde", "AB", 12],
  ],
  lookahead: [z.string().regex(/^(?!x)\w+$/), ["ab"], [12]],
  anyCase: [z.string().regex(/^a$/i), ["A"], [12]],
  trimmed: [z.string().trim().max(1), [" a "], [12]],
  email: [z.email(), ["a@example.com"], [12]],
  uuid: [z.uuid(), ["3f0c1b9e-5a0e-4c6f-8a3b-2f6d7c1e9b40"], ["none"]],
  url: [z.url(), ["https://example.com"], [12]],
  time: [z.iso.datetime(), ["2030-01-02T03:04:05Z"], ["today"]],
  count: [z.int().positive().max(9), [1, 9], [0, 10, 1.5, "1"]],
  bothLimits: [z.number().gt(0).min(2).lt(5), [2, 4.5], [1, 5]],
  choice: [z.enum(["a", "b"]), ["a"], ["c"]],
  numbers: [z.literal([1, 2]), [2], [3]],
  mixed: [z.literal(["a", 1, true]), ["a", 1, true], []],
  maybe: [z.string().nullable(), ["a", null], [12]],
  maybeChoice: [z.enum(["a"]).nullable(), ["a", null], [12]],
  maybeObject: [z.object({ a: z.int() }).nullable(), [{ a: 1 }, null], [{}]],
  defaults: [
    z.object({ a: z.object({ b: z.int() }).default({ b: 1, extra: 2 }), c: z.int().nullable().default(null) }),
    [{ a: { b: 2 }, c: 1 }],
    [],
  ],
  prefault: [z.object({ a: z.object({ b: z.int().default(1) }).prefault({}) }), [{ a: { b: 2 } }], []],
  port: [z.union([z.int(), z.string()]), [80, "http"], [true]],
  either: [z.union([z.boolean(), z.array(z.string())]), [true, ["a"]], []],
  shape: [
    z.discriminatedUnion("type", shapes),
    [{ type: "dot" }, { type: "line", length: 2.5 }],
    [{ type: "ring" }, {}],
  ],
  both: [z.intersection(z.object({ a: z.int() }), z.object({ b: z.int() })), [{ a: 1, b: 2 }], []],
  list: [z.array(z.int()).min(1), [[1]], [[], ["a"]]],
  set: [z.array(z.string()).meta({ "x-kubernetes-list-type": "set" }), [["a", "b"]], [["a", "a"]]],
  pair: [z.tuple([z.string(), z.int()]), [["a", 1]], ["a"]],
  map: [z.record(z.string(), z.int()), [{ a: 1 }], [{ a: "1" }]],
  keyed: [z.record(z.enum(["a", "b"]), z.int()), [{ a: 1, b: 2 }], [{ a: "1" }]],
  loose: [z.looseObject({ a: z.int() }), [{ a: 1, b: { c: 2 } }], [{ b: 2 }]],
  strict: [z.strictObject({ a: z.int() }), [{ a: 1 }], [{ a: 1, b: 2 }]],
  anything: [z.unknown(), [{ a: [1] }, "a", null], []],
  tree: [tree, [{ name: "a", children: [{ name: "b", children: [{ name: "c" }] }] }], [{ children: [] }]],
  parsed: [z.string().transform(Number), ["12"], [12]],
  coerced: [z.coerce.number(), [12, "12"], []],
  caught: [z.int().catch(0), [12, "many"], []],
  prepared: [z.preprocess(String, z.string()), [12, "a"], []],
  refined: [z.string().refine((text) => text !== "x"), ["a"], [12]],
};

const kindOf = (kind, schemas) =>
  defineKind({ apiVersion: "example.com/v1", kind, plural: `${kind.toLowerCase()}s`, namespaced: false, ...schemas });
const KINDS = [
  kindOf("Sample", {
    spec: z.object(Object.fromEntries(Object.entries(FIELDS).map(([name, [schema]]) => [name, schema.optional()]))),
  }),
  kindOf("Site", {
    spec: z.object({
      html: z.string(),
      replicas: z.int().default(2),
      id: z.string().default(() => crypto.randomUUID()),
    }),
    status: z.object({ url: z.string(), visits: z.int() }),
  }),
  kindOf("Bare", {}),
];

let kube;
beforeAll(async () => {
  const plans = KINDS.map((kind) =>
    planController(defineController({ name: "any", for: { kind }, reconcile() {} }), {}),
  );
  kube = await startKube({ crds: crdsFor({ plans }) });
});
afterAll(() => kube?.stop());

const objectOf = (kind, spec) => ({ apiVersion: "example.com/v1", kind, metadata: { name: "one" }, spec });
const tryCreate = (kind, spec) =>
  kube.request(
    "POST",
    `/apis/example.com/v1/${kind.toLowerCase()}s?dryRun=All&fieldValidation=Strict`,
    objectOf(kind, spec),
  );

test("the server stores what zod takes, and refuses what a CRD can rule out", async () => {
  const checks = Object.entries(FIELDS).flatMap(([name, [schema, good, bad]]) => [
    ...good.map(async (value) => {
      expect(schema.safeParse(value).success, name).toBe(true);
      const { body } = await tryCreate("Sample", { [name]: value });
      expect.soft(body.spec ?? body.message).toEqual({ [name]: value });
    }),
    ...bad.map(async (value) => {
      const { body } = await tryCreate("Sample", { [name]: value });
      expect.soft(body.message ?? `stored ${JSON.stringify(value)}`).toContain(`spec.${name}`);
    }),
  ]);
  await Promise.all(checks);
});

test("spec is required and gets constant defaults, and status is a subresource that is written in parts", async () => {
  expect((await tryCreate("Site", undefined)).body.message).toContain("spec: Required");
  const site = await kube.api.create({ ...objectOf("Site", { html: "hi" }), status: { visits: 1 } });
  expect([site.spec, site.status]).toEqual([{ html: "hi", replicas: 2 }, undefined]);
  const status = {
    visits: 2,
    conditions: [{ type: "Ready", status: "True", reason: "Up", message: "", observedGeneration: 1 }],
  };
  expect((await kube.api.patch(site, { status }, { subresource: "status" })).status).toEqual(status);
});

test("a kind without schemas keeps every field", async () => {
  expect((await tryCreate("Bare", { a: { b: 1 } })).body.spec).toEqual({ a: { b: 1 } });
});
