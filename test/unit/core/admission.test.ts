import { defineWebhook, refuse } from "kube-reckon";
import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { admit } from "../../../libs/core/run/admission.js";
import { recordingLog } from "../../../libs/testing/records.js";
import { controllerWith, thing, Thing } from "./fixtures.js";

function review(fn, request = {}, type = "mutating") {
  const webhook = defineWebhook({ name: "a.b.c", kind: Thing, type, rules: [{ operations: ["CREATE"] }], admit: fn });
  const kind = { group: "example.com", version: "v1", kind: "Thing" };
  const plan = planController(controllerWith({ webhooks: [webhook] }));
  return admit(plan, webhook, { kind, operation: "CREATE", object: thing(), ...request }, recordingLog(String));
}

const withSpec = (one, spec) => ({ ...one, spec: { ...one.spec, ...spec } });
const withParts = (...parts) => ({ object: thing("a", {}, { parts }) });

test("a patch leaves alone what the schema dropped or defaulted", async () => {
  const labelled = (one) => ({ ...one, metadata: { ...one.metadata, labels: { "a/b": "c" } } });
  expect(await review(labelled, { object: thing("a", {}, { unknown: true }) })).toEqual({
    allowed: true,
    patch: [{ op: "add", path: "/metadata/labels", value: { "a/b": "c" } }],
  });
});

test("a change to a defaulted field is an add, as the object never had it", async () => {
  const { patch } = await review((one) => withSpec(one, { size: 2 }));
  expect(patch).toEqual([{ op: "add", path: "/spec/size", value: 2 }]);
});

test("list items keep their own unknown fields when others are removed or edited", async () => {
  const edit = (one) => withSpec(one, { parts: [{ ...one.spec.parts[1], count: 5 }] });
  const { patch } = await review(edit, withParts({ name: "x", unknown: "of x" }, { name: "y", unknown: "of y" }));
  expect(patch).toContainEqual({ op: "replace", path: "/spec/parts/0/unknown", value: "of y" });
  expect(patch).toContainEqual({ op: "remove", path: "/spec/parts/1" });
});

test("an unchanged copy gives no patch, and a refusal keeps its message and code", async () => {
  expect(await review((one) => structuredClone(one), {}, "validating")).toEqual({ allowed: true });
  expect(await review(() => refuse("no", 422))).toEqual({ allowed: false, code: 422, message: "no" });
});

test.each([
  [{ kind: { group: "", version: "v1", kind: "Pod" } }, /admits Thing of example.com\/v1, and got Pod of v1/],
  [{ kind: undefined }, /no kind/],
  [{ operation: "CONNECT" }, /got CONNECT/],
  [{ object: null }, /holds no Thing/],
  [{ object: { ...thing(), kind: "Pod" } }, /not a Thing/],
  [{ object: thing("a", {}, { size: "big" }) }, /spec.size/],
])("%j is refused with code 400", async (request, message) =>
  expect(await review(() => undefined, request)).toEqual({
    allowed: false,
    code: 400,
    message: expect.stringMatching(message),
  }),
);

test.each([
  ["throws", () => Promise.reject(new Error("boom")), "mutating", /boom/],
  ["returns nonsense", () => true, "mutating", /must return/],
  ["mutates as a validator", (one) => withSpec(one, { size: 2 }), "validating", /cannot mutate/],
])("a webhook that %s refuses with code 500", async (_, fn, type, message) =>
  expect(await review(fn, {}, type)).toEqual({ allowed: false, code: 500, message: expect.stringMatching(message) }),
);

test("a delete is judged by the stored object, and an invalid one does not block its own repair", async () => {
  const deletion = { operation: "DELETE", object: null, oldObject: thing("stored") };
  expect((await review(({ metadata }) => refuse(metadata.name), deletion)).message).toBe("stored");
  const repair = { operation: "UPDATE", oldObject: thing("a", {}, { size: "big" }) };
  expect(await review(() => undefined, repair)).toEqual({ allowed: true });
});

test("a change that would round an integer is refused, and one that leaves it alone is not", async () => {
  const object = thing("a", {}, { id: 2 ** 53 });
  expect(await review((one) => withSpec(one, { size: 2 }), { object })).toMatchObject({ allowed: true });
  const copied = await review((one) => withSpec(one, { size: object.spec.id }), { object });
  expect(copied).toMatchObject({ allowed: false, message: expect.stringMatching(/spec\/size holds the integer/) });
});
