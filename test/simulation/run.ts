import { messageOf } from "../../libs/platform/error-message.js";
import { Checks, type Violation } from "./checks/checks.js";
import { checkConvergence, checkQuiet, checkReplay } from "./checks/rest.js";
import { Editor } from "./editor.js";
import { Faults } from "./faults.js";
import type { Scenario } from "./scenario.js";
import { World, type Settings } from "./world/world.js";

export interface Simulation {
  readonly world: World;
  readonly checks: Checks;
  readonly editor: Editor;
  readonly faults: Faults;
}

export interface RunResult {
  readonly violation: Violation | undefined;
  readonly digest: string;
  readonly simulatedMs: number;
  readonly trace: readonly string[];
}

/** Far more than any run needs for each simulated second. */
const MOST_TASKS_PER_SECOND = 5000;

/** Starts an installation, and runs it on virtual time until the script has ended or a guarantee is broken. */
export async function simulate(
  settings: Settings,
  script: (simulation: Simulation) => Promise<void>,
  verbose = false,
): Promise<RunResult> {
  const checks: Checks = new Checks(() => world);
  const world: World = new World(settings, checks, verbose);
  const { scheduler } = world;
  const simulation = { world, checks, editor: new Editor(world), faults: new Faults(world, checks) };
  checks.onMoment = (moment, pid) => simulation.faults.reached(moment, pid);
  checks.onScript = (key, pid) => simulation.faults.code.ran(key, pid);
  const onStray = (error: unknown): void =>
    checks.broke(`Nothing awaited: ${error instanceof Error ? error.stack : messageOf(error)}`);
  process.on("unhandledRejection", onStray);
  try {
    world.startAll();
    let over = false;
    const playing = script(simulation).finally(() => (over = true));
    playing.catch(() => undefined);
    await scheduler.run(() => {
      if (scheduler.tasksRun > MOST_TASKS_PER_SECOND * (60 + scheduler.nowMs / 1000))
        checks.report("G1", "busy loop", `${scheduler.tasksRun} tasks have run`);
      return over || checks.violation !== undefined;
    });
    if (over) await playing;
    await new Promise(setImmediate);
  } finally {
    process.off("unhandledRejection", onStray);
  }
  return { violation: checks.violation, digest: world.digest, simulatedMs: scheduler.nowMs, trace: world.trace };
}

/** Plays the steps, ends every fault, and checks what must hold after that. */
export async function runScenario(
  { settings, steps }: Scenario,
  verbose = false,
): Promise<RunResult & { replayed: number }> {
  let replayed = 0;
  const play = async ({ world, checks, editor, faults }: Simulation): Promise<void> => {
    const { scheduler } = world;
    for (const step of steps) {
      await scheduler.sleep(step.atMs - scheduler.nowMs);
      if (step.type === "fault") faults.cause(step);
      else if (step.type === "fleet") faults.inFleet(step);
      else editor.make(step);
    }
    // A fault that waits for its moment gets time to find it.
    await scheduler.sleep(2000);
    await faults.heal();
    editor.finish();
    world.note("the faults are over");
    await checkConvergence(world, checks);
    await checkQuiet(world, checks);
    await checkConvergence(world, checks);
    checks.timers.checkNoneEarly(checks.clockSlackMs);
    replayed = await checkReplay(world, checks);
  };
  return { ...(await simulate(settings, play, verbose)), replayed };
}
