import { UsageError } from "../../platform/usage-error.js";
import { parseDuration } from "../../sdk/duration.js";

const DATE = /^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:?\d\d)?)?$/i;
const DAY_MS = 86_400_000;

function timeOf(text: string, nowMs: number): number {
  if (text === "now") return nowMs;
  const [, year, month, day, time = "00:00", zone = ""] = DATE.exec(text) ?? [];
  if (year !== undefined) {
    // JavaScript would read 30 February as a day in March.
    const real = new Date(Date.UTC(Number(year), Number(month) - 1, Number(day))).getUTCDate() === Number(day);
    return real ? Date.parse(`${year}-${month}-${day}T${time}${zone.toUpperCase()}`) : Number.NaN;
  }
  const [, ahead, days, rest = ""] = /^(\+)?(?:(\d{1,5})d)?([\d.].*)?$/.exec(text) ?? [];
  const spanMs =
    Number(days ?? 0) * DAY_MS + (days !== undefined && rest === "" ? 0 : (parseDuration(rest) ?? Number.NaN));
  return ahead ? nowMs + spanMs : nowMs - spanMs;
}

/** `now`, a duration before it (`90m`, `2d`) or after it (`+1h`), or a date, which is local unless it has a zone. */
export function parseTime(flag: string, text: string, nowMs: number): number {
  const atMs = timeOf(text.trim(), nowMs);
  if (Number.isFinite(atMs)) return Math.floor(atMs);
  throw new UsageError(
    `${flag}: "${text}" is not a time. Write a duration such as 90m or 2d, or a date such as 2026-03-01T09:30:00Z.`,
  );
}
