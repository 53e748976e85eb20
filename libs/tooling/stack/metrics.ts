type Labels = Readonly<Record<string, string>>;

const DECLARATION = /^# TYPE (\S+) (\w+)$/gm;
const SAMPLE = /^([^\s#{]+)(?:\{(.*)\})? (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;
const SUFFIXES: Readonly<Record<string, readonly string[]>> = {
  histogram: ["_bucket", "_sum", "_count"],
  summary: ["", "_sum", "_count"],
};

function declaredIn(page: string): string[] {
  return [...page.matchAll(DECLARATION)].flatMap(([, name, type = ""]) =>
    (SUFFIXES[type] ?? [""]).map((suffix) => name + suffix),
  );
}

function labelsIn(text: string): Labels {
  const unescape = (value: string): string =>
    value.replace(/\\(.)/g, (_, next: string) => (next === "n" ? "\n" : next));
  return Object.fromEntries([...text.matchAll(LABEL)].map(([, name = "", value = ""]) => [name, unescape(value)]));
}

/**
 * Adds up the samples of one metric that have these labels, on a page in Prometheus's text format. Throws for a metric
 * that the page does not declare, and for a label name that none of its samples has. A page gives label names only in
 * samples, so a declared metric that has no sample yet is 0 whatever the labels.
 */
export function sumOfSamples(page: string, name: string, wanted: Labels = {}): number {
  const declared = declaredIn(page);
  if (!declared.includes(name)) throw new Error(`There is no metric ${name}. There are: ${declared.join(", ")}.`);
  const samples = [...page.matchAll(SAMPLE)]
    .filter(([, found]) => found === name)
    .map(([, , labels = "", value]) => ({ labels: labelsIn(labels), value: Number(value) }));
  const known = new Set(samples.flatMap(({ labels }) => Object.keys(labels)));
  const unknown = Object.keys(wanted).find((label) => !known.has(label));
  if (samples.length > 0 && unknown !== undefined)
    throw new Error(`The metric ${name} has no label ${unknown}. It has: ${[...known].join(", ") || "none"}.`);
  return samples
    .filter(({ labels }) => Object.entries(wanted).every(([label, value]) => labels[label] === value))
    .reduce((sum, { value }) => sum + value, 0);
}
