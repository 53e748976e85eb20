// Seeded random drafts, patches and hand edits, with the API server's own dry run as the oracle.
// DIFFERENTIAL_SEEDS=200 runs more of them, and prints the counts.
import { jsonEqual, kinds, mergeCondition } from "kube-reckon";
import { afterAll, describe, expect, test } from "vitest";
import { ownersAfterUpdate, serverSideApply } from "../../libs/cluster/memory/field-owners.js";
import { fieldRulesOf } from "../../libs/cluster/memory/field-rules.js";
import { isBuiltIn } from "../../libs/core/writes/built-in-fields.js";
import { afterPatch } from "../../libs/core/writes/patches.js";
import { chanceFrom } from "../support/differential/chance.js";
import { draftOf, KINDS, Sampler, SAMPLER_CRD } from "../support/differential/drafts.js";
import { handEdited, patchFor } from "../support/differential/edits.js";
import { content, harnessFor, MANAGER } from "../support/differential/harness.js";
import { useStack } from "../support/installation.js";

const stack = useStack({ kube: { crds: [SAMPLER_CRD] } });
const SEEDS = Number(process.env.DIFFERENTIAL_SEEDS ?? 3);
/** Seeds that meet a rare case, and so always run. */
const RARE = {
  "NetworkPolicy patch": [8], // An empty list raises the generation and changes nothing else.
  "PodDisruptionBudget apply": [74], // The stored list has an item twice.
  "Sampler patch": [50], // A patch that the server ignores still makes a new version.
  "Sampler apply": [87], // An emptied map among unknown fields becomes null.
};
const STEPS = 8;
const counts = {};
const count = (what) => void (counts[what] = (counts[what] ?? 0) + 1);
afterAll(() => void (process.env.DIFFERENTIAL_SEEDS && console.log(counts)));

/** Calls `steps` for each seed, with an object that has been applied. */
async function forEachSeed(kind, topic, steps) {
  const seeds = Array.from({ length: SEEDS }, (_, index) => index + 1);
  for (const seed of new Set([...seeds, ...(RARE[`${kind.kind} ${topic}`] ?? [])])) {
    const name = `${topic}-${seed}`;
    const c = chanceFrom(seed * 1000 + KINDS.indexOf(kind));
    const [harness, another] = [harnessFor(stack.kube, kind, name), () => draftOf(kind, name, c)];
    const draft = another();
    await harness.run(undefined, (ctx) => ctx.apply(kind, draft));
    expect(await harness.get(), `${name}: ${JSON.stringify(draft)}`).toBeDefined();
    await steps({ c, harness, another, draft, name });
  }
}

/** Tries random edits until the server takes one. Returns the object as it was sent, and as it was stored. */
async function editByHand({ c, harness, another }, live, { subresource, within } = {}) {
  for (let tries = 0; tries < 20; tries++) {
    const body = handEdited(live, another(), c, within);
    const resource = { ...KINDS.find(({ kind }) => kind === live.kind), ...live.metadata, subresource };
    const stored = await harness.ask({ verb: "update", resource, body, query: { fieldManager: "kubectl-edit" } });
    if (stored && stored.metadata.resourceVersion !== live.metadata.resourceVersion) return { body, stored };
  }
  return { body: live, stored: live };
}

/** Runs until nothing is sent. Each run must leave what the dry run gives, and only one may be in vain. */
async function expectExact(harness, live, write, dryRun, topic, label) {
  for (let [runs, needless] = [0, 0]; runs < 5; runs++) {
    const { expected } = await dryRun(live);
    const changes = !!expected && !jsonEqual(content(expected), content(live));
    const sent = await harness.run(live, write);
    const now = sent ? await harness.get() : live;
    const verdict = !expected ? "refused" : changes ? "changes" : sent ? "no change, sent" : "no change, skipped";
    count(`${topic}: ${verdict}`);
    expect(content(now), `run ${runs}, ${label}`).toEqual(content(expected ?? live));
    // A JSON patch may change the object each time, as by adding an item.
    if (!sent || !expected || (changes && topic === "json patch")) return now;
    // An apply that changes only who owns what is not in vain.
    if (topic === "apply" ? now.metadata.resourceVersion === live.metadata.resourceVersion : !changes) needless++;
    expect(needless, `needless requests, ${label}`).toBeLessThanOrEqual(1);
    live = now;
  }
  return expect.unreachable(`It never stops writing, ${label}`);
}

