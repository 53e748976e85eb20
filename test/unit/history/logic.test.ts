import fc from "fast-check";
import { expect, test } from "vitest";
import { Progress } from "../../../cli/history/progress.js";
import { roughly } from "../../../cli/history/text/times.js";
import { DelayQueue } from "../../../libs/core/keys/delay-queue.js";
import { diffValues } from "../../../libs/inspect/history/diff.js";
import { formatField, parseField } from "../../../libs/inspect/history/field-path.js";
import { parseTime } from "../../../libs/inspect/history/time.js";
import { SourcePast } from "../../../libs/inspect/replay/source-past.js";
import { jsonEqual } from "../../../libs/sdk/merge-patch.js";

const check = (property) => fc.assert(property, { seed: 5, numRuns: 300 });

test("a diff is empty only for equal values", () => {
  const value = fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.array(fc.record({ name: fc.constantFrom("a", "b") })));
  check(fc.property(value, value, (a, b) => (diffValues(a, b).length === 0) === jsonEqual(a, b)));
});

test("a printed field can be typed back", () => {
  const step = fc.oneof(
    fc.stringMatching(/^[a-z./"\\[\] -]{1,6}$/),
    fc.nat(9),
    fc.constant({ by: "type", is: "Ready" }),
  );
  check(
    fc.property(fc.array(step, { minLength: 1 }), (path) => void expect(parseField(formatField(path))).toEqual(path)),
  );
});

test("a past view is right, or says that it has forgotten", () => {
  const events = fc.array(fc.record({ key: fc.constantFrom("a", "b", "c"), deleted: fc.boolean() }), {
    minLength: 1,
    maxLength: 30,
  });
  check(
    fc.property(events, fc.nat(8), fc.nat(30), (log, keep, needed) => {
      const past = new SourcePast();
      for (const [index, { key, deleted }] of log.entries()) {
        past.add(key, { seq: index + 1, atMs: index + 1 }, deleted ? undefined : ({ object: { index } } as never));
        past.forget(keep, { seq: needed, atMs: 0 });
      }
      for (let seq = 0; seq <= log.length; seq++) {
        for (const key of ["a", "b", "c"]) {
          let forgotten = false;
          const entry = past.view({ seq, atMs: 0 }, "", () => (forgotten = true)).get(key);
          const index = log.slice(0, seq).findLastIndex((event) => event.key === key);
          if (forgotten) expect(seq).toBeLessThan(needed);
          else expect(entry?.object).toEqual(index < 0 || log[index].deleted ? undefined : { index });
        }
      }
    }),
  );
});

test("the agenda gives what is due in order of time, then of arrival", () => {
  check(
    fc.property(fc.array(fc.nat(9)), fc.nat(9), (times, nowMs) => {
      const agenda = new DelayQueue<number>();
      times.forEach((atMs, index) => agenda.add(atMs, index));
      const taken = [];
      for (let due = agenda.takeDue(nowMs); due; due = agenda.takeDue(nowMs)) taken.push(due.value);
      expect(taken).toEqual(
        [...times.keys()].filter((index) => times[index] <= nowMs).sort((a, b) => times[a] - times[b]),
      );
    }),
  );
});

test("a time is a duration before now or a real date", () => {
  const nowMs = Date.UTC(2026, 2, 10);
  const read = (text) => new Date(parseTime("--since", text, nowMs)).toISOString().slice(0, 16);
  expect(["90m", "2d12h", "+1h", "2026-03-01T09:30+01:00"].map(read)).toEqual([
    "2026-03-09T22:30",
    "2026-03-07T12:00",
    "2026-03-10T01:00",
    "2026-03-01T08:30",
  ]);
  for (const text of ["", "10", "2026-02-30", "-1h"]) expect(() => read(text)).toThrow("is not a time");
});

test("a span is rounded to two units", () => {
  expect([40, 2540, 59_990, 600_000, 5_430_000, 273_600_000].map(roughly)).toEqual([
    "40ms",
    "2.5s",
    "1m",
    "10m",
    "1h30m",
    "3d4h",
  ]);
});

test("progress is silent for a short job, and plain lines off a terminal", () => {
  let [nowMs, written] = [0, ""];
  const progress = new Progress({ isTTY: false, write: (text) => Boolean((written += text)) }, () => nowMs);
  for (; nowMs <= 12_000; nowMs += 1000) progress.update(nowMs / 20_000, () => "runs");
  progress.clear();
  expect(written).toBe("25%  runs\n50%  runs\n");
});
