/** Interpolates between the two nearest values. `share` runs from 0 to 1. */
export function quantile(values: readonly number[], share: number): number {
  if (values.length === 0) throw new RangeError("Nothing was measured.");
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  const [below, above] = [sorted[Math.floor(at)]!, sorted[Math.ceil(at)]!];
  return below + (above - below) * (at % 1);
}

export const median = (values: readonly number[]): number => quantile(values, 0.5);

/** Items per second between the first and the last of these ordered times, without a share `trim` at each end. */
export function ratePerSecond(timesMs: readonly number[], trim = 0): number {
  const first = Math.floor(timesMs.length * trim);
  const last = timesMs.length - 1 - first;
  if (last <= first || timesMs[last] === timesMs[first]) throw new RangeError("Too few items for a rate. Use more.");
  return ((last - first) * 1000) / (timesMs[last]! - timesMs[first]!);
}

/** Three significant digits, but whole numbers stay whole. */
export const formatNumber = (value: number): string =>
  value.toLocaleString(
    "en-US",
    Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );
