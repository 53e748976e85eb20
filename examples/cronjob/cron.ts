// Five-field cron schedules, in UTC.

const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;
/** The rarest day, 29 February on one day of the week, can be forty years away. */
const HORIZON_MS = 40 * 366 * DAY_MS;

const MACROS = new Map([
  ["@hourly", "0 * * * *"],
  ["@daily", "0 0 * * *"],
  ["@weekly", "0 0 * * 0"],
  ["@monthly", "0 0 1 * *"],
  ["@yearly", "0 0 1 1 *"],
]);
const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

export class ScheduleError extends Error {}

export interface Schedule {
  /** The latest scheduled time that is not after `time`. */
  latest(time: Date): Date;
  /** The first scheduled time after `time`. */
  next(time: Date): Date;
}

/** The fields of a schedule or of a macro. A valid one has five. */
export function fieldsOf(text: string): string[] {
  return (MACROS.get(text.trim()) ?? text).match(/\S+/g) ?? [];
}

/** The values of a field such as `*`, `5`, `1-5,10`, `0-30/10` or `mon-fri`. `names` start at `min`. */
function valuesOf(field: string, what: string, min: number, max: number, names: readonly string[] = []): Set<number> {
  const toNumber = (word: string): number => (names.includes(word) ? min + names.indexOf(word) : Number(word));
  const values = new Set<number>();
  for (const part of field.toLowerCase().split(",")) {
    const [, star, first = "", last, every] = /^(?:(\*)|(\d+|[a-z]+)(?:-(\d+|[a-z]+))?)(?:\/(\d+))?$/.exec(part) ?? [];
    const from = star ? min : first ? toNumber(first) : NaN;
    const to = last ? toNumber(last) : star || every ? max : from;
    const step = Number(every ?? 1);
    if (!(min <= from && from <= to && to <= max && step > 0)) {
      throw new ScheduleError(`The ${what} is "${field}". Use *, or numbers, ranges and steps from ${min} to ${max}.`);
    }
    for (let value = from; value <= to; value += step) values.add(value);
  }
  return values;
}

/** Throws a `ScheduleError` that says what is wrong. */
export function parseSchedule(text: string): Schedule {
  const [minute, hour, day, month, weekday, extra] = fieldsOf(text);
  if (!minute || !hour || !day || !month || !weekday || extra) {
    throw new ScheduleError(
      `"${text}" is not a schedule. Use five fields, as in "30 2 * * *", or a macro like @daily.`,
    );
  }
  const minutes = valuesOf(minute, "minute", 0, 59);
  const hours = valuesOf(hour, "hour", 0, 23);
  const days = valuesOf(day, "day of the month", 1, 31);
  const months = valuesOf(month, "month", 1, 12, MONTHS);
  const weekdays = valuesOf(weekday, "day of the week", 0, 7, WEEKDAYS);
  if (weekdays.has(7)) weekdays.add(0);
  // As in cron, when both kinds of day are restricted, either one is enough.
  const eitherDay = !day.startsWith("*") && !weekday.startsWith("*");

  function isScheduledDay(time: Date): boolean {
    const [byDay, byWeekday] = [days.has(time.getUTCDate()), weekdays.has(time.getUTCDay())];
    return months.has(time.getUTCMonth() + 1) && (eitherDay ? byDay || byWeekday : byDay && byWeekday);
  }

  function search(startMs: number, direction: 1 | -1): Date {
    for (let ms = startMs; Math.abs(ms - startMs) <= HORIZON_MS; ms += direction * MINUTE_MS) {
      const time = new Date(ms);
      if (!isScheduledDay(time)) ms = direction > 0 ? time.setUTCHours(23, 59) : time.setUTCHours(0, 0);
      else if (hours.has(time.getUTCHours()) && minutes.has(time.getUTCMinutes())) return time;
    }
    throw new ScheduleError(`"${text}" names a day that never comes. Change the day or the month.`);
  }

  const wholeMinute = (time: Date): number => Math.floor(time.getTime() / MINUTE_MS) * MINUTE_MS;
  // Any search finds out whether the day ever comes.
  search(0, 1);
  return { latest: (time) => search(wholeMinute(time), -1), next: (time) => search(wholeMinute(time) + MINUTE_MS, 1) };
}
