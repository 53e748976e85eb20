// The alerts, on what one process with all three services really exports.
import { expect, test } from "vitest";
import { useStack } from "../support/installation.js";
import { NO_PROMTOOL, firing, testRules } from "../support/promtool.js";
import { expectProblem } from "../support/readiness.js";
import { WIDGET_CRD, widgetsOn } from "../support/widgets.js";

const stack = useStack({ kube: { crds: [WIDGET_CRD] } });
const [TARGET, MINUTES] = ['namespace="shop",job="reckon",instance="small"', 15];

/** A test for promtool, in which the process goes on exporting what it does now. */
async function heldAsNow(process, name, alerts, among?) {
  const page = await (await fetch(`${await process.url()}/metrics`)).text();
  const samples = [...`${page}\nup 1`.matchAll(/^((?:reckon|controller|workqueue|rest|up)\w*)(?:\{(.*)\})? (\S+)$/gm)];
  const input_series = samples.map(([, metric, labels = "", value]) => ({
    series: `${metric}{${TARGET},${labels}}`,
    values: `${value}+0x${MINUTES}`,
  }));
  return { name, input_series, promql_expr_test: [firing(MINUTES, alerts, among)] };
}

test("nothing fires for a healthy installation, and a full log and a lost bus each do", async ({ skip }) => {
  skip(!!NO_PROMTOOL, NO_PROMTOOL);
  const widgets = await widgetsOn(stack, { bus: { maxBytes: "1Mi" } });
  const [reckon] = await widgets.start("run");
  await widgets.settle(["small"], 1);
  const events = (metric) => reckon.metric(metric, { stream: "events" });
  await expect.poll(() => events("reckon_stream_max_bytes")).toBeGreaterThan(0);
  await expect.poll(() => reckon.metric("reckon_owned_partitions")).toBe(32);
  const healthy = await heldAsNow(reckon, "healthy", []);

  for (const name of widgets.spread.slice(0, 12)) await widgets.put(name, { value: 1, payload: "x".repeat(60_000) });
  await expectProblem(reckon, /EVENTS is full/);
  const bus = await widgets.bus();
  await expect.poll(async () => (await bus.events.info()).bytes - (await events("reckon_stream_bytes"))).toBe(0);
  const full = await heldAsNow(reckon, "full", ["ReckonStreamNearlyFull"]);

  await stack.nats.kill();
  await expect.poll(() => reckon.metric("reckon_owned_partitions")).toBe(0);
  const lost = await heldAsNow(reckon, "lost", ["ReckonPartitionsUnowned"], 'alertname=~"ReckonPartitions.*"');
  expect(await testRules([healthy, full, lost])).toBe("");
});
