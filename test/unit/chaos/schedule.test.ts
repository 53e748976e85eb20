import { expect, it } from "vitest";
import { FAULT_KINDS, scheduleFor } from "../../chaos/schedule.js";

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
