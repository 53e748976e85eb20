import { createHash, randomInt } from "node:crypto";
import { setMaxListeners } from "node:events";
import { Command, Option } from "commander";
import { runScript, wholeNumber } from "../../cli/script.js";
import type { Violation } from "./checks/checks.js";
import { runScenario } from "./run.js";
import { FAULT_KINDS, scenarioFor, type FaultKind, type Scenario } from "./scenario.js";
import { shrink } from "./shrink.js";

interface Flags {
  readonly seed?: number;
  readonly runs?: number;
  readonly minutes?: number;
  readonly faults?: FaultKind[];
  readonly fleet?: true;
  readonly shrink: boolean;
  readonly bail?: true;
  readonly verbose?: true;
  readonly json?: true;
}

const DEFAULT_RUNS = 20;

async function traceOf(scenario: Scenario, violation: Violation, flags: Flags): Promise<string[]> {
  const shortest = flags.shrink ? await shrink(scenario, violation) : scenario;
  const { trace } = await runScenario(shortest, flags.verbose);
  const { seed, ...settings } = shortest.settings;
  return [
    `${shortest.steps.length} of its ${scenario.steps.length} steps, with ${JSON.stringify(settings)}:`,
    ...trace,
  ];
}

async function sim(flags: Flags): Promise<void> {
  const { seed: first = randomInt(1_000_000), minutes, runs: wanted = minutes ? Infinity : DEFAULT_RUNS, json } = flags;
  // With --json, standard output has nothing else.
  const say = json ? console.error : console.log;
  const failures: (Violation & { seed: number; trace: string[] })[] = [];
  const digest = createHash("sha256");
  const totals = { runs: 0, faults: 0, edits: 0, replayed: 0, simulatedSeconds: 0, realSeconds: 0 };
  const deadlineMs = performance.now() + (minutes ?? Infinity) * 60_000;
  setMaxListeners(0);
  // Every abort and every refusal would capture a stack that nobody reads.
  if (!flags.verbose) Error.stackTraceLimit = 0;

  for (let seed = first; totals.runs < wanted && performance.now() < deadlineMs; seed++) {
    const scenario = scenarioFor(seed, flags.faults, flags.fleet);
    const startedAtMs = performance.now();
    const result = await runScenario(scenario, flags.verbose).catch((cause: Error) => {
      throw new Error(`Seed ${seed} could not be run: ${cause.stack}`);
    });
    const { violation } = result;
    digest.update(result.digest);
    totals.runs++;
    totals.faults += result.trace.filter((line) => line.includes(" s  fault ")).length;
    totals.edits += result.trace.filter((line) => line.includes(" s  edit ")).length;
    totals.replayed += result.replayed;
    totals.simulatedSeconds += result.simulatedMs / 1000;
    totals.realSeconds += (performance.now() - startedAtMs) / 1000;
    if (!violation && flags.verbose) say(result.trace.join("\n"));
    if (!violation) continue;

    const again = `npm run sim -- --seed ${seed} --runs 1${flags.faults ? ` --faults ${flags.faults.join(" ")}` : ""}${flags.fleet ? " --fleet" : ""} --verbose`;
    say(
      `Seed ${seed} breaks ${violation.guarantee}, ${violation.rule}: ${violation.detail}\nWith the services' logs: ${again}`,
    );
    const trace = await traceOf(scenario, violation, flags);
    say(`${trace.join("\n")}\n`);
    failures.push({ seed, ...violation, trace });
    if (flags.bail) break;
  }

  const { runs, faults, edits, replayed, simulatedSeconds, realSeconds } = totals;
  const summary = { seed: first, runs, violations: failures.length, digest: digest.digest("hex") };
  // Real time differs from run to run, so it is kept out of the JSON.
  if (json)
    console.log(
      JSON.stringify({ ...summary, faults, edits, replayed, simulatedSeconds: Math.round(simulatedSeconds), failures }),
    );
  say(
    `Seeds ${first} to ${first + runs - 1}: ${faults} faults, ${edits} edits, ${replayed} runs replayed, ${failures.length} violations.\n` +
      `${Math.round(simulatedSeconds)} simulated seconds in ${realSeconds.toFixed(1)} real ones, ${Math.round(simulatedSeconds / realSeconds)} for each.\n` +
      `Digest ${summary.digest}`,
  );
  if (failures.length > 0) process.exitCode = 1;
}

await runScript(
  new Command("sim")
    .description("Runs the watcher, the reconciler and the writer on virtual time, under random edits and faults.")
    .option("--seed <number>", "of the first run; each later run has the next. Random by default", wholeNumber(0))
    .option("--runs <number>", `how many; ${DEFAULT_RUNS} by default`, wholeNumber(1))
    .option("--minutes <number>", "start no run after this much real time", wholeNumber(1))
    .addOption(new Option("--faults <kinds...>", "only these faults").choices(FAULT_KINDS))
    .option("--fleet", "give every run a fleet, and not one in four")
    .option("--bail", "stop at the first violation")
    .option("--no-shrink", "print a failing run whole, and do not look for a shorter one")
    .option("--verbose", "print each trace, with the services' logs and every change in the cluster")
    .option("--json", "print the result as JSON, and everything else to standard error")
    .action(sim),
);
