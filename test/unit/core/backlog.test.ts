import fc from "fast-check";
import { expect, test } from "vitest";
import { isWithin } from "../../../libs/core/keys/backlog.js";
import { KeyMachine } from "../../../libs/core/keys/key-machine.js";
import { RunQueue } from "../../../libs/core/keys/run-queue.js";
import { isResumable } from "../../../libs/protocol/retention.js";
import { fromStored, toStored } from "../../../services/reconciler/partitions/stored-cursors.js";

const cause = { type: "manual" };
const nameAt = (index) => `k${String(index).padStart(5, "0")}`;
const own = (mark) => ({ type: "start", source: "for", mark, primary: true, sure: true });
const mapped = (source, mark) => ({ type: "event", source, mark, primary: false, sure: false });

function machine() {
  const queue = new RunQueue();
  let place;
  const keys = new KeyMachine(queue, { storeTimer: () => undefined, place: () => place });
  keys.enter("active");
  return {
    keys,
    queue,
    owe(key, at) {
      place = at;
      keys.enqueue(key, cause, 0, true);
      place = undefined;
    },
    finish: (work) => keys.finish(work, { run: "r", outcome: { type: "done" } }, 0),
    named: () => keys.checkpoint().map(({ key }) => key),
  };
}

test("a checkpoint names the running and the freshly changed keys of a backlog, and its cursor follows the runs", () => {
  const { keys, queue, owe, finish, named } = machine();
  for (let index = 0; index < 30_000; index++) owe(nameAt(index), own(nameAt(index)));
  expect(named()).toEqual([]);
  for (let index = 0; index < 1000; index++) finish(queue.take());
  queue.take();
  keys.enqueue("k20000", cause, 0);
  expect(named()).toEqual(["k01000", "k20000"]);
  expect(keys.backlog.cursors()).toEqual([{ type: "start", source: "for", from: "k01001", through: "k29999" }]);
  expect([keys.unfinishedCount, keys.counts.queued, keys.running().length]).toEqual([29_000, 28_999, 1]);
});

test("a key with an object holds no other cursor back, and a few without one are named", () => {
  const { keys, owe, named } = machine();
  for (let index = 0; index < 100; index++) owe(nameAt(index), own(nameAt(index)));
  for (let index = 0; index < 102; index++) owe(nameAt(index), mapped("children", index));
  expect(named()).toEqual(["k00100", "k00101"]);
  expect(keys.backlog.cursors().map(({ source }) => source)).toEqual(["for"]);
});

test("each waiting key is named, or every trigger that it is owed a run for lies behind a cursor", () => {
  const trigger = fc.record({ key: fc.nat(80), source: fc.constantFrom("a", "b", "none", "fresh"), mark: fc.nat(500) });
  const steps = fc.array(fc.oneof({ weight: 6, arbitrary: trigger }, fc.constant("run")), { minLength: 200 });
  let covered = 0;
  fc.assert(
    fc.property(steps, (all) => {
      const { keys, queue, owe, finish, named } = machine();
      const owed = new Map();
      for (const step of all) {
        if (step === "run") {
          const work = queue.take();
          if (work) finish(work);
          owed.delete(work?.key);
          continue;
        }
        const [key, { source, mark }] = [nameAt(step.key), step];
        const isRare = ["none", "fresh"].includes(source);
        if (isRare && mark > 100) continue;
        if (source === "fresh") keys.enqueue(key, cause, 0);
        else owe(key, source === "none" ? undefined : mapped(source, mark));
        owed.set(key, [...(owed.get(key) ?? []), step]);
        keys.backlog.cursors();
      }
      const [listed, cursors] = [named(), keys.backlog.cursors()];
      expect(listed.filter((key) => !owed.has(key))).toEqual([]);
      const behind = [...owed].flatMap(([key, triggers]) => (listed.includes(key) ? [] : triggers));
      covered += behind.length;
      const isBehind = ({ source, mark }) => cursors.some((one) => one.source === source && isWithin(one, mark));
      expect(behind.filter((one) => !isBehind(one))).toEqual([]);
    }),
  );
  expect(covered).toBeGreaterThan(1000);
});

const CHECKPOINT = { revision: "r1", positions: { a: 90, b: 95 }, unfinished: [] };

test("a checkpoint without cursors is stored and read as it always was", () => {
  expect([toStored(CHECKPOINT), fromStored(CHECKPOINT)]).toEqual([CHECKPOINT, CHECKPOINT]);
});

test("a release that knows no cursors takes one over objects for another revision's checkpoint", () => {
  const checkpoint = { ...CHECKPOINT, cursors: [{ type: "start", source: "a", from: "k1", through: "k9" }] };
  expect(toStored(checkpoint).revision).not.toBe("r1");
  expect(fromStored(toStored(checkpoint))).toEqual(checkpoint);
});

test("it finds the position before a cursor over events, and still lets its view reach the real one", () => {
  const checkpoint = { ...CHECKPOINT, cursors: [{ type: "event", source: "b", from: 20, through: 60 }] };
  const stored = toStored(checkpoint);
  expect([stored.revision, stored.positions.b, Math.max(...Object.values(stored.positions))]).toEqual(["r1", 19, 95]);
  expect(isResumable(stored, { sources: ["a", "b"] }, { floor: { events: { b: 20 } } })).toBe(false);
  expect(fromStored(stored)).toEqual(checkpoint);
});
