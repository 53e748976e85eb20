import fc from "fast-check";
import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { route } from "../../../libs/core/keys/routing.js";
import { admit } from "../../../libs/core/run/admission.js";
import { Run } from "../../../libs/core/run/run.js";
import { metadataOf } from "../../../libs/core/view/partial.js";
import { Store } from "../../../libs/core/view/store.js";
import { diffObjects } from "../../../libs/inspect/history/diff.js";
import { maskObject, maskWrite, NOTHING_CONCEALED } from "../../../libs/inspect/history/mask.js";
import { summarizeRun } from "../../../libs/inspect/history/run-summary.js";
import { quietLog } from "../../../libs/inspect/replay/quiet-log.js";
import { defineController, defineWebhook, kinds } from "../../../libs/sdk/index.js";

const PASSWORD = "Zq7-hunter2-Xv9k/Lm4+Pw8_correct horse";
const base64 = (text) => Buffer.from(text).toString("base64");
const metadata = { name: "login", namespace: "shop", uid: "u", resourceVersion: "1" };
const secretWith = (value, annotations?) => ({
  ...{ apiVersion: "v1", kind: "Secret", metadata: { ...metadata, annotations } },
  data: { value: base64(value) },
});
const valueIn = (secret) => Buffer.from(secret.data.value, "base64").toString();
const fail = (message) => {
  throw new Error(message);
};
const shown = (record, parts = []) =>
  summarizeRun(
    { key: "shop/login", sealed: true, parts, record: { reads: [], effects: [], overlay: [], ...record } },
    new Map(),
  );

async function runOn(secret, code, { log = quietLog, ...more } = {}) {
  const reconcile = (own, ctx) => code(valueIn(own), ctx, own);
  const plan = planController(defineController({ name: "c", for: kinds.Secret, reconcile, ...more }), {
    code: String(code),
  });
  const store = new Store();
  store.set("shop/login", { seq: 1, object: secret });
  const host = { key: "shop/login", attempt: 0, seed: 1, startedAtMs: 0, overlay: [], log };
  return new Run(plan, { ...host, view: () => store, nowMs: () => 0, signal: () => undefined }).start().report;
}
const messageOf = async (value, code) => (await runOn(secretWith(value), code)).outcome.message;

test.each([
  [PASSWORD, (value) => JSON.parse(value), "Unexpected token (masked) is not valid JSON"],
  ["pw", (value) => JSON.parse(value), "Unexpected token (masked) is not valid JSON"],
  [
    `{"user": "application", "password": ${PASSWORD}}`,
    (value) => JSON.parse(value),
    "Unexpected token (masked) is not valid JSON",
  ],
  [PASSWORD, (value) => fail(`Cannot log in with ${value}, sorry`), "Cannot log in with (masked), sorry"],
  [PASSWORD, (value) => fail(`It begins ${value.slice(0, 9)}...`), "It begins (masked)..."],
  [PASSWORD, (value) => fail(`Stored as ${base64(value)}`), "Stored as (masked)"],
  [PASSWORD, (value) => fail(`GET /?p=${encodeURIComponent(value)} failed`), "GET /?p=(masked) failed"],
  ['a"b\\c\n', (value) => fail(`Got ${JSON.stringify(value)}`), 'Got "(masked)"'],
  ["k9\n", (value) => fail(`No user ${value.trim()} in k90`), "No user (masked) in k90"],
  ['{"pin":"s3cr"}', (value) => fail(`Wrong pin ${JSON.parse(value).pin}`), "Wrong pin (masked)"],
  [PASSWORD, (value) => Promise.reject(new Error("Outer", { cause: value })), "Outer: (masked)"],
  ["database_url=x1", () => fail("database_url is missing in shop"), "database_url is missing in shop"],
])("with the value %j, the error of %s is masked", async (value, code, expected) => {
  expect(await messageOf(value, code)).toBe(expected);
});

