import { randomFor, type Random } from "../chaos/random.js";
import { FAULT_KINDS as CHAOS_FAULTS } from "../chaos/schedule.js";
import { fleetStepsFor, type FleetStep } from "./fleet/steps.js";
import type { Script } from "./world/controllers.js";
import type { Moment, Settings } from "./world/world.js";

/** Those of `npm run chaos`, and those that it cannot place. */
export const FAULT_KINDS = [
  ...CHAOS_FAULTS,
  ...(["crash-mid-task", "pause-mid-task", "late-request", "late-reply", "lost-reply", "clock-skew"] as const),
  ...(["busy-thread", "poison-key", "bad-deploy"] as const),
];
export type FaultKind = (typeof FAULT_KINDS)[number];

export interface Fault {
  readonly type: "fault";
  readonly atMs: number;
  /** It waits for the next such moment, and then most often strikes the process that is at work. */
  readonly on?: Moment;
  readonly kind: FaultKind;
  readonly lastsMs: number;
  /** Gives the fault's own choices: the replica, the stream, the point at which it strikes. */
  readonly choices: number;
}

export type WidgetAction =
  "set-value" | "set-large" | "condition" | "hold" | "release" | "delete" | "replace" | "delete-child" | "retire";

export type Edit = { readonly atMs: number; readonly name: string } & (
  | { readonly type: "widget"; readonly action: WidgetAction }
  | { readonly type: "alarm"; readonly firstInMs: number; readonly thenInMs: number }
  | { readonly type: "script"; readonly script: Script }
);

export type Step = Fault | Edit | FleetStep;

/** Everything that decides a run. Any of its steps can be left out, which is how a failing one is shortened. */
export interface Scenario {
  readonly settings: Settings;
  /** In order of time. */
  readonly steps: readonly Step[];
}

const ACTIONS: readonly WidgetAction[] = [
  ...Array<WidgetAction>(6).fill("set-value"),
  ...([
    "condition",
    "condition",
    "hold",
    "release",
    "delete",
    "replace",
    "delete-child",
    "delete-child",
    "retire",
    "set-large",
  ] as const),
];

/** From a blink to a minute, and often near 2 s or the 3 s lease. */
function lengthOf(random: Random): number {
  const [low, high] = random.pick([
    [1, 100],
    [100, 1500],
    [100, 1500],
    [1900, 2600],
    [2400, 3600],
    [3600, 12_000],
  ] as const);
  return random.chance(0.02) ? random.between(12_000, 60_000) : random.between(low, high);
}

export function scenarioFor(seed: number, kinds: readonly FaultKind[] = FAULT_KINDS, withFleet?: boolean): Scenario {
  const random = randomFor(seed, "scenario");
  const some = <T>(low: number, high: number, make: (index: number) => T): T[] =>
    Array.from({ length: random.between(low, high + 1) }, (_, index) => make(index));
  const settings: Settings = {
    seed,
    replicas: { watcher: random.between(1, 3), reconciler: random.between(1, 4), writer: random.between(1, 3) },
    latencyMs: random.pick([0.3, 1, 1, 5]),
    concurrency: random.pick([1, 2, 32]),
    runMs: random.pick([2, 40, 40, 400]),
    historyWindowMs: random.pick([8000, 86_400_000]),
    watchTimeoutMs: random.pick([4000, 45_000]),
    maxPayloadBytes: random.pick([8192, 1024 * 1024]),
  };
  const lengthMs = random.between(10_000, 40_000);
  const time = (): number => random.between(0, lengthMs);

  // A run uses only a few kinds. A deploy or a loss of data presents every object anew, and would hide what others lost.
  const chosen = random.shuffled(kinds).slice(0, random.between(1, 7));
  const faults: Fault[] = [];
  for (const count = random.between(2, 13); faults.length < count;) {
    const previous = faults.at(-1);
    const atMs =
      previous && random.chance(0.5)
        ? previous.atMs + random.pick([0, previous.lastsMs % 12_000, 3000]) + random.between(0, 700)
        : time();
    faults.push({
      type: "fault",
      atMs,
      on: random.pick([undefined, undefined, "run", "decision", "write"] as const),
      kind: random.pick(chosen),
      lastsMs: lengthOf(random),
      choices: random.between(0, 2 ** 31),
    });
  }

  const supervised = faults.some(({ kind }) => kind === "busy-thread" || kind === "poison-key");

  const names = some(2, 8, (index) => `w${index}`);
  const edit = (atMs: number, action = random.pick(ACTIONS)): Edit => ({
    type: "widget",
    atMs: Math.max(0, atMs),
    name: random.pick(names),
    action,
  });
  const script = (): Script => ({
    failures: random.between(0, 7),
    againChance: 0.3,
    sleepMs: random.between(500, 6000),
  });
  const edits: Edit[] = [
    ...some(1, 5, () => edit(0, "set-value")),
    ...some(0, 10, () => edit(time())),
    // Most faults matter only while work is under way.
    ...faults.flatMap(({ atMs, lastsMs }) => [
      ...some(1, 4, () => edit(atMs + random.between(-60, 30))),
      // Edits at one instant start their runs in one turn.
      ...(random.chance(0.25) ? names.map((name) => ({ ...edit(atMs + 1, "set-value"), name })) : []),
      ...some(0, 2, () => edit(atMs + random.between(0, lastsMs + 500))),
    ]),
    ...some(0, 4, (index): Edit => ({
      type: "alarm",
      atMs: time(),
      name: `alarm${index}`,
      firstInMs: lengthOf(random),
      thenInMs: lengthOf(random),
    })),
    ...some(0, 2, (index): Edit => ({ type: "script", atMs: time() >> 2, name: `script${index}`, script: script() })),
  ];
  const spokes = (withFleet ?? random.chance(0.25)) ? random.between(1, 4) : undefined;
  const ofFleet = spokes
    ? fleetStepsFor(
        random,
        spokes,
        faults.map(({ atMs }) => atMs),
        () => lengthOf(random),
      )
    : [];
  const steps = [...edits, ...faults, ...ofFleet].sort((a, b) => a.atMs - b.atMs);
  return { settings: { ...settings, supervised, spokes }, steps };
}
