/** The default size of everything, by the name of its flag. */
export const SIZES = {
  backlog: [4000, "Services to drain, and to replay"],
  longBacklog: [40_000, "Services to drain once the code is warm"],
  replicaSets: [1000, "ReplicaSets, each with 5 Pods and then 10"],
  changes: [300, "changes timed for latency"],
  perWorker: [800, "slow runs for each worker"],
  bigBacklog: [20_000, "Services in the backlog that an edit must overtake"],
  objects: [50_000, "objects for memory, restart, rival and lists; the small set is a tenth of it"],
  held: [100_000, "objects in a large takeover, and children"],
  largest: [300_000, "objects in the largest case, which include those; the small set is a tenth of it"],
  sharers: [20, "controllers that read one input"],
  sharedMb: [20, "the size of that input, in MB"],
  largeMb: [60, "the size of each of one controller's three inputs, in MB"],
  controllers: [100, "controllers in one installation"],
  timers: [100_000, "sleeping timers"],
  keys: [50_000, "keys in a plan, each with a child"],
  clusters: [200, "clusters in a fleet, each with three sources"],
  seconds: [
    10,
    "the unit of rests and watches: timers rest for 4 and are watched for 1, idle and firing; controllers rest for 1 and are watched for 3; the largest case keeps history for 1",
  ],
} as const;
export type Sizes = Record<keyof typeof SIZES, number>;

export interface Options extends Sizes {
  readonly rounds: number;
  /** The names of the contestants to run. */
  readonly contestants: readonly string[];
  /** The folder for CPU profiles of Reckon's services. */
  readonly profile?: string;
}

export type Figures = Readonly<Record<string, number>>;

/** Adds one round's figures, each to the series `subject.figure`. */
export type Note = (subject: string, figures: Figures) => void;

export interface Measure {
  readonly name: string;
  /** Another row of the table that the same run answers. */
  readonly alias?: string;
  readonly sizes: readonly (keyof Sizes)[];
  /** Whether Go takes part. */
  readonly withGo?: true;
  run(options: Options, note: Note): Promise<void>;
}

/** Every item once per round. Each round starts one item later, so that none is always first. */
export function* alternating<T>(items: readonly T[], rounds: number): Generator<T> {
  for (let round = 0; round < rounds; round++) {
    yield* items.slice(round % items.length);
    yield* items.slice(0, round % items.length);
  }
}

export function progress(text: string): void {
  console.error(`[${process.uptime().toFixed(0).padStart(4)} s] ${text}`);
}

export const flagOf = (size: string): string => size.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
