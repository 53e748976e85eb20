import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Argument, Command } from "commander";
import { build } from "esbuild";
import { runScript, wholeNumber } from "../../cli/script.js";
import type { Violation } from "./checks/checks.js";
import { GUARDS, type Guard } from "./guards.js";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const INTACT = fileURLToPath(new URL("main.js", import.meta.url));

/** The simulator with one guard taken out, as one file. The source is left as it is. */
async function buildWithout({ name, cuts }: Guard): Promise<string> {
  const outfile = join(ROOT, ".cache", "guards", `${name}.mjs`);
  await build({
    entryPoints: [join(ROOT, "test/simulation/main.ts")],
    outfile,
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    target: "node20",
    logLevel: "error",
    plugins: [
      {
        name,
        setup: (plugin) =>
          plugin.onLoad({ filter: /\.ts$/ }, ({ path }) => {
            const cut = cuts.find(({ file }) => join(ROOT, file) === path);
            return cut && { contents: readFileSync(path, "utf8").replace(cut.text, cut.broken), loader: "ts" };
          }),
      },
    ],
  });
  return outfile;
}

function simulate(
  program: string,
  seed: number,
  runs: number,
): { runs: number; failures: (Violation & { seed: number })[] } {
  const args = [program, `--seed=${seed}`, `--runs=${runs}`, "--bail", "--no-shrink", "--json"];
  const { stdout, stderr } = spawnSync(process.execPath, args, { encoding: "utf8" });
  if (!stdout) throw new Error(`${program} did not run: ${stderr}`);
  return JSON.parse(stdout) as ReturnType<typeof simulate>;
}

async function breakGuards(names: string[], { seed, runs }: { seed: number; runs: number }): Promise<void> {
  for (const guard of GUARDS.filter(({ name }) => names.length === 0 || names.includes(name))) {
    const result = simulate(await buildWithout(guard), seed, runs);
    const [found] = result.failures;
    if (found && simulate(INTACT, found.seed, 1).failures.length > 0)
      throw new Error(`Seed ${found.seed} fails with every guard in place. Mend that first.`);
    console.log(
      `${guard.name}: ${found ? `found in run ${result.runs}, ${found.guarantee}, ${found.rule}` : `not found in ${runs} runs`}`,
    );
    if (!found) process.exitCode = 1;
  }
}

await runScript(
  new Command("sim:guards")
    .description("Breaks the product's guards one at a time, and says how many runs the simulator takes to notice.")
    .addArgument(new Argument("[guards...]", "only these").choices(GUARDS.map(({ name }) => name)))
    .option("--seed <number>", "of the first run", wholeNumber(0), 1)
    .option("--runs <number>", "the most for each guard", wholeNumber(1), 500)
    .action(breakGuards),
);
