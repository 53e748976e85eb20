import fc from "fast-check";
import { kinds } from "kube-reckon";
import { testController } from "kube-reckon/testing";
import { describe, expect, test } from "vitest";
import exampleFlow from "../../../examples/shoot-flow/flow.js";
import controller from "../../../libs/controllers/shoot-schedule/index.js";
import { OPERATION, Shoot } from "../../../libs/controllers/shoot-schedule/shoot.js";
import * as windows from "../../../libs/controllers/shoot-schedule/window.js";
import { shoot } from "./objects.js";

const NOW = "2025-01-01T00:00:00Z";
const S = shoot("s");
const kitWith = (object, flow, settings = {}) =>
  testController(controller, { objects: [object], settings: { seedName: "east", version: "v1", flow, ...settings } });
const succeed = () => undefined;
const failWith = (fields) => () => Promise.reject(Object.assign(new Error("boom"), fields));
const statusOf = (kit) => kit.get(Shoot, "s").status;
const reasons = (kit) => kit.events.map(({ reason }) => reason);
const established = (status = {}, spec = {}, metadata = {}) =>
  shoot(
    "s",
    spec,
    { finalizers: ["gardener"], ...metadata },
    {
      uid: "u",
      seedName: "east",
      observedGeneration: 1,
      gardener: { version: "v1" },
      lastOperation: { type: "Reconcile", state: "Succeeded", lastUpdateTime: "2024-12-30T12:00:00Z" },
      ...status,
    },
  );

describe("the status life cycle", () => {
  test("a new Shoot has its finalizer and start on record before the flow runs", async () => {
    let during;
    const flow = async (given, type, { progress }) => {
      await progress(40, "Working");
      during = { given, type, stored: kit.get(Shoot, "s", "garden-shop") };
    };
    const kit = kitWith(shoot("s", { hibernation: { enabled: true } }, { namespace: "garden-shop", uid: "u" }), flow);
    expect(await kit.settle()).toMatchObject([{ outcome: "requeue", delayMs: 3_600_000 }]);
    expect(during).toMatchObject({
      type: "Create",
      given: {
        metadata: { finalizers: ["gardener"] },
        status: { retryCycleStartTime: NOW, lastOperation: { progress: 0 } },
      },
      stored: { status: { lastOperation: { state: "Processing", progress: 40, description: "Working" } } },
    });
    expect(kit.get(Shoot, "s", "garden-shop").status).toEqual({
      uid: "u",
      technicalID: "shoot--shop--s",
      seedName: "east",
      observedGeneration: 1,
      hibernated: true,
      gardener: { id: "east", name: "shoot-schedule", version: "v1" },
      lastOperation: {
        type: "Create",
        state: "Succeeded",
        progress: 100,
        description: expect.any(String),
        lastUpdateTime: NOW,
      },
    });
    expect(reasons(kit)).toEqual(["Reconciling", "Reconciled"]);
  });

  test("success turns the named conditions to Progressing unless they are False", async () => {
    const list = (statuses) => Object.entries(statuses).map(([type, status]) => ({ type, status }));
    const conditions = list({ APIServerAvailable: "True", EveryNodeReady: "False", Other: "True" });
    const kit = kitWith(established({ conditions, constraints: list({ HibernationPossible: "Unknown" }) }), succeed);
    await kit.settle();
    expect(statusOf(kit)).toMatchObject({
      conditions: list({ APIServerAvailable: "Progressing", EveryNodeReady: "False", Other: "True" }),
      constraints: list({ HibernationPossible: "Progressing" }),
    });
  });

  test("errors are retried until the retry duration is over, and a new generation starts afresh", async () => {
    let flow = async (_, __, { progress }) =>
      progress(30, "Trying").then(failWith({ taskID: "dns", codes: ["ERR_OTHER"] }));
    const kit = kitWith(S, (...given) => flow(...given), { retryDuration: "1m" });
    await kit.advance("59s");
    expect(statusOf(kit)).toMatchObject({
      retryCycleStartTime: NOW,
      lastOperation: { type: "Create", state: "Error", progress: 30, description: "boom" },
      lastErrors: [{ description: "boom", taskID: "dns", codes: ["ERR_OTHER"] }],
    });
    expect((await kit.advance("24h")).map(({ outcome }) => outcome)).toEqual(["retry", "done"]);
    expect([statusOf(kit).lastOperation.state, statusOf(kit).retryCycleStartTime]).toEqual(["Failed", undefined]);
    flow = succeed;
    kit.update(S, { spec: { purpose: "testing" } });
    await kit.settle();
    expect([statusOf(kit).lastOperation.state, statusOf(kit).lastErrors]).toEqual(["Succeeded", undefined]);
  });

  test("one final code among several errors fails the Shoot at once", async () => {
    const final = Object.assign(new Error("quota"), { codes: ["ERR_INFRA_QUOTA_EXCEEDED"] });
    const kit = kitWith(S, () => Promise.reject(new AggregateError(["text", final])));
    await kit.advance("1h");
    expect(statusOf(kit)).toMatchObject({
      lastOperation: { state: "Failed" },
      lastErrors: [{ description: "text" }, {}],
    });
    expect(reasons(kit)).toEqual(["Reconciling", "ReconcileError"]);
  });

  test("a flow that postpones says why, and is called again after 15 s", async () => {
    const kit = kitWith(S, () => ({ postponed: "The Seed is unhealthy" }));
    expect((await kit.step()).delayMs).toBe(15_000);
    expect(statusOf(kit).lastOperation).toMatchObject({ state: "Processing", description: "The Seed is unhealthy" });
  });

  test("edits, conflicts and a failed report during a flow neither repeat it nor get lost", async () => {
    const types = [];
    const theirs = { type: "Theirs", status: "True" };
    const ours = { type: "EveryNodeReady", status: "True" };
    const kit = kitWith(established({ conditions: [ours] }), async (_, type, { progress }) => {
      if (types.push(type) > 1) return;
      kit.update(S, { spec: { seedName: "west", hibernation: { enabled: true } } });
      kit.failWrite();
      await progress(10, "Lost");
      await progress(20, "Stored");
      kit.update(S, { status: { conditions: [ours, theirs] } });
      kit.failWrite({ conflict: true, times: 2 });
    });
    expect((await kit.step()).outcome).toBe("requeue");
    const conditions = [{ status: "Progressing" }, theirs];
    expect(statusOf(kit)).toMatchObject({ seedName: "east", hibernated: false, observedGeneration: 1, conditions });
    await kit.settle();
    expect(types).toEqual(["Reconcile", "Migrate"]);
  });

  test("a conflict on the start keeps the flow from running on a stale Shoot", async () => {
    const kit = kitWith(established(), failWith({}));
    kit.failWrite({ conflict: true });
    expect(await kit.step()).toMatchObject({ outcome: "conflict", events: [], logs: [] });
  });
});

