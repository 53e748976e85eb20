/** Gives a series' value in one round. */
export type Read = (series: string) => number;

export interface Target {
  readonly measure: string;
  /** `{name}` stands for that size of the run. */
  readonly what: string;
  readonly unit: string;
  readonly figure: (read: Read) => number;
  readonly bound: readonly ["at least" | "at most" | "under", number];
  /** The figure is the worst round's, because one occurrence already misses the target. */
  readonly worst?: true;
}

type Row = readonly [what: string, unit: string, figure: Target["figure"], bound: Target["bound"], worst?: true];

const of = (measure: string, ...rows: Row[]): Target[] =>
  rows.map(([what, unit, figure, bound, worst]) => ({ measure, what, unit, figure, bound, worst }));
const value = (series: string) => (read: Read) => read(series);
const ratio = (above: string, below: string) => (read: Read) => read(above) / read(below);
/** Compares what two sets of objects add to an installation that has none. */
const growth =
  (figure: string, above: string, below: string, scale = 1) =>
  (read: Read) =>
    (scale * (read(`${above}.${figure}`) - read(`empty.${figure}`))) /
    (read(`${below}.${figure}`) - read(`empty.${figure}`));

/** "Does not depend on" needs a tolerance: ten times the bytes may cost a tenth more. */
const SIZE_TOLERANCE = 1.1;
/** So does "scans no whole history": ten times the history may take twice as long. */
const SCAN_TOLERANCE = 2;