test("no piece of a value shows through the usual ways of failing on it", () => {
  const ways = [
    (value) => JSON.parse(value),
    (value) => JSON.parse(`{"a": 1, "secret": ${value}}`),
    (value) => BigInt(value),
    (value) => new RegExp(`(${value}`),
    (value) => Buffer.alloc(value),
    (value) => Promise.reject({ value }),
    (value) => fail(`${"x".repeat(3994)} ${value}`),
    (value) => fail(`Basic ${base64(`app:${value}`)}`),
    (value) => fail(Buffer.from(value).toString("hex")),
  ];
  const property = fc.asyncProperty(fc.stringMatching(/^[G-Z][G-Z0-9_-]{11,60}$/), async (value) => {
    const forms = [value, base64(`app:${value}`).slice(8, -4), Buffer.from(value).toString("hex")];
    for (const way of ways) {
      const message = await messageOf(value, way);
      for (const form of forms)
        for (let at = 0; at + 5 <= form.length; at++) expect(message).not.toContain(form.slice(at, at + 5));
    }
  });
  return fc.assert(property, { seed: 1, numRuns: 5 });
});

test("a value is masked in the error of a public effect, of onError, of a trigger and of a webhook", async () => {
  const secret = secretWith(PASSWORD);
  const parsing = await runOn(secret, (value, ctx) =>
    ctx.effect("parse", () => JSON.parse(`x${value}`), { public: true }),
  );
  const logged = [];
  const log = { ...quietLog, error: (...args) => logged.push(args) };
  await runOn(secret, () => fail("no"), { log, onError: (_, own) => fail(valueIn(own)) });
  const when = ({ object }) => JSON.parse(valueIn(object));
  const plan = planController(defineController({ name: "c", for: { kind: kinds.Secret, when }, reconcile() {} }));
  route(plan, { log }, plan.primary.source.id, { type: "create", object: secret });
  const rules = [{ operations: ["CREATE"] }];
  const webhook = defineWebhook({
    name: "a.example.com",
    kind: kinds.Secret,
    rules,
    admit: (one) => fail(valueIn(one)),
  });
  await admit(plan, webhook, { operation: "CREATE", kind: { version: "v1", kind: "Secret" }, object: secret }, log);

  expect(JSON.stringify(logged.map(([{ err }]) => err?.message))).not.toContain("hunter2");
  expect(shown(parsing).effects).toMatchObject([{ ended: "threw", value: "(masked)" }]);
  expect(logged.map((args) => args.at(-1))).toEqual([
    "onError threw: (masked)",
    "A trigger in `for` failed: Unexpected token (masked) is not valid JSON",
    "a.example.com failed: (masked)",
  ]);
});

test("history masks what the API server quotes of a write, and what JSON.parse quoted in an earlier release", () => {
  const write = {
    verb: "create",
    target: { apiVersion: "v1", kind: "Secret", name: "login" },
    body: secretWith(PASSWORD),
  };
  const result = {
    writes: [{ status: "failed", message: `Denied: "${PASSWORD}" is weak`, warnings: [base64(PASSWORD)] }],
  };
  const outcome = { type: "error", message: `Unexpected token 'Z', "Zq7-hunter"... is not valid JSON` };
  expect(shown({ outcome, hidden: [] }, [{ writes: [write], result }])).toMatchObject({
    outcome: { message: "Unexpected token (masked) is not valid JSON" },
    writes: [{ message: 'Denied: "(masked)" is weak', warnings: ["(masked)"] }],
  });
});

test("every annotation of a Secret is masked, and metadataOnly drops OpenShift's copy of the token", async () => {
  const annotations = { "openshift.io/token-secret.value": PASSWORD, "example.com/note": "also-quite-private" };
  const secret = secretWith("other", annotations);
  const patch = { verb: "patch", type: "merge", target: secret, body: { metadata: { annotations } } };
  const views = [maskObject(secret), diffObjects(undefined, secret), maskWrite(patch, NOTHING_CONCEALED).body];
  for (const view of views.map((one) => JSON.stringify(one))) {
    expect(view).toContain("example.com/note");
    expect(view).not.toMatch(/hunter2|private/);
  }
  expect(Object.keys(metadataOf(secret).metadata.annotations)).toEqual(["example.com/note"]);

  const { outcome, writes, ...record } = await runOn(secret, (_, ctx, own) => {
    const [token, note] = Object.values(own.metadata.annotations);
    ctx.event(own, { type: "Normal", reason: "Told", message: note });
    fail(`Bad token ${token}`);
  });
  expect(outcome.message).toBe("Bad token (masked)");
  expect(shown(record, [{ writes }]).writes[0].write.message).toBe("(masked)");
});
