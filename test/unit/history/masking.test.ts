import fc from "fast-check";
import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { planController } from "../../../libs/core/controller/plan.js";
import { wideRandom } from "../../../libs/core/run/random.js";
import { Run } from "../../../libs/core/run/run.js";
import { Store } from "../../../libs/core/view/store.js";
import { summarizeRun } from "../../../libs/inspect/history/run-summary.js";
import { quietLog } from "../../../libs/inspect/replay/quiet-log.js";
import { defineController, kinds } from "../../../libs/sdk/index.js";

const base64 = (text) => Buffer.from(text).toString("base64");
const stored = (kind, name, rest) => ({
  apiVersion: "v1",
  kind,
  metadata: { name, namespace: "shop", uid: `uid-${name}`, resourceVersion: "1" },
  ...rest,
});

/** The run as history shows it. `edit` changes its record first. */
async function shown(reconcile, password = "hunter2x", edit = {}) {
  const controller = defineController({
    name: "c",
    for: kinds.Service,
    fetches: [kinds.Secret],
    writes: [kinds.Service, kinds.Secret],
    reconcile,
  });
  const plan = planController(controller, { code: String(reconcile) });
  const store = new Store();
  store.set("shop/web", { seq: 1, object: stored("Service", "web", { spec: { externalName: "db.example.org" } }) });
  const object = stored("Secret", "login", { data: { password: base64(password) } });
  const { writes, ...record } = await new Run(plan, {
    ...{ key: "shop/web", attempt: 0, seed: 1, startedAtMs: 0, overlay: [], log: quietLog },
    view: () => store,
    nowMs: () => 0,
    signal: () => undefined,
    wideSeed: () => "seed",
    fetch: async () => ({ status: "applied", writes: [], fetched: { object } }),
  }).start().report;
  expect(record.outcome).toEqual({ type: "done" });
  return summarizeRun(
    { key: "shop/web", sealed: true, parts: [{ writes }], record: { ...record, overlay: [], ...edit } },
    new Map(),
  );
}

const passwordIn = async (ctx) =>
  Buffer.from((await ctx.fetch(kinds.Secret, "login")).data.password, "base64").toString();
const annotate = (ctx, own, annotations) => ctx.patch(own, { metadata: { annotations } });
const annotationsIn = ({ writes }) => writes[0].write.body.metadata.annotations;

async function connect(own, ctx) {
  const password = await passwordIn(ctx);
  annotate(ctx, own, {
    host: own.spec.externalName,
    url: `postgres://app:${password}@${own.spec.externalName}`,
    copies: "12",
  });
  ctx.setCondition(own, {
    type: "Ready",
    status: "True",
    reason: "Connected",
    message: `Reached ${own.metadata.name}.`,
  });
  ctx.apply(kinds.Secret, {
    metadata: { name: "copy", labels: { role: "copy" } },
    stringData: { password, user: "app" },
  });
  ctx.event(own, { type: "Normal", reason: "Told", message: `It is ${password}` });
}

test("what is made of public words is shown, and the rest is masked", async () => {
  const run = await shown(connect);
  const [, condition, copy, event] = run.writes.map(({ write }) => write);
  expect(annotationsIn(run)).toEqual({ host: "db.example.org", url: "(masked)", copies: "12" });
  expect(condition.body.status.conditions).toMatchObject([
    {
      type: "Ready",
      status: "True",
      reason: "Connected",
      message: "Reached web.",
      lastTransitionTime: "1970-01-01T00:00:00Z",
    },
  ]);
  expect(copy.body).toMatchObject({
    metadata: { labels: { role: "copy" } },
    data: { password: "(masked)", user: "(masked)" },
  });
  expect(event.message).toBe("(masked)");
});

test("a record that does not say what to hide has every value masked", async () => {
  expect(new Set(Object.values(annotationsIn(await shown(connect, undefined, { hidden: undefined }))))).toEqual(
    new Set(["(masked)"]),
  );
});

test.each(["Ready", "web", "7", "1970-01-01T00:00:00Z", "!?"])(
  "a password of %s is masked, though it looks public",
  async (password) => {
    const run = await shown(async (own, ctx) => annotate(ctx, own, { Ready: await passwordIn(ctx) }), password);
    expect(annotationsIn(run)).toEqual({ Ready: "(masked)" });
  },
);

test("no usual way of passing a password on shows it", () =>
  fc.assert(
    fc.asyncProperty(fc.stringMatching(/^[\w!@#.-]{0,6}[a-zA-Z0-9]{6}[\w!@#.-]{0,12}$/), async (given) => {
      const forms = (password) => ({
        plain: password,
        within: `user=app password=${password}`,
        encoded: base64(`app:${password}`),
        escaped: encodeURIComponent(password),
        reversed: [...password].reverse().join(""),
        hashed: createHash("sha256").update(password).digest("hex"),
      });
      const run = await shown(async (own, ctx) => annotate(ctx, own, forms(await passwordIn(ctx))), given);
      expect(new Set(Object.values(annotationsIn(run)))).toEqual(new Set(["(masked)"]));
    }),
    { seed: 1, numRuns: 100 },
  ));

test("a run that has met no secret is shown whole, and one that drew lots is not", async () => {
  const computed = (own, ctx) => annotate(ctx, own, { sum: (2 ** 40).toString(36) });
  expect(annotationsIn(await shown(computed))).toEqual({ sum: "e13wu1og" });
  const drawn = (own, ctx) => annotate(ctx, own, { token: ctx.random().toString(36) });
  expect(annotationsIn(await shown(drawn))).toEqual({ token: "(masked)" });
});

test("an effect is shown if it is public, but for a Secret's value in it", async () => {
  const [id, token] = ["bucket9f3a", "tok3nvalue"];
  const run = await shown(async (own, ctx) => {
    const password = await passwordIn(ctx);
    const made = await ctx.effect("make", () => ({ id, echo: base64(password) }), {
      input: { size: 2048, password },
      public: true,
    });
    const issued = await ctx.effect("issue", () => ({ token }), { input: { for: id } });
    annotate(ctx, own, { id: made.id, token: issued.token });
  });
  expect(run.effects).toMatchObject([
    { input: { size: 2048, password: "(masked)" }, value: { id, echo: "(masked)" } },
    { input: { for: "(masked)" }, value: { token: "(masked)" } },
  ]);
  expect(annotationsIn(run)).toEqual({ id, token: "(masked)" });
});

test("a wide seed gives the sequence that records depend on", () => {
  const random = wideRandom("00".repeat(32), "run");
  expect([random(), random()]).toMatchInlineSnapshot(`
    [
      0.87179442444081,
      0.6809357268910591,
    ]
  `);
});
