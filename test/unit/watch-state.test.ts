import { expect, test } from "vitest";
import { backoffMs, nextState, startAt } from "../../services/watcher/watch-state.js";

test("a watcher's wait doubles up to 30 s, and chance takes up to half of it off", () => {
  const failures = [0, 1, 2, 5, 9, 2000];
  expect(failures.map((count) => backoffMs(count, 1))).toEqual([0, 200, 400, 3200, 30_000, 30_000]);
  expect(failures.map((count) => backoffMs(count, 0))).toEqual([0, 100, 200, 1600, 15_000, 15_000]);
});

const after = (state, ...outcomes) => outcomes.reduce((at, outcome) => nextState(at, outcome, 45_000, 1), state);
const stopped = (more) => ({ type: "stopped", version: "9", watchedMs: 0, ...more });
const [waited, watching] = [{ type: "waited" }, { type: "watching", version: "7", failures: 3 }];

test("a watch resumes only after a check, and without a version or a confirmation there is a list", () => {
  expect([startAt(undefined).type, startAt("7").type]).toEqual(["listing", "checking"]);
  expect(after(startAt("7"), { type: "up-to-date", version: "7" })).toMatchObject({ type: "watching", version: "7" });
  expect(after(startAt("7"), { type: "unconfirmed" }).type).toBe("listing");
});

test("only a watch that ran its full time goes on at once and unchecked", () => {
  expect(after(watching, stopped({ watchedMs: 45_000 }))).toEqual({ type: "watching", version: "9", failures: 0 });
  for (const more of [{ watchedMs: 44_999 }, { watchedMs: 45_000, fault: "unreachable" }])
    expect(after(watching, stopped(more), waited)).toEqual({ type: "checking", version: "9", failures: 1 });
});

test.each([
  ["expired", "listing"],
  ["not-found", "listing"],
  ["unsupported", "listing"],
  ["unreachable", "checking"],
  ["other", "checking"],
])("after the fault %s comes %s", (fault, type) => {
  expect(after(watching, stopped({ fault }))).toMatchObject({ type: "backing-off", failures: 4 });
  expect(after(watching, stopped({ fault }), waited).type).toBe(type);
});

test("the wait is short for a missing CRD, and never less than the server asked for", () => {
  const failing = { type: "listing", failures: 20 };
  expect(after(failing, stopped({ fault: "not-found" })).delayMs).toBe(2000);
  expect(after(failing, stopped({ fault: "other", retryAfterMs: 90_000 })).delayMs).toBe(90_000);
});

test("a watch that is behind goes on in short watches until one has caught up, and lists if the server ends none", () => {
  const behind = after(startAt("7"), { type: "behind", version: "7", target: "20" });
  expect(after(behind, stopped({ watchedMs: 1000 }))).toMatchObject({ type: "catching-up", version: "9" });
  expect(after(behind, stopped({ watchedMs: 1000, caughtUp: true })).type).toBe("watching");
  expect(after(behind, stopped({ watchedMs: 999, caughtUp: true }), waited).type).toBe("checking");
  const silent = stopped({ watchedMs: 3000, fault: "unreachable" });
  expect(after(behind, silent, waited)).toMatchObject({ type: "checking", failures: 1 });
  expect(after({ ...behind, failures: 2 }, silent, waited).type).toBe("listing");
});
