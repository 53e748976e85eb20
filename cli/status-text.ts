import type { EndedWorker } from "../libs/inspect/status/faults.js";
import type { ControllerStatus } from "../libs/inspect/status/pipeline.js";
import type { Status } from "../libs/inspect/status/status.js";
import type { KeyList } from "../libs/inspect/status/timer-index.js";
import { PARTITIONS } from "../libs/protocol/key.js";
import { leftOutLines } from "./history/text/entries.js";
import { bold, counted, dim, green, magenta, red, yellow, type Line, type Span } from "./history/text/lines.js";
import { relative, roughly } from "./history/text/times.js";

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

function ownerRows({ name, owners, workers }: ControllerStatus): Cell[][] {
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

/** A halted rollout is among the problems instead, for as long as a worker runs its revision. */
function rolloutLines({ name, rollout, workers }: ControllerStatus): Line[] {
  if (!rollout) return [];
  const { revision, partitions, halted } = rollout;
  const running = workers.some((worker) => worker.revision === revision);
  if (halted && running) return [];
  const state = halted
    ? `was halted, and no worker runs it now: ${halted.reason}`
    : running
      ? `is under way, on ${partitions} of ${PARTITIONS} partitions.`
      : "has begun, and no worker runs it now.";
  return [[yellow("~ "), magenta(name), `: the rollout of revision ${revision} ${state}`]];
}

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

export function statusLines(status: Status): Line[] {
  const { installation, atMs, problems, services, sources, controllers, ended, failing, sleeping, leftOut } = status;
  return [
    [
      bold(installation),
      problems.length > 0 ? red(` has ${counted(problems.length, "problem")}`) : green(" is running"),
      failing.total > 0 && yellow(`, with ${figure(failing.total)} failing ${failing.total === 1 ? "key" : "keys"}`),
    ],
    ...problems.map((problem) => [red("! "), problem]),
    ...controllers.flatMap(rolloutLines),
    ...ended.map((one) => endedLine(one, atMs)),
    ...leftOutLines(leftOut),
    ...table(
      ["SERVICE", "STATE", "UP", "HOST", "PID"],
      services.map(({ id, state, problems: own, joinedAtMs, host, pid }) => [
        id,
        state !== "active" ? yellow(state) : own.length > 0 ? yellow("not ready") : green(state),
        roughly(Math.max(0, atMs - joinedAtMs)),
        host,
        String(pid),
      ]),
    ),
    ...table(
      ["SOURCE", "STATE", "OBJECTS", "WATCHER"],
      sources.map(({ description, state, objects, watcher = "" }) => [
        description,
        (state === "watching" ? green : yellow)(state),
        objects === undefined ? "" : figure(objects),
        watcher,
      ]),
    ),
    ...table(
      ["CONTROLLER", "LAG", "QUEUED", "RUNNING", "SLEEPING", "FAILING"],
      controllers.map((one) => [
        magenta(one.name),
        ...[one.lag, one.queued, one.running, one.sleeping, one.failing].map(figure),
      ]),
    ),
    ...table(["CONTROLLER", "WORKER", "REVISION", "PARTITIONS"], controllers.flatMap(ownerRows)),
    ...table(
      ["FAILING KEY", "CONTROLLER", "ATTEMPTS", "NEXT TRY", "ERROR"],
      failing.keys.map(({ key, controller, attempt, dueAtMs, error, quarantined }) => [
        key,
        magenta(controller),
        figure(attempt),
        dueAtMs === undefined
          ? "terminal"
          : quarantined === undefined
            ? relative(dueAtMs, atMs)
            : red(`${relative(dueAtMs, atMs)}, quarantined`),
        red(shortened(error)),
      ]),
    ),
    ...rest(failing),
    ...(failing.keys.some(({ quarantined }) => quarantined !== undefined)
      ? [[dim("A quarantined key ended a worker. Its triggers wait for the next try, or for `reckon requeue`.")]]
      : []),
    ...table(
      ["SLEEPING KEY", "CONTROLLER", "DUE"],
      sleeping.keys.map(({ key, controller, dueAtMs = atMs }) => [key, magenta(controller), relative(dueAtMs, atMs)]),
    ),
    ...rest(sleeping),
    ...historyLines(status),
  ];
}
