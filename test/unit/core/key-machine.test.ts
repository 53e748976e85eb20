import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { KeyMachine } from "../../../libs/core/keys/key-machine.js";
import { RunQueue } from "../../../libs/core/keys/run-queue.js";

const cause = { type: "manual" };
const OUTCOMES = {
  done: { type: "done" },
  fail: { type: "error", message: "no" },
  again: { type: "requeue", afterMs: 0 },
  sleep: { type: "requeue", afterMs: 100 },
  conflict: { type: "conflict", message: "changed" },
  terminal: { type: "terminal", message: "never" },
  handover: { type: "aborted", reason: "handover", message: "" },
};

function machine(phase = "active", queue = new RunQueue()) {
  const stored = new Map();
  const keys = new KeyMachine(queue, {
    storeTimer: (key, timer) => (timer ? stored.set(key, timer) : stored.delete(key)),
  });
  if (phase !== "loading") keys.enter(phase);
  const finish = (work, outcome, nowMs = 0) => keys.finish(work, { run: "r", outcome: OUTCOMES[outcome] }, nowMs);
  return { queue, keys, stored, finish };
}

test("a key never runs twice at once or while blocked, runs after every trigger, and is checkpointed until it has", () => {
  const verbs = ["fresh", "backlog", "delayed", "due", "block", "unblock", "take", "take", ...Object.keys(OUTCOMES)];
  const action = fc.tuple(fc.constantFrom(...verbs), fc.constantFrom("a", "b", "c"));
  const property = fc.property(fc.array(action, { maxLength: 60, size: "max" }), (actions) => {
    const { queue, keys, stored, finish } = machine();
    const [owed, running, blocked] = [new Set(), new Map(), new Set()];
    for (const [nowMs, [verb, key]] of actions.entries()) {
      if (verb === "fresh" || verb === "backlog") {
        keys.enqueue(key, cause, nowMs, verb === "backlog");
        owed.add(key);
      } else if (verb === "delayed") keys.request({ type: "after", key, delayMs: 10 }, cause, nowMs);
      else if (verb === "due") {
        if (stored.has(key) && !running.has(key)) owed.add(key);
        keys.due(key, nowMs);
      } else if (verb === "block") {
        if (!blocked.has(key)) keys.block(key);
        blocked.add(key);
      } else if (verb === "unblock") {
        if (blocked.delete(key)) keys.unblock(key);
      } else if (verb === "take") {
        const startable = [...owed].filter((one) => !running.has(one) && !blocked.has(one));
        const work = queue.take();
        expect(work ? startable.includes(work.key) : startable.length === 0).toBe(true);
        if (work && owed.delete(work.key)) running.set(work.key, work);
      } else if (running.has(key)) {
        if (["again", "hand-over"].includes(finish(running.get(key), verb, nowMs).type)) owed.add(key);
        running.delete(key);
      }
      const failing = [...stored.values()].filter(({ error }) => error).length;
      expect({
        counts: keys.counts,
        running: keys.running().length,
        unfinished: keys
          .checkpoint()
          .map((one) => one.key)
          .sort(),
        timer: keys.timerOf(key),
      }).toEqual({
        counts: { queued: owed.size, failing, quarantined: 0, sleeping: stored.size - failing },
        running: running.size,
        unfinished: [...new Set([...owed, ...running.keys()])].sort(),
        timer: stored.get(key),
      });
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("fresh changes go before a backlog, also of another partition, and do not starve it", () => {
  const [{ queue, keys }, old] = ((first) => [first, machine("active", first.queue).keys])(machine());
  for (let index = 0; index < 10; index++) old.enqueue(`old-${index}`, cause, 0, true);
  const order = Array.from({ length: 40 }, () => {
    keys.enqueue("busy", cause, 0);
    const work = queue.take();
    work.machine.finish(work, { run: "", outcome: OUTCOMES.done }, 0);
    return work.key;
  });
  expect(order[0]).toBe("busy");
  expect(order.filter((key) => key !== "busy")).toHaveLength(10);
});

test("a run keeps its first causes and always the latest", () => {
  const { queue, keys } = machine();
  for (let index = 0; index < 40; index++) keys.enqueue("a", { type: "retry", run: String(index) }, 0);
  expect(queue.take().causes.map(({ run }) => Number(run))).toEqual([...Array(15).keys(), 39]);
});

describe("attempts and timers", () => {
  test.each([
    ["fail fail fail again", [0, 1, 2, 3, 0]],
    ["fail fail conflict fail", [0, 1, 2, 2, 3]],
    ["fail handover sleep fail", [0, 1, 1, 0, 1]],
    ["fail terminal fail done", [0, 1, 0, 1, 0]],
  ])("%s gives the attempts %j", (outcomes, expected) => {
    const { queue, keys, finish } = machine();
    const attempts = outcomes.split(" ").map((outcome) => {
      keys.enqueue("a", cause, 0);
      const attempt = keys.attemptOf("a");
      finish(queue.take(), outcome);
      return attempt;
    });
    expect([...attempts, keys.attemptOf("a")]).toEqual(expected);
  });

  test("a key that its timer woke, and that asks to go again at once, keeps a timer that is due", () => {
    const { queue, keys, stored, finish } = machine();
    keys.restoreTimer({ v: 1, key: "a", attempt: 3, error: "no", dueAtMs: 5, cause });
    expect(stored.size).toBe(0);
    keys.due("a", 5);
    finish(queue.take(), "again", 7);
    expect(stored.get("a")).toEqual({ v: 1, key: "a", attempt: 0, dueAtMs: 7, cause: { type: "requeue", run: "r" } });
  });

  test("a delayed trigger during a run outlasts the run, and one from before it does not", () => {
    const { queue, keys, stored, finish } = machine();
    keys.request({ type: "after", key: "a", delayMs: 10 }, cause, 0);
    keys.enqueue("a", cause, 0);
    const work = queue.take();
    for (const delayMs of [50, 30, 40]) keys.request({ type: "after", key: "a", delayMs }, cause, 0);
    finish(work, "sleep");
    expect(stored.get("a").dueAtMs).toBe(30);
  });
});

test("keys run only while the partition is active, and nothing counts once it is closed", () => {
  const { queue, keys, stored, finish } = machine("loading");
  keys.restore({ unfinished: ["a", "b"].map((key) => ({ key, cause, backlog: true })) }, 0);
  keys.enter("catching-up");
  expect(queue.take()).toBeUndefined();
  keys.enter("active");
  const work = queue.take();
  keys.enter("releasing");
  expect([work.key, queue.take()]).toEqual(["a", undefined]);
  keys.enter("closed");
  finish(work, "fail");
  keys.enter("active");
  expect([keys.phase, stored.size, queue.take()]).toEqual(["closed", 0, undefined]);
});

test("a run that blocked the process again is not retried for 30 s", () => {
  const { queue, keys, stored } = machine();
  keys.enqueue("a", cause, 0);
  keys.finish(queue.take(), { run: "r", outcome: { type: "aborted", reason: "blocked", message: "spun" } }, 7);
  expect(stored.get("a")).toMatchObject({ dueAtMs: 30_007, attempt: 1, error: "spun" });
});

test.each(["fail", "terminal"])("the time of a failure (%s) outlasts later triggers, until the next run", (outcome) => {
  const { queue, keys, stored, finish } = machine();
  keys.enqueue("a", cause, 0);
  finish(queue.take(), outcome, 1000);
  keys.request({ type: "reset-backoff", key: "a" }, cause, 1001);
  keys.request({ type: "after", key: "a", delayMs: 1 }, cause, 1002);
  expect(stored.get("a")).toMatchObject({ dueAtMs: 1003, failedAtMs: 1000 });
  keys.due("a", 1003);
  const work = queue.take();
  expect(keys.checkpoint()).toMatchObject([{ key: "a", running: true }]);
  finish(work, "sleep", 2000);
  expect(stored.get("a")).not.toHaveProperty("failedAtMs");
});
