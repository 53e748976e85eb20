import { expect, test } from "vitest";
import { EventCorrelator } from "../../../libs/core/writes/event-correlator.js";

const MINUTE = 60_000;
const target = { apiVersion: "v1", kind: "Pod", plural: "events", namespace: "default", name: "p" };
const event = (message, more = {}) => ({
  verb: "event",
  target,
  uid: "u",
  type: "Warning",
  reason: "Failed",
  message,
  ...more,
});

test("an object gets 25 Events at once, then one every 5 minutes, which counts those held back", () => {
  const events = new EventCorrelator();
  const times = (nowMs, more?) => events.plan([event("same", more)], nowMs)[0].times;
  expect(Array.from({ length: 27 }, () => times(0))).toEqual([...Array(25).fill(1), 0, 0]);
  expect([times(0, { reason: "Other" }), times(0, { uid: "another" })]).toEqual([0, 1]);
  expect([times(4 * MINUTE), times(5 * MINUTE + 1), times(6 * MINUTE)]).toEqual([0, 4, 0]);
});

test("from the tenth message of one reason on they are combined, until none has come for 10 minutes", () => {
  const events = new EventCorrelator();
  const combined = (message, nowMs, more?) => events.plan([event(message, more)], nowMs)[0].combined ?? false;
  expect(Array.from({ length: 11 }, (_, index) => combined(`${index}`, 0))).toEqual([
    ...Array(9).fill(false),
    true,
    true,
  ]);
  expect([combined("new", 0, { reason: "Other" }), combined("new", 9 * MINUTE), combined("new", 20 * MINUTE)]).toEqual([
    false,
    true,
    false,
  ]);
});