export const TARGETS: readonly Target[] = [
  ...of(
    "drain",
    ["Draining {backlog}: rate against Go", "×", ratio("reckon.perSecond", "go.perSecond"), ["at least", 0.75]],
    [
      "Draining {backlog}: rate against the informer",
      "×",
      ratio("reckon.perSecond", "informer.perSecond"),
      ["at least", 4],
    ],
  ),
  ...of("long-drain", [
    "Draining {longBacklog}: rate against Go",
    "×",
    ratio("reckon.perSecond", "go.perSecond"),
    ["at least", 0.85],
  ]),
  ...of("latency", [
    "One change to its write: median against Go",
    "×",
    ratio("reckon.medianMs", "go.medianMs"),
    ["at most", 1.3],
  ]),
  ...of("scaling", [
    "Slow runs: 4 workers against 1",
    "×",
    ratio("workers4.perSecond", "workers1.perSecond"),
    ["at least", 3.7],
  ]),
  ...of("priority", [
    "An edit behind a backlog of {bigBacklog}: median against idle",
    "×",
    ratio("reckon.busyMs", "reckon.idleMs"),
    ["at most", 10],
  ]),
  ...of(
    "memory",
    [
      "{objects} objects against a tenth: growth of a first start's time",
      "×",
      growth("totalMs", "large", "small"),
      ["at most", 10],
    ],
    [
      "{objects} objects against a tenth: growth of a worker's retained memory",
      "×",
      growth("workerRetainedMb", "large", "small"),
      ["at most", 10],
    ],
    ["{objects} objects: one worker's resident memory", " MB", value("large.workerResidentMb"), ["under", 400]],
    [
      "{objects} objects: the largest of 4 workers' share of one's growth",
      "%",
      growth("workerRetainedMb", "largeOf4", "large", 100),
      ["at most", 35],
    ],
    [
      "The watcher's retained memory: objects of 20 KB against 2 KB",
      "×",
      ratio("fat.watcherRetainedMb", "small.watcherRetainedMb"),
      ["at most", SIZE_TOLERANCE],
    ],
    ["Restart over {objects} objects: reruns", "", value("restart.runs"), ["at most", 0], true],
    ["Restart over {objects} objects: writes", "", value("restart.writes"), ["at most", 0], true],
    ["Restart over {objects} objects: list requests", "", value("restart.lists"), ["at most", 1], true],
  ),
  ...of(
    "inputs",
    [
      "{sharers} controllers on one input of {sharedMb} MB: dropped connections",
      "",
      value("sharing.dropped"),
      ["at most", 0],
      true,
    ],
    [
      "{sharers} controllers on one input against one: a worker's resident memory",
      "×",
      ratio("sharing.workerResidentMb", "alone.workerResidentMb"),
      ["at most", 1.5],
    ],
    [
      "{sharers} controllers on one input against one: a worker's retained memory",
      "×",
      ratio("sharing.workerRetainedMb", "alone.workerRetainedMb"),
      ["at most", 1.5],
    ],
    ["Three inputs of {largeMb} MB: dropped connections", "", value("threeLarge.dropped"), ["at most", 0], true],
  ),
  ...of(
    "controllers",
    [
      "{controllers} controllers, 3 workers: a first start",
      " s",
      (read) => read("reckon.totalMs") / 1000,
      ["under", 60],
    ],
    [
      "{controllers} controllers at rest: the share of a core of all services and NATS",
      "%",
      value("reckon.allIdlePercent"),
      ["under", 10],
    ],
  ),
  ...of(
    "timers",
    ["{timers} sleeping timers: fired early", "", value("reckon.early"), ["at most", 0], true],
    ["{timers} sleeping timers, 200 firing a second: p99 lateness", " ms", value("reckon.p99LateMs"), ["at most", 100]],
    [
      "{timers} sleeping timers, none due: all services' share of a core",
      "%",
      value("reckon.idlePercent"),
      ["under", 2],
    ],
  ),
  ...of("replay", [
    "Replay against the live rate",
    "×",
    ratio("replay.runsPerSecond", "live.runsPerSecond"),
    ["at least", 5],
  ]),
  ...of("plan", [
    "A plan that changes the child of each of {keys} keys, with `--base`",
    " s",
    (read) => read("changedWithBase.totalMs") / 1000,
    ["under", 60],
  ]),
  ...of(
    "fleet",
    [
      "{clusters} clusters: a change in a healthy one with a fifth down, against none",
      "×",
      ratio("someDown.medianMs", "allUp.medianMs"),
      ["at most", 1.5],
    ],
    [
      "{clusters} clusters: the watcher furthest from a third of them",
      "%",
      value("allUp.unevenPercent"),
      ["at most", 20],
      true,
    ],
    [
      "{clusters} clusters: a new one's Secret to its first write",
      " ms",
      value("allUp.joinMs"),
      ["at most", 5000],
      true,
    ],
  ),
  ...of(
    "lists",
    [
      "`ctx.list` with a label on every object and then a narrow one, against that alone",
      "×",
      ratio("wideFirst.listMicros", "narrow.listMicros"),
      ["at most", 1.2],
    ],
    [
      "`ctx.list` with a narrow label and then one on every object, against the first alone",
      "×",
      ratio("wideLast.listMicros", "narrow.listMicros"),
      ["at most", 1.2],
    ],
  ),
  ...of("large-takeover", [
    "{held} objects: all work moving after `kill -9` of one of 4 workers",
    " ms",
    value("reckon.killMs"),
    ["at most", 5000],
  ]),
  ...of(
    "children",
    [
      "{held} children with `ownOnly`: the largest of 4 workers' retained memory, against one alone",
      "%",
      (read) => (100 * read("workers4.workerRetainedMb")) / read("workers1.workerRetainedMb"),
      ["at most", 35],
    ],
    [
      "{held} children with `ownOnly`: the largest of 4 workers' share of one's growth",
      "%",
      growth("workerRetainedMb", "workers4", "workers1", 100),
      ["at most", 35],
    ],
  ),
  ...of(
    "largest",
    ...Object.entries({
      totalMs: "a first start's time",
      workerRetainedMb: "a worker's retained memory",
      watcherRetainedMb: "the watcher's retained memory",
      natsResidentMb: "nats-server's resident memory",
    }).map(([figure, what]): Row => [
      `{largest} objects against a tenth: growth of ${what}`,
      "×",
      growth(figure, "large", "small"),
      ["at most", 10],
    ]),
    ...Object.entries({ whyMs: "`reckon why`", pageMs: "the console's object page" }).map(([figure, what]): Row => [
      `{largest} objects against a tenth: the time of ${what}`,
      "×",
      ratio(`large.${figure}`, `small.${figure}`),
      ["at most", SCAN_TOLERANCE],
    ]),
  ),
  ...["watcher", "reconciler", "writer"].flatMap((service) =>
    of(
      "takeover",
      [`All work moving after \`kill -9\` of a ${service}`, " ms", value(`${service}.killMs`), ["at most", 5000]],
      [`All work moving after SIGTERM of a ${service}`, " ms", value(`${service}.termMs`), ["at most", 1000]],
    ),
  ),
];
