// Preloaded into a service, this appends each metric that it declares to the file in DECLARED_METRICS. A scrape would
// not do, since it shows no labels for a metric that has no sample yet.
import { appendFileSync } from "node:fs";
import { Registry } from "prom-client";

const { registerMetric } = Registry.prototype;
Registry.prototype.registerMetric = function (metric) {
  const { name, labelNames } = metric;
  const type = metric.constructor.name.toLowerCase();
  appendFileSync(process.env.DECLARED_METRICS, `${JSON.stringify({ name, type, labelNames })}\n`);
  return registerMetric.call(this, metric);
};
