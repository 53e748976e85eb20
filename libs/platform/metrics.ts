import { Counter, Gauge, type Registry } from "prom-client";

/** The services of `reckon run` share one registry, and some metrics. */
export function counter(registry: Registry, name: string, help: string, labelNames: readonly string[]): Counter {
  return (
    (registry.getSingleMetric(name) as Counter | undefined) ??
    new Counter({ name, help, labelNames, registers: [registry] })
  );
}

export type Sample = readonly [labels: Record<string, string>, value: number];

/** A gauge that is read from the service's own state at each scrape. */
export function sampledGauge(
  registry: Registry,
  name: string,
  help: string,
  labelNames: readonly string[],
  sample: () => Iterable<Sample>,
): void {
  new Gauge({
    name,
    help,
    labelNames,
    registers: [registry],
    collect() {
      this.reset();
      for (const [labels, value] of sample()) this.set(labels, value);
    },
  });
}