describe("deletion and migration", () => {
  test("deleting a failing Shoot acts at once, with a fresh backoff and retry cycle", async () => {
    let flow = failWith({});
    const kit = kitWith(S, () => flow());
    await kit.advance("1h");
    kit.delete(S);
    expect(await kit.settle()).toMatchObject([{ attempt: 0, delayMs: 5 }]);
    expect(statusOf(kit)).toMatchObject({
      retryCycleStartTime: "2025-01-01T01:00:00Z",
      lastOperation: { type: "Delete" },
    });
    flow = succeed;
    await kit.advance("1s");
    expect([kit.list(Shoot), kit.timers]).toEqual([[], []]);
    expect(reasons(kit).slice(-4)).toEqual(["Deleting", "DeleteError", "Deleting", "Deleted"]);
  });

  test.each([{ uid: "" }, { lastOperation: { type: "Delete", state: "Succeeded" } }])(
    "a deleted Shoot with %j is released with no flow and no Event",
    async (status) => {
      const kit = kitWith(
        established(status, {}, { deletionTimestamp: NOW, finalizers: ["gardener", "other"] }),
        failWith({}),
      );
      await kit.advance("2h");
      expect([kit.get(Shoot, "s").metadata.finalizers, kit.events, kit.runs.length]).toEqual([["other"], [], 1]);
    },
  );

  test("the source Seed migrates with no finalizer, and a CRD's destination wakes only with servedAsCrd", async () => {
    const moving = established({}, { seedName: "west" }, { finalizers: undefined });
    const source = kitWith(moving, succeed);
    expect(await source.advance("2h")).toMatchObject([{ outcome: "done" }]);
    expect(reasons(source)).toEqual(["PrepareMigration", "MigrationPrepared"]);
    const handedOver = source.get(Shoot, "s");
    expect([handedOver.metadata.finalizers, handedOver.status.seedName]).toEqual([undefined, "west"]);
    for (const servedAsCrd of [false, true]) {
      const destination = kitWith(moving, succeed, { seedName: "west", servedAsCrd });
      destination.put(handedOver);
      await destination.settle();
      expect(statusOf(destination).lastOperation.type).toBe(servedAsCrd ? "Restore" : "Migrate");
    }
  });
});

