import { formatDuration } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { expect } from "vitest";
import { decide } from "../../libs/controllers/shoot-schedule/decision.js";
import controller from "../../libs/controllers/shoot-schedule/index.js";
import { settings as schema } from "../../libs/controllers/shoot-schedule/settings.js";
import { eachCase, eventOf } from "./load.js";

const DECIDED = ["operationType", "shouldReconcileNow", "shouldOnlySyncClusterResource"];
const DELAYS = { enqueueAfterSeconds: "enqueueAfterMs", requeueAfterSeconds: "requeueAfterMs" };

function expectWithin(delayMs, range) {
  if (range === null) return expect(delayMs).toBeUndefined();
  expect(delayMs).toBeGreaterThanOrEqual(range.min * 1000 - 1);
  expect(delayMs).toBeLessThanOrEqual(range.max * 1000 + 1);
}

function checkDecision({ shoot, now }, settings, expected) {
  for (const [end, random] of Object.entries({ min: 0, max: 1 - 2 ** -53 })) {
    const decision = decide(shoot, schema.parse(settings), new Date(now), () => random);
    for (const field of DECIDED) expect(decision[field], field).toBe(expected[field]);
    for (const [field, decided] of Object.entries(DELAYS)) {
      if (expected[field] === null) expect(decision[decided], field).toBeUndefined();
      else expect(decision[decided] / 1000, `${field}.${end}`).toBeCloseTo(expected[field][end], 2);
    }
  }
}

function checkTrigger({ shoot, oldShoot, event, now }, settings, expected) {
  const { before, fire } = eventOf(event, shoot, oldShoot);
  const kit = testController(controller, { objects: before, settings, now, resumed: true });
  const { enqueued, backoffReset } = fire(kit);
  const { namespace, name } = shoot.metadata;
  const key = `${namespace}/${name}`;

  expect(enqueued).toMatchObject(expected.trigger === "drop" ? [] : [{ key }]);
  expect(backoffReset).toEqual(expected.trigger === "now-reset-backoff" ? [key] : []);
  const delayMs = enqueued[0]?.delayMs ?? 0;
  const delayed = expected.trigger === "delayed";
  expectWithin(delayMs, delayed ? expected.enqueueAfterSeconds : { min: 0, max: 0 });
  const fields = { namespace, name, enqueueAfter: formatDuration(delayMs), nextReconciliation: expect.any(String) };
  expect(kit.logs).toMatchObject(delayed ? [{ fields }] : []);
}

/** The decision must also be what a run acts on, unless the run stops before it decides. */
async function checkRun({ shoot, now }, settings, expected) {
  const { metadata, spec, status } = shoot;
  const isOurs = spec?.seedName && (status?.seedName || spec.seedName) === settings.seedName;
  const hasWork =
    metadata.finalizers?.includes("gardener") &&
    status?.uid &&
    !(status.lastOperation?.type === "Delete" && status.lastOperation.state === "Succeeded");
  const decides = isOurs && (!metadata.deletionTimestamp || hasWork);

  const flows = [];
  const flow = (_, type) => void flows.push(type);
  const kit = testController(controller, { objects: [shoot], settings: { ...settings, flow }, now, resumed: true });
  kit.enqueue(metadata);
  const run = await kit.step();
  expect(run.error).toBeUndefined();
  expect(flows).toEqual(decides && expected.shouldReconcileNow ? [expected.operationType] : []);
  if (!decides || expected.shouldReconcileNow) return;
  expect(run.writes.filter(({ subresource }) => subresource === "status")).toEqual([]);
  expectWithin(run.delayMs, expected.requeueAfterSeconds);
}

eachCase("shoot-schedule", ["trigger", ...DECIDED, ...Object.keys(DELAYS)], async (given, expected) => {
  const settings = { ...given.config, flow() {} };
  checkDecision(given, settings, expected);
  checkTrigger(given, settings, expected);
  await checkRun(given, settings, expected);
});
