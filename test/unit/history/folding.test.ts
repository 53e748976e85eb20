import fc from "fast-check";
import { expect, test } from "vitest";
import { NoteLimiter } from "../../../services/reconciler/note-limiter.js";
import { RunFolder } from "../../../services/reconciler/run-folder.js";

const HOUR_MS = 3_600_000;
const after = (afterMs) => ({ outcome: { type: "requeue", afterMs } });
const failing = (message) => ({ outcome: { type: "error", message } });
const BY_EVENT = { causes: [{ type: "event", source: "s", seq: 1, change: "c" }] };

function folderWith(limits?) {
  const stored = [];
  const folder = new RunFolder((decision) => stored.push(decision), limits);
  let runs = 0;
  const decisionOf = (key, atMs, { token = "t", part = 0, ...fields } = {}) => {
    const causes = [{ type: "requeue", run: String(runs) }];
    const record = { startedAtMs: atMs, phase: "reconcile", causes, attempt: 0, effects: [], ...after(0), ...fields };
    return { run: String(++runs), key, token, part, writes: [], record };
  };
  const run = (key, atMs, fields?) => folder.add(decisionOf(key, atMs, fields), atMs);
  const accounted = () => stored.reduce((sum, { folded }) => sum + 1 + (folded?.runs ?? 0), 0);
  return { folder, stored, run, decisionOf, accounted };
}

test("a day of polling with jitter and a changing effect leaves about a record an hour, and every run is counted", () => {
  const { folder, stored, run, accounted } = folderWith();
  for (let index = 0; index < 17_280; index++) {
    const effects = [{ name: "poll", steps: [], ended: { type: "returned", value: index } }];
    run("a", index * 5000, { ...after(4000 + (index % 2000)), effects });
  }
  folder.endAll();
  expect([stored.length, accounted()]).toEqual([29, 17_280]);
  expect(stored[0].folded).toBeUndefined();
  expect(stored[1].folded).toEqual({ runs: 2, firstAtMs: 5000, lastAtMs: 10_000, after: "1" });
});

test.each([
  ["an event", BY_EVENT],
  ["reckon requeue", { causes: [{ type: "manual" }] }],
  ["a quarantine's timer", { causes: [{ type: "retry", run: "" }] }],
  ["an error", failing("no")],
  ["an end", { outcome: { type: "done" } }],
  ["a much longer delay", after(60_000)],
  ["another effect", { effects: [{ name: "create", steps: [] }] }],
  ["a flush", { part: 1 }],
  ["another lease", { token: "u" }],
])("a run with %s is recorded at once, after the run before it", (_, fields) => {
  const { stored, run } = folderWith();
  for (let atMs = 0; atMs < 10; atMs++) run("a", atMs);
  run("a", 10, fields);
  expect(stored.map(({ run, folded }) => [run, folded?.runs])).toEqual([
    ["1", undefined],
    ["10", 8],
    ["11", undefined],
  ]);
});

test("a key that ends differently every time is bounded too, and its count says that the runs varied", () => {
  const { folder, stored, run, accounted } = folderWith();
  for (let index = 0; index < 20_000; index++) run("a", index * 30, index % 2 ? failing(`no ${index}`) : {});
  folder.endAll();
  expect(stored.slice(0, 33).map(({ run }) => Number(run))).toEqual(Array.from({ length: 33 }, (_, at) => at + 1));
  expect([stored.length < 70, accounted()]).toEqual([true, 20_000]);
  expect(stored.filter(({ folded }) => folded && !folded.varied)).toEqual([]);
});

test("the last run of a key that has moved away is recorded, and the key is forgotten", () => {
  const { folder, stored, run } = folderWith();
  for (let atMs = 0; atMs < 10; atMs++) run("a", atMs);
  folder.sweep(20_000);
  expect(stored).toHaveLength(1);
  folder.sweep(40_000);
  expect(stored.at(-1)).toMatchObject({ run: "10", folded: { runs: 8 } });
  folder.sweep(2 * HOUR_MS);
  expect([stored.length, folder.size]).toEqual([2, 0]);
});

test("keys that sleep long take no room, and among too many that poll, a hot key is still folded", () => {
  const { folder, stored, run } = folderWith({ keys: 100, heldLength: 10_000 });
  for (let key = 0; key < 1000; key++) run(`sleeper${key}`, 0, after(HOUR_MS));
  expect(folder.size).toBe(0);
  for (const atMs of [0, 60_000]) for (let key = 0; key < 1000; key++) run(`poller${key}`, atMs, after(60_000));
  expect([folder.size, stored.length]).toEqual([100, 1000 + 1000 + 900]);
  for (let index = 0; index < 500; index++) run("hot", 60_000 + index);
  expect([folder.size, stored.filter(({ key }) => key === "hot").length]).toEqual([100, 1]);
});

test("where a record is too large to hold, the decision that follows carries the count", () => {
  const { folder, run, decisionOf } = folderWith({ keys: 100, heldLength: 10 });
  for (let atMs = 0; atMs < 10; atMs++) run("a", atMs);
  const writing = decisionOf("a", 10);
  folder.interrupt(writing);
  expect(writing.folded).toMatchObject({ runs: 9, after: "1" });
});

test("in any order of runs, each record names the one before it and counts exactly the runs between", () => {
  const kinds = [{}, {}, {}, {}, after(5000), failing("a"), failing("b"), BY_EVENT];
  const steps = fc.array(fc.tuple(fc.constantFrom(...kinds), fc.constantFrom(1, 1, 1, 700, 50_000)), { size: "large" });
  fc.assert(
    fc.property(steps, fc.constantFrom(0, 10_000), (all, heldLength) => {
      const { folder, stored, run } = folderWith({ keys: 1, heldLength });
      let atMs = 0;
      for (const [fields, waitMs] of [...all, [BY_EVENT, 1]]) {
        folder.sweep((atMs += waitMs));
        run("a", atMs, fields);
      }
      let before = 0;
      for (const { run: id, folded } of stored) {
        expect([folded?.runs ?? 0, Number(folded?.after ?? before)]).toEqual([id - before - 1, before]);
        before = Number(id);
      }
    }),
    { seed: 1, numRuns: 40 },
  );
});

test("a busy source's notes are bounded and counted, and take nothing from another source", () => {
  const stored = [];
  const limiter = new NoteLimiter((note) => stored.push(note));
  const note = (source, seq, atMs) => limiter.add({ source, seq, verdict: "dropped", detail: "when" }, atMs);
  for (let seq = 1; seq <= 10_000; seq++) note("busy", seq, 0);
  note("quiet", 10_001, 0);
  limiter.flush();
  note("busy", 10_002, 10_000);
  expect(stored.slice(500).map(({ seq, unnoted }) => [seq, unnoted])).toEqual([
    [10_001, undefined],
    [10_000, { count: 9499, firstSeq: 501, lastSeq: 9999 }],
    [10_002, undefined],
  ]);
});
