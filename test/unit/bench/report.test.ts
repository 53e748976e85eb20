import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import fc from "fast-check";
import { expect, it, onTestFinished } from "vitest";
import { alternating } from "../../../bench/measure.js";
import { recoveryMs } from "../../../bench/measures/takeover.js";
import { withSection, writeReport } from "../../../bench/report/report.js";
import { targetTable } from "../../../bench/report/tables.js";
import { TARGETS } from "../../../bench/report/targets.js";
import { readResults, saveResult } from "../../../bench/results.js";
import { median, quantile, ratePerSecond } from "../../../bench/statistics.js";

const result = (series) => ({ at: "2000-01-01", hardware: "2 cores", versions: {}, sizes: { backlog: 4000 }, series });
const drain = result({
  "reckon.perSecond": [700, 900, 1000],
  "go.perSecond": [1000, 1000, 1000],
  "informer.perSecond": [300, 300, 300],
});
const rowOf = (results, text) =>
  targetTable(results)
    .split("\n")
    .find((line) => line.includes(text));

function folder() {
  const path = mkdtempSync(join(tmpdir(), "reckon-report-"));
  onTestFinished(() => rmSync(path, { recursive: true }));
  return path;
}

it("takes medians, quantiles and rates", () => {
  expect([median([10, 9, 1]), median([1, 2, 3, 10]), quantile([0, 100], 0.99)]).toEqual([9, 2.5, 99]);
  expect([ratePerSecond([500, 600, 700]), ratePerSecond([0, 1000, 1100, 1200, 9000], 0.2)]).toEqual([10, 10]);
  expect(() => median([])).toThrow("Nothing was measured");
});

it("lets each contestant go first in turn", () => {
  expect([...alternating(["a", "b", "c"], 3)].join("")).toBe("abcbcacab");
});

it("counts a takeover to the end of the last stall, even one that begins after the signal", () => {
  const edit = (name, sentAtMs, echoedAtMs) => ({ name, sentAtMs, echoedAtMs });
  const prompt = [edit("a", 990, 1005), edit("a", 1010, 1020), edit("b", 1020, 1040), edit("b", 3000, 3010)];
  expect(recoveryMs(prompt, 1000)).toBe(40);
  expect(recoveryMs([...prompt, edit("a", 1500, 2100)], 1000)).toBe(1100);
});

it("judges a target by the median round, and shows the rounds' spread", () => {
  expect(rowOf({ drain }, "against Go")).toBe(
    "| Draining 4,000: rate against Go | at least 0.75× | 0.9× | 0.7 to 1 | met |",
  );
  expect(rowOf({ drain }, "informer")).toContain("| 3× | 2.33 to 3.33 | **missed** |");
  expect(rowOf({ drain }, "Replay")).toContain("not measured");
});

it("works a ratio out within each round, and not from medians of different rounds", () => {
  const memory = result({
    "empty.totalMs": [1800, 1400, 1100],
    "small.totalMs": [4300, 2400, 2300],
    "large.totalMs": [14300, 10900, 12500],
  });
  // The medians would give (12,500 - 1,400) / (2,400 - 1,400), or 11.1.
  expect(rowOf({ memory }, "first start")).toContain("| 9.5× | 5 to 9.5 | met |");
  // Here they would give 0.9, and hide that two rounds of three missed.
  const drifting = result({ "reckon.perSecond": [300, 900, 1000], "go.perSecond": [500, 1000, 2000] });
  expect(rowOf({ drain: drifting }, "against Go")).toContain("| 0.6× | 0.5 to 0.9 | **missed** |");
});

it("gives every target a figure within its own spread", () => {
  const names = new Set();
  for (const { figure } of TARGETS) figure((name) => names.add(name).size);
  const ofRounds = (rounds) => {
    const values = (min, max) => fc.array(fc.integer({ min, max }), { minLength: rounds, maxLength: rounds });
    // Objects only ever add to what an empty installation takes.
    const series = [...names].map((name) => [name, name.startsWith("empty.") ? values(1, 999) : values(1000, 3000)]);
    return fc.record(Object.fromEntries(series));
  };
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 5 }).chain(ofRounds), (series) => {
      const results = Object.fromEntries(TARGETS.map(({ measure }) => [measure, result(series)]));
      for (const row of targetTable(results).split("\n").slice(2)) {
        const cells = row.replaceAll(",", "").split(" | ");
        const [figure, low, high] = [cells[2], ...cells[3].split(" to ")].map(parseFloat);
        expect(low <= figure && figure <= high, row).toBe(true);
      }
    }),
  );
});

it("has published the tables and the chart that docs/performance.json gives", async () => {
  const [docs, path] = [resolve(import.meta.dirname, "../../../docs"), folder()];
  const files = ["performance.md", "performance.svg", "guarantees.md"];
  for (const file of files) copyFileSync(join(docs, file), join(path, file));
  // It holds Prettier's settings.
  copyFileSync(join(docs, "../package.json"), join(path, "package.json"));
  await writeReport(readResults(join(docs, "performance.json")), path);
  for (const file of files)
    expect(readFileSync(join(docs, file), "utf8"), "Run: npm run bench -- --report").toBe(
      readFileSync(join(path, file), "utf8"),
    );
});

it("lets no median hide one early timer, and says when rounds are too few", () => {
  expect(rowOf({ timers: result({ "reckon.early": [0, 1, 0] }) }, "early")).toContain("**missed**");
  expect(rowOf({ timers: result({ "reckon.early": [0] }) }, "early")).toContain("met (1 of 3 rounds)");
});

it("merges results by measure, and leaves a foreign file alone", () => {
  const path = join(folder(), "results.json");
  saveResult(path, "drain", result({ "a.b": [1] }));
  saveResult(path, "latency", result({ "a.b": [2] }));
  saveResult(path, "drain", drain);
  expect(readResults(path)).toEqual({ drain, latency: result({ "a.b": [2] }) });
  writeFileSync(path, '{"format":2}');
  expect(() => saveResult(path, "drain", drain)).toThrow("format 1");
  expect(readFileSync(path, "utf8")).toBe('{"format":2}');
});

it("rewrites only what stands between the markers", async () => {
  const path = folder();
  writeFileSync(
    join(path, "performance.md"),
    "Before\n\n<!-- bench:targets -->\nstale\n<!-- /bench:targets -->\n\nAfter\n",
  );
  await writeReport({ drain }, path);
  const page = readFileSync(join(path, "performance.md"), "utf8");
  expect(page).toMatch(/^Before\n.*0\.9×.*\nAfter\n.*900 \(700 to 1,000\)/s);
  expect(page).not.toContain("stale");
  expect(readFileSync(join(path, "performance.svg"), "utf8")).toContain(">900<");
  expect(() => withSection("<!-- a -->", "a", "")).toThrow("<!-- /a -->");
});
