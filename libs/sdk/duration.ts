/** Milliseconds, or text as Go writes it: `"500ms"`, `"1.5h"`, `"2h30m"`. */
export type Duration = number | string;

const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
};
const PART = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)/gy;
/** Go's limit, about 292 years. */
const LONGEST_MS = 2 ** 63 / 1e6;

/** The milliseconds in a Go duration, or `undefined` if the text is not one. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.replace(/^[+-]/, "");
  if (unsigned === "0") return 0;
  let totalMs = 0;
  let consumed = 0;
  for (const [part, amount, unit] of unsigned.matchAll(PART)) {
    totalMs += Number(amount) * (UNIT_MS[unit ?? ""] ?? Number.NaN);
    consumed += part.length;
  }
  if (consumed === 0 || consumed !== unsigned.length || totalMs > LONGEST_MS) return undefined;
  return text.startsWith("-") ? 0 - totalMs : totalMs;
}

/** The milliseconds in a delay. Throws unless it is valid and not negative. */
export function delayMs(duration: Duration): number {
  const ms = typeof duration === "string" ? parseDuration(duration) : duration;
  if (typeof ms !== "number" || !(ms >= 0 && ms <= LONGEST_MS)) {
    const shown = typeof duration === "string" ? JSON.stringify(duration) : String(duration);
    throw new RangeError(`${shown} is not a delay. Use milliseconds, or text such as "30s", "10m" or "1h30m".`);
  }
  return ms;
}

/** A duration as Go prints it, to the millisecond: `1h30m0s`, `2.5s`, `40ms`. */
export function formatDuration(durationMs: number): string {
  const ms = Math.round(Math.abs(durationMs));
  if (ms === 0) return "0s";
  const sign = durationMs < 0 ? "-" : "";
  if (ms < 1000) return `${sign}${ms}ms`;
  const hours = Math.floor(ms / 3_600_000);
  const minutes = Math.floor(ms / 60_000) % 60;
  return `${sign}${hours ? `${hours}h` : ""}${hours || minutes ? `${minutes}m` : ""}${(ms % 60_000) / 1000}s`;
}
