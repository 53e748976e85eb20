import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { expect, test } from "vitest";
import { sumOfSamples } from "../../../libs/tooling/stack/metrics.js";

const AWKWARD = 'a "b",code="200"} \\n\n';
const registry = new Registry();
const shared = { help: "Some help.", registers: [registry] };
const requests = new Counter({ ...shared, name: "requests_total", labelNames: ["code", "upstream_code"] });
requests.inc({ code: "200", upstream_code: "500" }, 1);
requests.inc({ code: "500", upstream_code: "500" }, 2);
requests.inc({ code: AWKWARD, upstream_code: "200" }, 4);
new Counter({ ...shared, name: "failures_total", labelNames: ["reason"] });
new Gauge({ ...shared, name: "depth" }).set(8);
new Histogram({ ...shared, name: "time_seconds", buckets: [1] }).observe(0.5);
const page = await registry.metrics();

test.each([
  ["requests_total", {}, 7],
  ["requests_total", { code: "500" }, 2],
  ["requests_total", { code: "200", upstream_code: "500" }, 1],
  ["requests_total", { code: AWKWARD }, 4],
  ["requests_total", { code: "403" }, 0],
  ["failures_total", { reason: "any" }, 0],
  ["depth", {}, 8],
  ["time_seconds_sum", {}, 0.5],
  ["time_seconds_bucket", { le: "+Inf" }, 1],
])("%s with %j adds up to %d", (name, labels, sum) => expect(sumOfSamples(page, name, labels)).toBe(sum));

test.each(["request_total", "requests", "depth_count", "time_seconds"])(
  "%s is no metric, and the error lists those that there are",
  (name) =>
    expect(() => sumOfSamples(page, name)).toThrow(`no metric ${name}. There are: requests_total, failures_total`),
);

test("a label name that the samples lack is an error that lists those that they have", () => {
  expect(() => sumOfSamples(page, "requests_total", { status: "200" })).toThrow(
    "no label status. It has: code, upstream_code.",
  );
  expect(() => sumOfSamples(page, "depth", { queue: "a" })).toThrow("no label queue. It has: none.");
});
