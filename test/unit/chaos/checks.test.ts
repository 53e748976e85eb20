import { describe, expect, it } from "vitest";
import { HistoryCheck } from "../../chaos/history-check.js";
import { FOREIGN, OWN_FINALIZER } from "../../chaos/kinds.js";
import { checkRest } from "../../chaos/rest-check.js";

const object = (kind, uid, fields = {}, metadata = {}) => ({
  apiVersion: "v1",
  kind,
  metadata: { name: uid, uid, resourceVersion: "1", ...metadata },
  ...fields,
});
const condition = (type, message) => ({ type, message: String(message) });
const widget = (value, status = {}, metadata = {}) =>
  object(
    "Widget",
    "w",
    {
      spec: { value },
      status: { value, release: 1, writtenFor: "w", conditions: [condition("Ready", value)], ...status },
    },
    { finalizers: [OWN_FINALIZER], ...metadata },
  );
const child = (name, value, owner = "w", uid = name) =>
  object(
    "ConfigMap",
    uid,
    { data: { value: String(value) } },
    { name, ownerReferences: [{ uid: owner, controller: true }] },
  );
const alarm = (status) => object("Alarm", "a", { spec: { firstAtMs: 1000, secondAtMs: 2000 }, status });
const role = (value, echo) => object("Role", "r", {}, { annotations: { value, echo } });
const held = (finalizers, state = "held") =>
  widget(1, {}, { annotations: { [FOREIGN.annotation]: state }, finalizers });
const foreign = (value) => widget(1, { conditions: [condition("Ready", 1), condition(FOREIGN.condition, value)] });
const deleted = (object) => ({ type: "deleted", object });

function broken(...steps) {
  const check = new HistoryCheck();
  for (const step of steps) check.see(step.object ? step : { type: "present", object: step });
  return [...new Set(check.violations.map(({ rule }) => rule))];
}

describe("the rules for every version", () => {
  it.each([
    ["went backwards", "a lower status", [widget(10), widget(10, { value: 9 })]],
    ["went backwards", "a lower condition", [widget(10), widget(10, { conditions: [condition("Ready", 9)] })]],
    ["went backwards", "a lower child", [child("c", 10), child("c", 9)]],
    ["went backwards", "a lower echo", [role("10", "10"), role("10", "9")]],
    ["went backwards", "a ring noted twice", [alarm({ firstAtMs: 1000 }), alarm({ firstAtMs: 1500 })]],
    ["duplicate child", "a second child, however briefly", [child("c", 1), child("d", 1), deleted(child("d", 1))]],
    ["wrong object", "a status meant for a predecessor", [widget(1, { writtenFor: "older" })]],
    ["timer early", "a first ring 1 ms early", [alarm({ firstAtMs: 999 })]],
    ["timer early", "an early second ring", [alarm({ firstAtMs: 1000, secondAtMs: 1999 })]],
    ["foreign finalizer lost", "a finalizer removed", [held([FOREIGN.finalizer]), held([OWN_FINALIZER])]],
    ["foreign finalizer lost", "a held object deleted", [deleted(held([FOREIGN.finalizer]))]],
    ["foreign condition lost", "a condition dropped", [foreign(5), widget(1)]],
    ["foreign condition lost", "a condition put back", [foreign(5), foreign(4)]],
  ])("finds %s in %s", (rule, _, steps) => expect(broken(...steps)).toEqual([rule]));

  it.each([
    ["rising values", [widget(9), widget(10), child("c", 9), child("c", 10), role("9", undefined), role("10", "10")]],
    ["a replaced child", [child("c", 2), deleted(child("c", 2)), child("d", 2)]],
    ["children of two owners with one name", [child("c", 1), child("d", 1, "successor")]],
    [
      "a begun create that lands late",
      [child("c", 1), deleted(child("c", 1)), child("d", 1), child("c", 1, "w", "again")],
    ],
    ["rings on time", [alarm(undefined), alarm({ firstAtMs: 1000 }), alarm({ firstAtMs: 1000, secondAtMs: 2000 })]],
    ["a released finalizer", [held([FOREIGN.finalizer]), deleted(held([FOREIGN.finalizer], "released"))]],
    [
      "a release that was not seen",
      [held([FOREIGN.finalizer]), { type: "missing", object: held([FOREIGN.finalizer]) }],
    ],
  ])("accepts %s", (_, steps) => expect(broken(...steps)).toEqual([]));
});

describe("the rules at rest", () => {
  it("accepts a converged cluster", () => {
    expect(
      checkRest([widget(2), child("c", 2), role("1", "1"), alarm({ firstAtMs: 1000, secondAtMs: 2000 })], 1),
    ).toEqual([]);
  });

  it.each([
    ["not converged", "status.value is 1, not 2", [widget(2, { value: 1 }), child("c", 2)]],
    ["not converged", "status.release is 0", [widget(2, { release: 0 }), child("c", 2)]],
    ["not converged", "Ready condition is missing", [widget(2, { conditions: [] }), child("c", 2)]],
    ["not converged", "child's value is 1", [widget(2), child("c", 1)]],
    ["not converged", "child's value is missing", [widget(2)]],
    ["not converged", "finalizer is missing", [widget(2, {}, { finalizers: [] }), child("c", 2)]],
    ["not converged", "deletion waits", [widget(2, {}, { deletionTimestamp: "2000-01-01T00:00:00Z" })]],
    ["not converged", "owner is gone", [child("c", 2)]],
    ["not converged", "echo is 1", [role("2", "1")]],
    ["duplicate child", "2 children", [widget(2), child("c", 2), child("d", 2)]],
    ["timer lost", "firstAtMs", [alarm(undefined)]],
    ["timer lost", "secondAtMs", [alarm({ firstAtMs: 1000 })]],
  ])("finds %s: %s", (rule, text, objects) => {
    expect(checkRest(objects, 1)).toEqual([{ rule, detail: expect.stringContaining(text) }]);
  });
});
