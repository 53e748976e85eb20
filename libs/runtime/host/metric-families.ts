// The metrics of several threads, as one process's.
import { collectDefaultMetrics, Registry } from "prom-client";

/** A metric with its samples, as plain data. */
export interface Family {
  readonly name: string;
  readonly help: string;
  readonly type: string;
  readonly values: readonly { readonly metricName?: string; readonly labels: object; readonly value: number }[];
}

/** With prom-client's own metrics, but for those with the prefix: `process_` is the same in all threads. */
export function createRegistry(without?: "process_" | "nodejs_"): Registry {
  const registry = new Registry();
  // The default resolution of the event loop monitor would wake an idle process a hundred times a second.
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 500 });
  for (const { name } of registry.getMetricsAsArray())
    if (without && name.startsWith(without)) registry.removeSingleMetric(name);
  return registry;
}

export async function familiesOf(registry: Registry): Promise<Family[]> {
  return (await registry.getMetricsAsJSON()) as unknown as Family[];
}

/** Adds up the samples that have the same name and labels. */
export function mergeFamilies(families: readonly Family[]): Family[] {
  const byName = new Map<string, Family>();
  for (const family of families) {
    const known = byName.get(family.name);
    const samples = new Map<string, Family["values"][number]>();
    for (const sample of known ? [...known.values, ...family.values] : []) {
      const id = JSON.stringify([sample.metricName, sample.labels]);
      samples.set(id, { ...sample, value: sample.value + (samples.get(id)?.value ?? 0) });
    }
    byName.set(family.name, known ? { ...known, values: [...samples.values()] } : family);
  }
  return [...byName.values()];
}

/** What stays true when a thread has ended: its counts, and that it holds nothing any more. */
export function outlasting(families: readonly Family[]): Family[] {
  return families.map((family) =>
    family.type === "gauge" ? { ...family, values: family.values.map((one) => ({ ...one, value: 0 })) } : family,
  );
}

/** In Prometheus's text format. */
export async function formatFamilies(families: readonly Family[]): Promise<string> {
  const registry = new Registry() as unknown as { getMetricsAsString(metric: object): Promise<string> };
  const texts = await Promise.all(families.map((family) => registry.getMetricsAsString({ get: () => family })));
  return `${texts.join("\n\n")}\n`;
}
