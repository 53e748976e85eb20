import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { describe, expect, test } from "vitest";
import { familiesOf, formatFamilies, mergeFamilies, outlasting } from "../../../libs/runtime/host/metric-families.js";
import { Cells, parseTask } from "../../../libs/runtime/host/thread/cells.js";
import { HeapGrowth, whoExhausted } from "../../../libs/runtime/host/thread/heap-growth.js";
import { LogPipe } from "../../../libs/runtime/host/thread/log-pipe.js";
import { TICK_MS, Watchdog } from "../../../libs/runtime/host/thread/watchdog.js";
import { sumOfSamples } from "../../../libs/tooling/stack/metrics.js";

describe("the watchdog", () => {
  const task = { controller: "c", key: "ns/a b" };
  /** Ticks for two minutes. `each` plays the thread, and gives what it used since the last tick. */
  function watch(each) {
    const cells = new Cells();
    let usage = { cpuMs: 0, blocked: false };
    const watchdog = new Watchdog(cells, () => usage);
    for (let tick = 0; tick * TICK_MS < 120_000; tick++) {
      const { cpuMs = TICK_MS, blocked = false, turned = false, running } = each(tick);
      usage = { cpuMs: usage.cpuMs + cpuMs, blocked };
      cells.running.name(running);
      if (turned) cells.turned();
      const verdict = watchdog.tick();
      if (verdict) return { ...verdict, seconds: Math.floor((tick * TICK_MS) / 1000) };
    }
  }

  test.each([
    ["a task that spins", () => ({ running: task }), { task, seconds: 2 }],
    ["a task that blocks", () => ({ running: task, cpuMs: 0, blocked: true }), { task, seconds: 2 }],
    ["a task that shares the thread", (tick) => ({ running: tick % 2 ? task : undefined }), { task, seconds: 4 }],
    ["a starved task by its CPU time", () => ({ running: task, cpuMs: TICK_MS / 20 }), { task, seconds: 40 }],
    ["a hang outside any task", () => ({}), { task: undefined, seconds: 20 }],
  ])("finds %s", (_, each, verdict) => expect(watch(each)).toEqual(verdict));

  test.each([
    ["many tasks in a row", (tick) => ({ running: { controller: "c", seq: 1 + (tick >> 2) } })],
    ["a task that lets the event loop turn", (tick) => ({ running: task, turned: tick % 7 === 0 })],
    ["a task that gets no processor", () => ({ running: task, cpuMs: 0 })],
    ["one long gap between ticks", (tick) => ({ running: task, cpuMs: 60_000, turned: tick > 3 })],
  ])("blames nobody for %s", (_, each) => expect(watch(each)).toBeUndefined());
});

test.each([{ controller: "c", key: "ns/näme" }, { controller: "c", seq: 2 ** 40 }, undefined])(
  "the cell gives back %o",
  (task) => {
    const cells = new Cells();
    cells.running.name({ controller: "a-longer-name", key: "x".repeat(300) });
    cells.running.name(task);
    expect(parseTask(new Cells(cells.buffer).running.text)).toEqual(task);
  },
);

test("the log pipe passes on whole lines only, in order, also those that are larger than it", () => {
  const writer = new LogPipe();
  const reader = new LogPipe(writer.buffer);
  const lines = [10, 100_000, 70_001, 900_000, 1, 131_071].map((length) => `${"é".repeat(length)}\n`);
  const read = [];
  for (const line of lines) writer.write(line, (full) => full && read.push(reader.read()));
  read.push(reader.read());
  expect(read.filter((text) => text && !text.endsWith("\n"))).toEqual([]);
  expect(read.join("") === lines.join("")).toBe(true);
});

test("counts go on across threads, and the gauges of one that has ended count for nothing", async () => {
  const registry = new Registry();
  const shared = { help: "Help.", labelNames: ["controller"], registers: [registry] };
  new Counter({ ...shared, name: "runs_total" }).inc({ controller: "c" }, 2);
  new Gauge({ ...shared, name: "held" }).set({ controller: "c" }, 32);
  new Histogram({ ...shared, name: "seconds", buckets: [1] }).observe({ controller: "c" }, 0.5);
  const families = await familiesOf(registry);
  const sorted = (text) => text.split("\n").map((line) => line.split(/[{,}]/).sort());
  expect(sorted(await formatFamilies(families))).toEqual(sorted(await registry.metrics()));

  const text = await formatFamilies(mergeFamilies([...families, ...outlasting(families)]));
  expect(["runs_total", "held", "seconds_count"].map((name) => sumOfSamples(text, name))).toEqual([4, 32, 2]);
});

describe("a heap that runs out", () => {
  const [leaking, last] = ["leaking", "last"].map((key) => ({ controller: "c", key }));
  function blamed({ heldKb = 100, leakedKb = 0, idleTicks = 0 }) {
    const cells = new Cells();
    let usedKb = heldKb;
    const growth = new HeapGrowth(cells, () => usedKb);
    for (let step = 0; step < 20; step++) {
      growth.resuming();
      usedKb += step % 2 ? 1 : leakedKb / 10;
      growth.suspended(step % 2 ? last : leaking);
    }
    for (let tick = 0; tick < idleTicks; tick++) growth.tick();
    cells.running.name(last);
    return whoExhausted(cells, 1000);
  }

  test("is blamed on the task that grew it, and not on the last to allocate", () =>
    expect(blamed({ leakedKb: 880 })).toEqual(leaking));
  test("is blamed on the running task if most of it was free before", () =>
    expect(blamed({ leakedKb: 200 })).toEqual(last));
  test("is blamed on nobody if the caches fill it", () =>
    expect(blamed({ heldKb: 950, leakedKb: 30 })).toBeUndefined());
  test("is not blamed on a task of long ago", () => expect(blamed({ leakedKb: 880, idleTicks: 40 })).toBeUndefined());
});