/** `managedFields` as the test kit holds them. */
function ownersIn({ metadata: { managedFields = [] } }) {
  const paths = (fields, path = "") =>
    Object.entries(fields).flatMap(([name, inner]) =>
      name === "." ? [path] : Object.keys(inner).length === 0 ? [`${path}\n${name}`] : paths(inner, `${path}\n${name}`),
    );
  return new Map(
    managedFields.map(({ operation, manager, fieldsV1 }) => [`${operation} ${manager}`, new Set(paths(fieldsV1))]),
  );
}
const ours = (owners) => [...(owners.get(`Apply ${MANAGER}`) ?? [])].sort();

/** The test kit knows no defaults, so the server fills them in before its object is compared. */
async function expectKitAgrees(harness, live, predicted, expected, label) {
  const { resourceVersion, managedFields } = live.metadata;
  const body = { ...predicted, metadata: { ...predicted.metadata, resourceVersion, managedFields } };
  const defaulted = await harness.ask({ verb: "update", body, query: { dryRun: "All" } });
  expect(defaulted && content(defaulted), `the test kit, ${label}`).toEqual(content(expected));
  count("test kit: agrees");
}

describe.concurrent.each(KINDS)("$kind", { timeout: 60_000 * SEEDS }, (kind) => {
  const rules = fieldRulesOf(kind);

  test("an apply undoes every hand edit, is sent in vain at most once, and is the same in the test kit", () =>
    forEachSeed(kind, "apply", async (world) => {
      const { c, harness, another, name } = world;
      let { draft } = world;
      let live = await harness.get();
      for (let step = 0; step < STEPS; step++) {
        const happening = c.pick("edit", "edit", "edit", "edits", "other manager", "new draft", "restart");
        for (let edits = { edit: 1, edits: 3 }[happening] ?? 0; edits > 0; edits--) {
          const { body, stored } = await editByHand(world, live);
          const predicted = ownersAfterUpdate(ownersIn(live), "kubectl-edit", content(live), content(stored), rules);
          if (kind === Sampler && jsonEqual(body.spec, stored.spec))
            expect(ours(predicted), `the test kit's owners, ${name} step ${step}`).toEqual(ours(ownersIn(stored)));
          live = stored;
        }
        if (happening === "other manager") {
          const call = { verb: "patch", contentType: "application/apply-patch+yaml", body: another() };
          live = (await harness.ask({ ...call, query: { fieldManager: "other", force: "true" } })) ?? live;
        }
        if (happening === "new draft") draft = another();
        if (happening === "restart" || c.odds(0.3)) harness.forget();

        const apply = (ctx, _, options) => ctx.apply(kind, draft, options);
        const { write, expected } = await harness.oracle(live, apply);
        const label = `${name} step ${step} after ${happening}: ${JSON.stringify({ draft, live })}`;
        if (expected) {
          const { status, ...body } = write.body;
          const predicted = serverSideApply(ownersIn(live), MANAGER, content(live), body, rules);
          await expectKitAgrees(harness, live, predicted.object, expected, label);
          expect(ours(predicted.owners), `the test kit's owners, ${label}`).toEqual(ours(ownersIn(expected)));
        }
        live = await expectExact(harness, live, apply, (now) => harness.oracle(now, apply), "apply", label);
      }
    }));

  test("a patch is skipped only where the server would change nothing, and is sent in vain at most once", () =>
    forEachSeed(kind, "patch", async (world) => {
      const { c, harness, another, name } = world;
      let live = await harness.get();
      for (let step = 0; step < STEPS; step++) {
        const type = c.pick("merge", "json", isBuiltIn(kind) ? "strategic" : "merge");
        const subresource = kind.statusSubresource && c.odds(0.1) ? "status" : undefined;
        const body = patchFor(type, live, another(), c);
        const patch = (ctx, object, options) => ctx.patch(object, body, { type, subresource, ...options });
        // The second time, the same patch meets an edited object.
        for (const edited of [false, true]) {
          if (edited) live = (await editByHand(world, live)).stored;
          const label = `${name} step ${step}: ${JSON.stringify({ type, subresource, body, live })}`;
          const predicted = type === "strategic" && !subresource && afterPatch(content(live), { type, body });
          const expected = predicted && (await harness.oracle(live, patch)).expected;
          if (expected) await expectKitAgrees(harness, live, predicted, expected, label);
          live = await expectExact(harness, live, patch, (now) => harness.oracle(now, patch), `${type} patch`, label);
        }
      }
    }));
});

