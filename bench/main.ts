import { dirname, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { Argument, Command, InvalidArgumentError } from "commander";
import { runScript, wholeNumber } from "../cli/script.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { CONTESTANTS } from "./contestants.js";
import { LargeCluster } from "./large-cluster.js";
import { SIZES, flagOf, progress, type Measure, type Options } from "./measure.js";
import { MEASURES } from "./measures/index.js";
import { targetTable } from "./report/tables.js";
import { describeMachine, readResults, saveResult, type Result } from "./results.js";
import { formatNumber } from "./statistics.js";

interface Flags extends Options {
  readonly results: string;
  readonly report?: true;
}

const DOCS = fileURLToPath(new URL("../../docs", import.meta.url));

function parseContestants(text: string): string[] {
  const names = [...new Set(text.split(","))];
  if (names.every((name) => Object.hasOwn(CONTESTANTS, name))) return names;
  throw new InvalidArgumentError(`Choose among ${Object.keys(CONTESTANTS).join(", ")}, apart by commas.`);
}

async function take(measure: Measure, options: Options): Promise<Result> {
  const machine = await describeMachine(options.contestants.includes("go") && measure.withGo === true);
  const series: Record<string, number[]> = {};
  progress(`${measure.name}: starting`);
  await measure.run(options, (subject, figures) => {
    const entries = Object.entries(figures);
    for (const [name, value] of entries) (series[`${subject}.${name}`] ??= []).push(Number(value.toPrecision(5)));
    progress(
      `${measure.name}, ${subject}: ${entries.map(([name, value]) => `${name} ${formatNumber(value)}`).join("; ")}`,
    );
  });
  const sizes = Object.fromEntries(measure.sizes.map((name) => [name, options[name]]));
  return { at: new Date().toISOString(), ...machine, sizes, series };
}

async function bench(names: string[], flags: Flags): Promise<void> {
  // A file that cannot take the results should say so before they are measured.
  readResults(flags.results);
  const all = names.length === 0 && !flags.report;
  const chosen = MEASURES.filter(({ name, alias = name }) => all || names.includes(name) || names.includes(alias));
  try {
    for (const measure of chosen) saveResult(flags.results, measure.name, await take(measure, flags));
  } finally {
    await LargeCluster.stop();
  }

  const results = readResults(flags.results);
  if (Object.keys(results).length === 0) throw new UsageError(`${flags.results} has no results. Run: npm run bench`);
  console.log(targetTable(results));
  if (!flags.report) return;
  const { writeReport } = await import("./report/report.js");
  await writeReport(results, dirname(flags.results));
  progress(`Wrote the chart and the tables in ${dirname(flags.results)}`);
}

const command = new Command("bench")
  .description("Measures Reckon against its targets, on real servers.")
  .addArgument(
    new Argument("[measures...]", "what to measure; all by default").choices(
      MEASURES.flatMap(({ name, alias }) => (alias ? [name, alias] : name)),
    ),
  )
  .option("--rounds <count>", "how often each figure is taken", wholeNumber(1), 3)
  .option("--contestants <names>", "who takes part where Reckon has rivals", parseContestants, Object.keys(CONTESTANTS))
  .option("--profile <dir>", "write a CPU profile of each of Reckon's services there", (path) => resolve(path))
  .option("--results <file>", "where results are merged, by measure", resolve(DOCS, "performance.json"))
  .option("--report", "write the chart and the pages' tables beside the results; measures only what is named")
  .action(bench);
for (const [name, [size, meaning]] of Object.entries(SIZES)) {
  command.option(`--${flagOf(name)} <count>`, meaning, wholeNumber(size <= 100 ? 1 : 10), size);
}
await runScript(command);
