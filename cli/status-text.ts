import type { ControllerStatus } from "../libs/inspect/status/controllers.js";
import type { EndedWorker } from "../libs/inspect/status/faults.js";
import type { ServiceStatus } from "../libs/inspect/status/pipeline.js";
import type { Status } from "../libs/inspect/status/status.js";
import type { KeyList, KeyStatus } from "../libs/inspect/status/timer-index.js";
import { leftOutLines } from "./history/text/entries.js";
import { bold, counted, dim, green, magenta, red, yellow, type Line, type Span } from "./history/text/lines.js";
import { fullTime, relative, roughly } from "./history/text/times.js";

type Cell = string | Span;

const LONGEST_ERROR = 200;

const textOf = (cell: Cell): string => (typeof cell === "string" ? cell : cell.text);
const figure = (value: number): string => value.toLocaleString("en");

/** Nothing at all if there are no rows. */
function table(headings: readonly string[], rows: readonly (readonly Cell[])[]): Line[] {
  const all = [headings.map(bold), ...rows];
  const widths = headings.map((_, at) => all.reduce((most, row) => Math.max(most, textOf(row[at] ?? "").length), 0));
  const padded = all.map((row) =>
    row.flatMap((cell, at) => [cell, " ".repeat((widths[at] ?? 0) - textOf(cell).length + 3)]),
  );
  return rows.length > 0 ? [[], ...padded] : [];
}

/** `0-3,7`. */
export function ranges(numbers: readonly number[]): string {
  const within = (at: number): boolean => numbers[at + 1] === (numbers[at] ?? Number.NaN) + 1;
  return numbers
    .map((one, at) => (!within(at - 1) ? `,${one}` : within(at) ? "" : `-${one}`))
    .join("")
    .slice(1);
}

function ownerRows({ name, retired, owners, workers }: ControllerStatus): Cell[][] {
  if (retired) return [];
  const held = (id: string | null): string => ranges(owners.flatMap((owner, at) => (owner === id ? [at] : [])));
  return [
    ...workers.map(({ id, revision }) => [magenta(name), id, dim(revision), held(id) || dim("none")]),
    ...(owners.includes(null) ? [[magenta(name), red("no owner"), "", held(null)]] : []),
  ];
}

function rest({ total, keys }: KeyList): Line[] {
  return total > keys.length ? [[dim(`and ${figure(total - keys.length)} more; raise --limit to see them`)]] : [];
}

const shortened = (text = ""): string => (text.length > LONGEST_ERROR ? `${text.slice(0, LONGEST_ERROR)}…` : text);

function endedLine({ id, atMs, blame: { controller, key, seq, message } }: EndedWorker, nowMs: number): Line {
  const task = key !== undefined ? ` for ${key}` : seq !== undefined ? ` in its triggers for event ${seq}` : "";
  return [
    yellow("~ "),
    `${id} was ended ${relative(Math.min(atMs, nowMs), nowMs)} by `,
    magenta(controller),
    `${task}: ${message}`,
  ];
}

function historyLines({ history: { sinceMs, windowMs, cutShort, users }, streams, atMs }: Status): Line[] {
  if (sinceMs === undefined) return [];
  const [fullest] = streams
    .filter(({ maxBytes }) => maxBytes > 0)
    .sort((a, b) => b.bytes / b.maxBytes - a.bytes / a.maxBytes);
  const window = windowMs === undefined ? "the window is not known" : `the window is ${roughly(windowMs)}`;
  const reach = `History goes back ${roughly(Math.max(0, atMs - sinceMs))}; ${window}.`;
  const cause = ` It was cut short to make room, and ${fullest?.name.toUpperCase()} is the fullest stream. Raise bus.maxBytes to keep more.`;
  const shares = users.map(({ controller, share }) => `${controller} about ${Math.round(100 * share)}%`);
  return [
    [],
    [cutShort ? yellow(reach + cause) : reach],
    ...(users.length > 0 ? [[dim(`Most of DECISIONS: ${shares.join(", ")}.`)]] : []),
  ];
}

function headline({ installation, problems, controllers, atMs }: Status): Line {
  const sum = (field: "failing" | "unknown"): number => controllers.reduce((total, one) => total + one[field], 0);
  const keys = (count: number): string => (count === 1 ? "key" : "keys");
  const [failing, unknown] = [sum("failing"), sum("unknown")];
  const counts = [
    ...(failing > 0 ? [`${figure(failing)} failing ${keys(failing)}`] : []),
    ...(unknown > 0 ? [`${figure(unknown)} ${keys(unknown)} that may be failing`] : []),
  ];
  return [
    bold(installation),
    problems.length > 0 ? red(` has ${counted(problems.length, "problem")}`) : green(" is running"),
    counts.length > 0 && yellow(`, with ${counts.join(" and ")}`),
    dim(` (${fullTime(atMs)})`),
  ];
}

