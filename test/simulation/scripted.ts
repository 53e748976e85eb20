// What tests with a script of their own share.
import type { DecisionBatch, RunRecord } from "../../libs/protocol/decision.js";
import type { ServiceName } from "../chaos/schedule.js";
import { checkConvergence } from "./checks/rest.js";
import { simulate, type Simulation } from "./run.js";
import type { WidgetAction } from "./scenario.js";
import type { Instance, Settings } from "./world/world.js";

export interface Stage extends Simulation {
  sleep(delayMs: number): Promise<void>;
  /** Throws if a virtual hour is not enough. */
  until(condition: () => boolean): Promise<void>;
  edit(name: string, action?: WidgetAction): void;
  first(service: ServiceName): Instance;
  /** Kills every replica of these services, and starts new ones. */
  restart(...services: ServiceName[]): void;
  /** The records of an object's runs, oldest first. */
  runsOf(name: string): RunRecord[];
}

const SETTINGS: Settings = {
  seed: 1,
  replicas: { watcher: 1, reconciler: 1, writer: 1 },
  latencyMs: 1,
  concurrency: 32,
  runMs: 40,
  historyWindowMs: 86_400_000,
  watchTimeoutMs: 45_000,
  maxPayloadBytes: 1024 * 1024,
};

function stageFor(simulation: Simulation): Stage {
  const { world, editor, checks } = simulation;
  const { scheduler } = world;
  return {
    ...simulation,
    sleep: (delayMs) => scheduler.sleep(delayMs),
    async until(condition) {
      for (
        const startedAtMs = scheduler.nowMs;
        !condition();
        await scheduler.sleep(1 + (scheduler.nowMs - startedAtMs) / 50)
      )
        if (scheduler.nowMs - startedAtMs > 3_600_000) throw new Error(`This never came true: ${String(condition)}`);
    },
    edit: (name, action = "set-value") => editor.make({ type: "widget", atMs: 0, name, action }),
    first: (service) => world.replicas.find((one) => one.service === service)!.instance,
    restart(...services) {
      for (const replica of world.replicas.filter(({ service }) => services.includes(service))) {
        replica.instance.process.kill();
        replica.instance = world.launch(replica.service);
      }
    },
    runsOf: (name) =>
      checks.bus
        .all<DecisionBatch>("decisions", "")
        .flatMap(({ value }) => value.decisions)
        .flatMap(({ key, record }) => (record && key.endsWith(`/${name}`) ? [record] : []))
        .sort((a, b) => a.startedAtMs - b.startedAtMs),
  };
}

/** Plays the script on an installation that has started up, lets it converge, and throws if a guarantee was broken. */
export async function play(settings: Partial<Settings>, script: (stage: Stage) => Promise<void>): Promise<void> {
  const { violation, trace } = await simulate({ ...SETTINGS, ...settings }, async (simulation) => {
    const { world, checks, editor, faults } = simulation;
    await checkConvergence(world, checks);
    await script(stageFor(simulation));
    await faults.heal();
    editor.finish();
    await checkConvergence(world, checks);
    checks.timers.checkNoneEarly(checks.clockSlackMs);
  });
  if (violation) throw new Error(trace.join("\n"));
}
