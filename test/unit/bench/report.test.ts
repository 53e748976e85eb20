import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { alternating } from "../../../bench/measure.js";
import { recoveryMs } from "../../../bench/measures/takeover.js";
import { withSection, writeReport } from "../../../bench/report/report.js";
import { targetTable } from "../../../bench/report/tables.js";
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

it("judges a target by the medians, and shows the rounds' spread", () => {
  expect(rowOf({ drain }, "against Go")).toBe(
    "| Draining 4,000: rate against Go | at least 0.8× | 0.9× | 0.7 to 1 | met |",
  );
  expect(rowOf({ drain }, "informer")).toContain("| 3× | 2.33 to 3.33 | **missed** |");
  expect(rowOf({ drain }, "Replay")).toContain("not measured");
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
