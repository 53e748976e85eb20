import { expect, it } from "vitest";
import { orderFor } from "../../chaos/drills/rollouts.js";
import { actsFor, DRILL_KINDS, FAULT_KINDS, scheduleFor } from "../../chaos/schedule.js";

const kindsIn = (acts) =>
  new Set(acts.flatMap(({ opening, faults }) => [opening ?? [], faults].flat().map(({ kind }) => kind)));

it("gives the same faults for the same seed, and others for another", () => {
  expect(scheduleFor(7, 60_000)).toEqual(scheduleFor(7, 60_000));
  expect(scheduleFor(7, 60_000)).not.toEqual(scheduleFor(8, 60_000));
});

it.each([1, 2, 3, 4, 5])("deals every kind of fault within three minutes of seed %i", (seed) => {
  expect(kindsIn(scheduleFor(seed, 180_000))).toEqual(new Set(FAULT_KINDS));
});

it("deals only the kinds that were asked for", () => {
  expect(kindsIn(scheduleFor(1, 180_000, ["freeze", "deploy"]))).toEqual(new Set(["freeze", "deploy"]));
});

const drillsIn = (acts) => acts.flatMap(({ drill }) => drill ?? []);

it("plays no drill in a short round, and each twice in half an hour, in two variants", () => {
  expect(actsFor(1, 20_000)).toEqual(scheduleFor(1, 20_000));
  const acts = actsFor(1, 1_800_000);
  for (const kind of DRILL_KINDS)
    expect(drillsIn(acts).filter((drill) => drill.kind === kind)).toEqual([1, 2].map((choice) => ({ kind, choice })));
  expect(kindsIn(acts)).toEqual(new Set(FAULT_KINDS));
});

it("plays each drill that was asked for, however short the time", () => {
  const acts = actsFor(1, 1000, ["key-exits", "crd-missing"]);
  expect(acts.map(({ drill }) => drill.kind).sort()).toEqual(["crd-missing", "key-exits"]);
});

it("has six different orders of the three services", () => {
  const orders = [3, 4, 5, 6, 7, 8].map(orderFor);
  expect(new Set(orders.map(String)).size).toBe(6);
  for (const order of orders) expect(order.toSorted()).toEqual(["reconciler", "watcher", "writer"]);
});
