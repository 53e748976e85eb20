import { Counter, Gauge, Histogram, type Registry } from "prom-client";
import { DefinitionError } from "../sdk/errors.js";
import type { MetricOptions, Metrics } from "../sdk/setup.js";

const RESERVED = /^(reckon|controller_runtime|workqueue|rest_client|process|nodejs)_/;

type Labels = Readonly<Record<string, string | number>>;
type Measure = (first?: Labels | number, value?: number) => void;

/** How each of the authors' metrics was first asked for. Controllers, and the retries of a `setup`, share it. */
const shapes = new WeakMap<object, string>();

/** The `metrics` that one controller's `setup` gets. */
export function authorMetrics(registry: Registry, controller: string): Metrics {
  function register<M extends object>(
    Type: new (options: MetricOptions & { registers: Registry[] }) => M,
    options: MetricOptions & { readonly buckets?: readonly number[] },
  ): M {
    const { name, help, labelNames = [], buckets } = options;
    if (RESERVED.test(name))
      throw new DefinitionError(`The metric ${name} has a prefix that Reckon uses. Give it one of your own.`);
    if (labelNames.includes("controller"))
      throw new DefinitionError(`Reckon adds the label "controller" to ${name}. Leave it out of labelNames.`);
    const shape = JSON.stringify([Type.name, labelNames.toSorted(), buckets]);
    const known = registry.getSingleMetric(name);
    if (known && shapes.get(known) !== shape)
      throw new DefinitionError(
        `The metric ${name} exists with another type, labels or buckets. Give it another name.`,
      );
    const all = { name, help, labelNames: [...labelNames, "controller"], ...(buckets && { buckets: [...buckets] }) };
    const metric = (known as M | undefined) ?? new Type({ ...all, registers: [registry] });
    shapes.set(metric, shape);
    return metric;
  }

  const measure =
    (take: (labels: Labels, value: number) => void): Measure =>
    (first, value = 1) =>
      typeof first === "number" ? take({ controller }, first) : take({ ...first, controller }, value);

  return {
    counter(options) {
      const metric = register<Counter>(Counter, options);
      if (!options.labelNames?.length) metric.inc({ controller }, 0);
      return { inc: measure((labels, value) => metric.inc(labels, value)) };
    },
    gauge(options) {
      const metric = register<Gauge>(Gauge, options);
      return {
        set: measure((labels, value) => metric.set(labels, value)),
        inc: measure((labels, value) => metric.inc(labels, value)),
        dec: measure((labels, value) => metric.dec(labels, value)),
      };
    },
    histogram(options) {
      const metric = register<Histogram>(Histogram, options);
      return { observe: measure((labels, value) => metric.observe(labels, value)) };
    },
  };
}
