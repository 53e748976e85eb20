import { h } from "./dom.js";

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
] as const;

let clock = { nowMs: Date.now(), setAtMs: performance.now(), runs: true };

/** The console's clock counts, not the browser's. It stands at the end of a history file, and in an outage. */
export function setClock(nowMs: number, runs: boolean): void {
  clock = { nowMs, setAtMs: nowMs === clock.nowMs ? clock.setAtMs : performance.now(), runs };
}

export function now(): number {
  return clock.nowMs + (clock.runs ? performance.now() - clock.setAtMs : 0);
}

export function number(value: number): string {
  return value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function bytes(value: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${number(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** The two largest units: `9m 58s`. */
export function duration(ms: number): string {
  const at = UNITS.findIndex(([, size]) => ms >= size);
  const [first, second] = [UNITS[at], UNITS[at + 1]];
  if (!first) return `${number(ms)} ms`;
  const rest = second ? Math.floor((ms % first[1]) / second[1]) : 0;
  return `${Math.floor(ms / first[1])}${first[0]}${rest > 0 ? ` ${rest}${second?.[0]}` : ""}`;
}

function time(atMs: number, text: string): Element {
  const exact = new Date(atMs).toJSON();
  return h("time", { datetime: exact, title: exact }, text);
}

export function ago(atMs: number): Element {
  return time(atMs, now() - atMs < 1000 ? "just now" : `${duration(now() - atMs)} ago`);
}

export function due(atMs: number): Element {
  const leftMs = atMs - now();
  return time(atMs, leftMs >= 1000 ? `in ${duration(leftMs)}` : leftMs > -2000 ? "now" : `${duration(-leftMs)} ago`);
}

/** `UTC`, `UTC-8` or `UTC+5:30`. */
function zoneOf(date: Date): string {
  const minutes = Math.abs(date.getTimezoneOffset());
  const rest = minutes % 60 > 0 ? `:${String(minutes % 60).padStart(2, "0")}` : "";
  return minutes === 0 ? "UTC" : `UTC${date.getTimezoneOffset() > 0 ? "-" : "+"}${Math.floor(minutes / 60)}${rest}`;
}

/** Local time to the millisecond, with its zone, and with the date unless it is today. */
export function moment(atMs: number): Element {
  const date = new Date(atMs);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("sv")} `;
  const fraction = String(date.getMilliseconds()).padStart(3, "0");
  return time(atMs, `${day}${date.toLocaleTimeString("sv")}.${fraction} ${zoneOf(date)}`);
}
