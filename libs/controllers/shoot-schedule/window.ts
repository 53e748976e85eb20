import type { TimeWindow } from "./shoot.js";

const DAY_MS = 86_400_000;
/** No operation should start in the last quarter of an hour, as it would run past the window's end. */
const MARGIN_MS = 15 * 60_000;
const DAILY_TIME = /^([01]\d|2[0-3])([0-5]\d)([0-5]\d)([+-])([01]\d|2[0-3])([0-5]\d)$/;

/** A daily maintenance window. It may cross midnight. */
export interface Window {
  /** After midnight UTC. */
  readonly beginMs: number;
  readonly lengthMs: number;
}

const WHOLE_DAY: Window = { beginMs: 0, lengthMs: DAY_MS - 1000 };

const withinDay = (ms: number): number => ((ms % DAY_MS) + DAY_MS) % DAY_MS;

function utcTimeOfDayMs(text: string | undefined): number | undefined {
  const [matched, hours, minutes, seconds, sign, offsetHours, offsetMinutes] = DAILY_TIME.exec(text ?? "") ?? [];
  if (matched === undefined) return undefined;
  const offset = (sign === "-" ? -1 : 1) * (Number(offsetHours) * 60 + Number(offsetMinutes));
  return withinDay(((Number(hours) * 60 + Number(minutes) - offset) * 60 + Number(seconds)) * 1000);
}

export function effectiveWindow(given: TimeWindow | undefined): Window {
  const [beginMs, endMs] = [utcTimeOfDayMs(given?.begin), utcTimeOfDayMs(given?.end)];
  if (beginMs === undefined || endMs === undefined) return WHOLE_DAY;
  return { beginMs, lengthMs: withinDay(endMs - MARGIN_MS - beginMs) };
}

/** Both ends count, to the whole second. */
export function contains({ beginMs, lengthMs }: Window, atMs: number): boolean {
  return withinDay(Math.floor(atMs / 1000) * 1000 - beginMs) <= lengthMs;
}

/** The delay to a random moment of the first window that begins at or after now. */
export function nextWindowMs({ beginMs, lengthMs }: Window, nowMs: number, random: () => number): number {
  return withinDay(beginMs - nowMs) + Math.floor(random() * lengthMs);
}

/** The delay to a random moment of what is left of the running window. */
export function restOfWindowMs({ beginMs, lengthMs }: Window, nowMs: number, random: () => number): number {
  return Math.floor(random() * Math.max(0, lengthMs - withinDay(nowMs - beginMs)));
}
