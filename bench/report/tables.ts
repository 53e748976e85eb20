import { CONTESTANTS } from "../contestants.js";
import { flagOf } from "../measure.js";
import type { Result, Results } from "../results.js";
import { formatNumber, median } from "../statistics.js";
import { TARGETS, type Target } from "./targets.js";

const FEWEST_ROUNDS = 3;

const table = (head: readonly string[], rows: readonly (readonly string[])[]): string =>
  [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");

const spread = (values: readonly number[]): string =>
  `${formatNumber(Math.min(...values))} to ${formatNumber(Math.max(...values))}`;

/** Puts the run's size in the place of `{name}`. */
export const withSizes = (text: string, result: Result | undefined): string =>
  text.replace(/\{(\w+)\}/g, (_, size: string) => result?.sizes[size]?.toLocaleString("en-US") ?? "N");

/** The figure of each round that has all of the series that it reads. */
function inEachRound(figure: Target["figure"], series: Result["series"]): number[] {
  let rounds = Infinity;
  figure((name) => (rounds = Math.min(rounds, series[name]?.length ?? 0)));
  return Array.from({ length: rounds }, (_, round) => figure((name) => series[name]![round]!));
}

/**
 * A figure is worked out within each round, and the row shows the median and the spread of those same values. A formula
 * over the series' medians would mix rounds that ran at different speeds, and can give a value that no round had.
 */
function targetRow(
  { what, unit, figure, bound: [relation, limit], worst }: Target,
  result: Result | undefined,
): string[] {
  const head = [withSizes(what, result), `${relation} ${formatNumber(limit)}${unit}`];
  const each = inEachRound(figure, result?.series ?? {});
  const rounds = each.length;
  if (rounds === 0) return [...head, "", "", "not measured"];
  const value = worst ? Math.max(...each) : median(each);
  const met = { "at least": value >= limit, "at most": value <= limit, under: value < limit }[relation];
  const caveat = rounds < FEWEST_ROUNDS ? ` (${rounds} of ${FEWEST_ROUNDS} rounds)` : "";
  return [...head, formatNumber(value) + unit, spread(each), (met ? "met" : "**missed**") + caveat];
}

export const targetTable = (results: Results, shown: (measure: string) => boolean = () => true): string =>
  table(
    ["Measure", "Target", "Figure", "Spread", "Result"],
    TARGETS.filter(({ measure }) => shown(measure)).map((target) => targetRow(target, results[target.measure])),
  );

const LABELS: Readonly<Record<string, string>> = {
  ...CONTESTANTS,
  ...{ workers1: "1 worker", workers2: "2 workers", workers4: "4 workers" },
  ...{
    empty: "no objects",
    small: "a tenth, 2 KB",
    fat: "a tenth, 20 KB",
    large: "all, 2 KB",
    largeOf4: "all, 4 workers",
  },
  ...{ alone: "one controller", sharing: "all that share", threeLarge: "three large inputs" },
  ...{ noClusters: "no clusters", allUp: "all clusters up", someDown: "a fifth down" },
  ...{ narrow: "the narrow label", wideFirst: "wide, then narrow", wideLast: "narrow, then wide" },
  listMicros: "One list, µs",
  residentMb: "The process that runs the controller, resident MB",
  withBusResidentMb: "All of its processes, with any nats-server, resident MB",
  restartMs: "Restart: process start to ready, with no run left, ms",
  restartRuns: "Restart: runs",
  restartWrites: "Restart: writes",
  restartLists: "Restart: list requests",
  restartListedMb: "Restart: MB listed",
  runsAfter: "Runs after the kill, with two for each of 32 edits",
  writerResidentMb: "Writer, resident MB",
  checkpointKb: "The largest checkpoint, KB of JSON",
  removedEvents: "Events that compaction removed",
  removedDecisions: "Messages of DECISIONS that compaction removed",
  compactedBytes: "Bytes on the bus per item, after compaction",
  whyMs: "`reckon why`, ms",
  pageMs: "The console's object page, ms",
  clusters: "Clusters",
  connections: "Connections to each cluster",
  joinMs: "A new Secret to the first write in its cluster, ms",
  noticedMs: "The outage to the last cluster marked, ms",
  unevenPercent: "The watcher furthest from a third, %",
  watchersResidentMb: "Three watchers, resident MB",
  allResidentMb: "All services, resident MB",
  allRetainedMb: "All services, retained MB",
  createdPerSecond: "From none to 5: Pods a second",
  scaledPerSecond: "From 5 to 10: Pods a second",
  podWrites: "Writes of Pods",
  statusWrites: "Writes of status",
  eventWrites: "Writes of Events",
  perSecond: "Writes a second",
  runsPerSecond: "Runs a second",
  firstWriteMs: "Process start to first write, ms",
  totalMs: "Process start to done, ms",
  busBytes: "Bytes on the bus per item",
  busMessages: "Messages on the bus per item",
  runs: "Runs",
  runsPerItem: "Runs per item",
  writes: "Writes",
  lists: "List requests",
  medianMs: "Median, ms",
  p99Ms: "p99, ms",
  busyMs: "Behind the backlog: median, ms",
  worstBusyMs: "Behind the backlog: worst, ms",
  idleMs: "Idle: median, ms",
  workerResidentMb: "Worker, resident MB",
  workerRetainedMb: "Worker, retained MB",
  workerPeakMb: "Worker, peak resident MB",
  watcherResidentMb: "Watcher, resident MB",
  watcherRetainedMb: "Watcher, retained MB",
  natsResidentMb: "nats-server, resident MB",
  readyMs: "Process start to ready, ms",
  early: "Fired early",
  medianLateMs: "Lateness: median, ms",
  p99LateMs: "Lateness: p99, ms",
  firedPerSecond: "Fired a second",
  idlePercent: "Services at rest, % of a core",
  natsIdlePercent: "nats-server at rest, % of a core",
  allIdlePercent: "Services and nats-server at rest, % of a core",
  watcherIdlePercent: "Watcher at rest, % of a core",
  workersIdlePercent: "Workers at rest, % of a core",
  writerIdlePercent: "Writer at rest, % of a core",
  consumers: "Consumers on the bus",
  dropped: "Dropped connections",
  setMs: "Process start to all timers set, ms",
  killMs: "After `kill -9`, ms",
  termMs: "After SIGTERM, ms",
};

export const labelOf = (name: string): string => LABELS[name] ?? name.replace(/^cpuMs\.(.*)/, "CPU ms per item: $1");

/** The command, the machine and the versions behind a result. */
export function methodOf(measure: string, { series, hardware, versions, sizes, at }: Result): string {
  const flags = Object.entries({ rounds: Object.values(series)[0]?.length, ...sizes }).map(
    ([name, size]) => `--${flagOf(name)} ${size}`,
  );
  const programs = Object.entries(versions).map((pair) => pair.join(" "));
  return `\`npm run bench -- ${measure} ${flags.join(" ")}\` on ${at.slice(0, 10)}; ${hardware}; ${programs.join(", ")}.`;
}

/** Every figure of one measure: a column for each subject. */
function detailsOf(measure: string, result: Result): string {
  const { series } = result;
  const names = Object.keys(series);
  const subjects = [...new Set(names.map((name) => name.slice(0, name.indexOf("."))))];
  const figures = [...new Set(names.map((name) => name.slice(name.indexOf(".") + 1)))];
  const cell = (values: number[] | undefined): string =>
    values ? `${formatNumber(median(values))} (${spread(values)})` : "";
  const rows = figures.map((figure) => [
    labelOf(figure),
    ...subjects.map((subject) => cell(series[`${subject}.${figure}`])),
  ]);
  return [`### ${measure}`, methodOf(measure, result), table(["Median (spread)", ...subjects.map(labelOf)], rows)].join(
    "\n\n",
  );
}

export const detailTables = (results: Results): string =>
  Object.entries(results)
    .map(([measure, result]) => detailsOf(measure, result))
    .join("\n\n");