function serviceRow({ id, state, silentMs, problems, joinedAtMs, host, pid }: ServiceStatus, nowMs: number): Cell[] {
  if (silentMs !== undefined) return [id, red(`silent for ${roughly(silentMs)}`), "", host, String(pid)];
  const health = state !== "active" ? yellow(state) : problems.length > 0 ? yellow("not ready") : green(state);
  return [id, health, roughly(Math.max(0, nowMs - joinedAtMs)), host, String(pid)];
}

function controllerRow(controller: ControllerStatus): Cell[] {
  const { name, retired, workers, lag, queued, running, sleeping, failing, unattended, unknown } = controller;
  const reported = (value: number): Cell => (workers.length > 0 ? figure(value) : dim("unknown"));
  const stored = (value: number): Cell =>
    unknown === 0 ? figure(value) : yellow(value > 0 ? `${figure(value)} or more` : "unknown");
  const note = retired ? yellow("retired") : unattended > 0 ? red(`${figure(unattended)} unattended`) : "";
  return [magenta(name), reported(lag), reported(queued), figure(running), stored(sleeping), stored(failing), note];
}

/** When a key runs next, and what stands in the way. */
function nextRun(key: KeyStatus, nowMs: number): Cell {
  const { dueAtMs, terminal, activity, quarantined, unattended, retired } = key;
  const due = dueAtMs === undefined ? "" : `${dueAtMs > nowMs ? "" : "due "}${relative(dueAtMs, nowMs)}`;
  const when = terminal ? `terminal${due && `, resync ${due}`}` : due;
  const marks = [quarantined !== undefined && "quarantined", retired ? "retired" : unattended && "unattended"];
  const text = [activity ?? when, ...marks].filter(Boolean).join(", ");
  return marks.some(Boolean) ? red(text) : text;
}

/** A row for each fleet, and for each configured cluster. */
function fleetRows({ clusters }: Status): Cell[][] {
  return [...new Set(clusters.map(({ fleet, name }) => fleet ?? name))].sort().map((group) => {
    const own = clusters.filter(({ fleet, name }) => (fleet ?? name) === group);
    const unready = own.filter(({ ready }) => !ready).map(({ name }) => name);
    const count = `${figure(own.length - unready.length)} of ${figure(own.length)}`;
    return [group, (unready.length > 0 ? yellow : green)(count), red(shortened(unready.join(", ")))];
  });
}

export function statusLines(status: Status): Line[] {
  const { atMs, problems, notices, services, sources, controllers, ended, failing, sleeping, leftOut } = status;
  return [
    headline(status),
    ...problems.map((problem) => [red("! "), problem]),
    ...notices.map((notice) => [yellow("~ "), notice]),
    ...ended.map((one) => endedLine(one, atMs)),
    ...leftOutLines(leftOut),
    ...table(
      ["SERVICE", "STATE", "UP", "HOST", "PID"],
      services.map((one) => serviceRow(one, atMs)),
    ),
    ...table(
      ["SOURCE", "STATE", "OBJECTS", "WATCHER"],
      sources.map(({ description, state, absent, objects, watcher = "" }) => [
        description,
        absent ? dim("absent") : (state === "watching" ? green : yellow)(state),
        objects === undefined ? dim("unknown") : figure(objects),
        watcher,
      ]),
    ),
    ...table(["CLUSTERS", "READY", "NOT READY"], fleetRows(status)),
    ...table(["CONTROLLER", "LAG", "QUEUED", "RUNNING", "SLEEPING", "FAILING", ""], controllers.map(controllerRow)),
    ...table(["CONTROLLER", "WORKER", "REVISION", "PARTITIONS"], controllers.flatMap(ownerRows)),
    ...table(
      ["FAILING KEY", "CONTROLLER", "LAST FAILED", "ATTEMPTS", "NEXT TRY", "ERROR"],
      failing.keys.map((one) => [
        one.key,
        magenta(one.controller),
        one.failedAtMs === undefined ? dim("unknown") : relative(Math.min(one.failedAtMs, atMs), atMs),
        one.attempt > 0 ? figure(one.attempt) : "",
        nextRun(one, atMs),
        red(shortened(one.error)),
      ]),
    ),
    ...rest(failing),
    ...(failing.keys.some(({ quarantined }) => quarantined !== undefined)
      ? [[dim("A quarantined key ended a worker. Its triggers wait for the next try, or for `reckon requeue`.")]]
      : []),
    ...table(
      ["SLEEPING KEY", "CONTROLLER", "DUE"],
      sleeping.keys.map((one) => [one.key, magenta(one.controller), nextRun(one, atMs)]),
    ),
    ...rest(sleeping),
    ...historyLines(status),
  ];
}
