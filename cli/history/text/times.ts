import { dim, type Line } from "./lines.js";

const two = (value: number): string => String(value).padStart(2, "0");
const local = (atMs: number): string => new Date(atMs - new Date(atMs).getTimezoneOffset() * 60_000).toISOString();

function zoneAt(atMs: number): string {
  const minutes = -new Date(atMs).getTimezoneOffset();
  const size = Math.abs(minutes);
  return minutes === 0 ? "Z" : `${minutes < 0 ? "-" : "+"}${two(Math.floor(size / 60))}:${two(size % 60)}`;
}

/** Local: `09:30:00.250`. */
export function timeOfDay(atMs: number): string {
  return local(atMs).slice(11, 23);
}

/** Local, in a form that `--at`, `--since` and `--until` read. */
export function fullTime(atMs: number): string {
  return `${local(atMs).slice(0, 23)}${zoneAt(atMs)}`;
}

/** To two units at most: `40ms`, `2.5s`, `10m`, `1h30m`, `3d4h`. */
export function roughly(spanMs: number): string {
  if (spanMs < 1000) return `${Math.round(spanMs)}ms`;
  if (spanMs < 59_950) return `${Number((spanMs / 1000).toFixed(1))}s`;
  const seconds = Math.round(spanMs / 1000);
  const parts = [seconds / 86_400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = parts.findIndex(Boolean);
  return [first, first + 1].map((at) => (parts[at] ? `${parts[at]}${"dhms"[at]}` : "")).join("");
}

export function relative(atMs: number, nowMs: number): string {
  return atMs > nowMs ? `in ${roughly(atMs - nowMs)}` : `${roughly(nowMs - atMs)} ago`;
}

/** Puts the time of day beside each entry, and the date above the first of each day. */
export class TimeMargin {
  #day = "";

  stamp(atMs: number, [first = [], ...rest]: readonly Line[]): Line[] {
    const day = `${local(atMs).slice(0, 10)} UTC${zoneAt(atMs).replace("Z", "")}`;
    const heading = day === this.#day ? [] : [[dim(day)]];
    this.#day = day;
    const time = `${timeOfDay(atMs)}  `;
    return [...heading, [dim(time), ...first], ...rest.map((line) => [" ".repeat(time.length), ...line])];
  }
}
