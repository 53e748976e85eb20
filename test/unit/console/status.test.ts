import fc from "fast-check";
import { expect, test } from "vitest";
import { ranges } from "../../../cli/status-text.js";
import { pipelineStatus } from "../../../libs/inspect/status/pipeline.js";
import { LEASE_MS } from "../../../libs/protocol/state.js";

const NOW_MS = 100_000;
const source = { id: "pods-1", cluster: "default", apiVersion: "v1", kind: "Pod", plural: "pods", namespaced: true };
const worker = (lag) => ({ service: "reconciler", controllers: { one: { revision: "r1", lag, failing: 2 } } });

function statusWith(changes = {}, rollout?) {
  const members = {
    watcher: { service: "watcher", sources: [{ source, state: "watching", objects: 7 }] },
    standby: { service: "watcher", sources: [{ source, state: "standby", objects: 0 }] },
    a: worker(5),
    b: worker(3),
    writer: { service: "writer", controllers: { one: { revision: "r1" } } },
  };
  const beats = Object.entries(members).map(([id, member]) => {
    const { atMs = NOW_MS, ...change } = changes[id] ?? {};
    const value = {
      id,
      state: "active",
      joinedAtMs: 0,
      problems: [],
      controllers: {},
      sources: [],
      ...member,
      ...change,
    };
    return [id, { value, atMs }];
  });
  const partitions = Array.from({ length: 32 }, (_, at) => ({ holder: at < 20 ? "a" : "b" }));
  const leases = new Map([[source.id, { value: { holder: "watcher" } }]]);
  return pipelineStatus(
    { members: new Map(beats), partitions: new Map([["one", { value: { partitions, rollout } }]]), leases },
    NOW_MS,
  );
}

test("counts add up over the workers, and lag is that of the furthest behind", () => {
  expect(statusWith()).toMatchObject({
    problems: [],
    sources: [{ state: "watching", watcher: "watcher", objects: 7 }],
    controllers: [{ lag: 5, failing: 4, workers: [{ partitions: 20 }, { partitions: 12 }] }],
  });
});

test.each([
  [{ b: { atMs: NOW_MS - LEASE_MS - 1 } }, "one: 12 of 32 partitions have no owner."],
  [{ watcher: { state: "left" } }, "No watcher holds pods."],
  [{ writer: { state: "left" } }, "No writer is running"],
  [{ writer: { controllers: { one: { revision: "r2" } } } }, "one: no writer has revision r1"],
  [{ writer: { protocol: 2, controllers: {} } }, "one: no writer has revision r1"],
  [
    { a: { stuck: { one: "No CRD." }, problems: ["one: No CRD."] }, b: { stuck: { one: "No CRD." } } },
    "one is stuck on a, b: No CRD.",
  ],
  [{ a: { problems: ["Waiting for room"] } }, "a: Waiting for room"],
])("%j is the one problem: %s", (changes, problem) => {
  expect(statusWith(changes).problems).toEqual([expect.stringContaining(problem)]);
});

test("a rollout, with a writer that stands in, is a problem only while it is halted and its revision still runs", () => {
  const writer = { protocol: 2 };
  const changes = { writer, b: { controllers: { one: { revision: "r2" } } } };
  const halted = { revision: "r2", share: 0, halted: { reason: "It throws.", by: [] } };
  expect(statusWith(changes, { revision: "r2", share: 12 })).toMatchObject({
    problems: [],
    controllers: [{ rollout: { partitions: 12 } }],
  });
  expect(statusWith(changes, halted).problems).toEqual(["one: the rollout of revision r2 is halted: It throws."]);
  expect(statusWith({ writer }, halted).problems).toEqual([]);
});

test("a dead standby that nobody evicts is shown as silent, and then no more", () => {
  const standbyAfter = (silentMs) =>
    statusWith({ standby: { atMs: NOW_MS - silentMs } }).services.find(({ id }) => id === "standby")?.state;
  expect([5000, 31_000].map(standbyAfter)).toEqual(["silent", undefined]);
});

test("of the workers that one key has ended, the latest is shown, for a while", () => {
  const ended = (agoMs, key) => ({
    state: "left",
    atMs: NOW_MS - agoMs,
    blame: { controller: "one", key, message: "" },
  });
  const status = statusWith({ a: ended(9000, "x"), b: ended(2000, "x"), standby: ended(3_600_000, "y") });
  expect(status.ended.map(({ id }) => id)).toEqual(["b"]);
});

test("ranges name exactly the partitions given", () => {
  expect(ranges([0, 1, 2, 3, 7, 9, 10])).toBe("0-3,7,9-10");
  const expand = (range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, at) => first + at);
  };
  const partitions = fc.subarray([...Array(32).keys()], { minLength: 1 });
  fc.assert(
    fc.property(partitions, (numbers) => void expect(ranges(numbers).split(",").flatMap(expand)).toEqual(numbers)),
    { seed: 1 },
  );
});