describe("scheduling", () => {
  const confined = {
    maintenance: { confineSpecUpdateRollout: true, timeWindow: { begin: "030000+0100", end: "040000+0100" } },
  };

  test("a confined Shoot runs once in each window, and logs its first", async () => {
    const kit = kitWith(established({}, confined), succeed);
    const runs = await kit.advance("72h");
    expect(runs.map(({ startedAt }) => startedAt.toISOString().slice(8, 13))).toEqual(["01T02", "02T02", "03T02"]);
    const nextReconciliation = runs[0].startedAt.toISOString().replace(/\.\d+/, "");
    const fields = { namespace: "default", name: "s", enqueueAfter: expect.stringMatching(/^2h/), nextReconciliation };
    expect(kit.logs[0].fields).toEqual(fields);
  });

  test.each([
    ["reconcile", "Succeeded", true, true],
    ["retry", "Failed", true, true],
    ["retry", "Succeeded", true, false],
    ["reconcile", "Failed", true, false],
    ["reconcile", "Succeeded", false, false],
  ])(
    "the annotation %s after %s, with servedAsCrd %s, runs once at once: %s",
    async (asked, state, servedAsCrd, runs) => {
      const kit = kitWith(established({ lastOperation: { type: "Reconcile", state } }, confined), succeed, {
        servedAsCrd,
      });
      await kit.settle();
      kit.update(S, { metadata: { annotations: { [OPERATION]: asked } } });
      await kit.advance("1h");
      expect(reasons(kit)).toEqual(runs ? ["Reconciling", "Reconciled"] : []);
      expect(kit.get(Shoot, "s").metadata.annotations).toEqual(runs ? undefined : { [OPERATION]: asked });
    },
  );

  test.each(["220000Z", "240000+0000", "226000+0000", "2200+0000", "220000+01:00", undefined])(
    "a window that begins at %s is the whole day",
    (begin) =>
      expect(windows.effectiveWindow({ begin, end: "230000+0000" })).toEqual({ beginMs: 0, lengthMs: 86_399_000 }),
  );

  test("every delay into a window ends inside it", () => {
    const time = fc.stringMatching(/^[01]\d[0-5]\d[0-5]\d[+-]0\d[03]0$/);
    const fraction = fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true });
    const property = fc.property(
      time,
      time,
      fc.integer({ min: 0, max: 4e8 }),
      fraction,
      (begin, end, nowMs, random) => {
        const window = windows.effectiveWindow({ begin, end });
        const delays = [windows.nextWindowMs, ...(windows.contains(window, nowMs) ? [windows.restOfWindowMs] : [])];
        for (const delay of delays)
          expect(windows.contains(window, nowMs + delay(window, nowMs, () => random))).toBe(true);
      },
    );
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test("the flow, the Seed and the version are required, and durations are checked", () =>
    expect(() => testController(controller, { settings: { syncPeriod: "1d" } })).toThrow(
      /seedName: is missing.*version: is missing.*flow: needs the path.*syncPeriod: must be a duration/,
    ));
});

describe("the example flow", () => {
  test("it publishes a ConfigMap once, fails on a bad version, and withdraws it on deletion", async () => {
    const kit = kitWith(shoot("s", { kubernetes: { version: "1.34" } }), exampleFlow);
    const runs = await kit.advance("3h");
    expect(runs.flatMap(({ writes }) => writes).filter(({ kind }) => kind === "ConfigMap")).toHaveLength(1);
    expect(kit.get(kinds.ConfigMap, "s.info").data).toMatchObject({ technicalID: "shoot--default--s" });
    kit.update(S, { spec: { kubernetes: { version: "latest" } } });
    await kit.advance("1s");
    expect(statusOf(kit).lastOperation.state).toBe("Failed");
    kit.delete(S);
    await kit.settle();
    expect([kit.list(Shoot), kit.list(kinds.ConfigMap)]).toEqual([[], []]);
  });

  test("it cannot overwrite someone else's ConfigMap", async () => {
    const kit = kitWith(S, exampleFlow);
    kit.create({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "s.info" }, data: { theirs: "1" } });
    expect((await kit.step()).error).toMatch(/already exists/);
    expect(kit.get(kinds.ConfigMap, "s.info").data).toEqual({ theirs: "1" });
  });
});