test.concurrent.each([Sampler, kinds.Deployment, kinds.Service, kinds.PodDisruptionBudget])(
  "a condition on a $kind undoes every hand edit, and is sent in vain at most once",
  { timeout: 60_000 * SEEDS },
  (kind) =>
    forEachSeed(kind, "condition", async (world) => {
      const { c, harness, name } = world;
      let [live, conditions] = [await harness.get(), []];
      for (let step = 0; step < 2 * STEPS; step++) {
        if (conditions.length === 0 || c.odds(0.3)) {
          const fields = () => ({
            status: c.pick("True", "False"),
            reason: c.pick("A", "B"),
            message: c.pick("", "m"),
          });
          conditions = c.several("Ready", "Synced").map((type) => ({ type, ...fields() }));
        } else {
          const options = c.odds(0.8) ? { subresource: "status", within: ([field]) => field === "status" } : {};
          live = (await editByHand(world, live, options)).stored;
        }
        const dryRun = (now) => {
          const merge = (list, one) =>
            mergeCondition(list, { observedGeneration: now.metadata.generation, ...one }, new Date(0));
          const status = { conditions: conditions.reduce(merge, now.status?.conditions) };
          return harness.oracle(now, (ctx, object) =>
            ctx.patch(object, { status }, { subresource: "status", force: true }),
          );
        };
        const set = (ctx, object) => conditions.forEach((one) => ctx.setCondition(object, one));
        live = await expectExact(
          harness,
          live,
          set,
          dryRun,
          "condition",
          `${name} step ${step}: ${JSON.stringify({ conditions, live })}`,
        );
      }
    }),
);

test("a JSON patch that copies a field is sent again once that field changes", async () => {
  const harness = harnessFor(stack.kube, Sampler, "copy");
  const metadata = { name: "copy", namespace: "default", labels: { a: "x" } };
  await harness.run(undefined, (ctx) => ctx.apply(Sampler, { metadata, spec: { struct: { note: "x" } } }));
  const steps = [
    { op: "copy", from: "/metadata/labels/a", path: "/spec/struct/note" },
    { op: "add", path: "/spec/pruned", value: 1 },
  ];
  const run = async () => harness.run(await harness.get(), (ctx, one) => ctx.patch(one, steps, { type: "json" }));
  expect([await run(), await run()]).toEqual([true, false]);
  await stack.kube.api.patch(await harness.get(), { metadata: { labels: { a: "y" } } });
  await run();
  expect((await harness.get()).spec.struct.note).toBe("y");
});

test("a patch that only raises a built-in object's generation is sent once, whatever else it names", async () => {
  const harness = harnessFor(stack.kube, kinds.NetworkPolicy, "empty");
  const metadata = { name: "empty", namespace: "default", labels: { a: "x" } };
  await harness.run(undefined, (ctx) => ctx.apply(kinds.NetworkPolicy, { metadata, spec: { podSelector: {} } }));
  const steps = [
    { op: "replace", path: "/metadata/labels/a", value: "x" },
    { op: "replace", path: "/spec", value: { podSelector: {}, ingress: [] } },
  ];
  const run = async () => harness.run(await harness.get(), (ctx, one) => ctx.patch(one, steps, { type: "json" }));
  expect([await run(), await run()]).toEqual([true, false]);
});
