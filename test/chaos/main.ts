import { randomInt } from "node:crypto";
import { existsSync, mkdtempSync, rmSync, appendFileSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { runScript, wholeNumber } from "../../cli/script.js";
import { printable } from "../../libs/runtime/host/logger.js";
import { runChaos } from "./run.js";
import { actsFor, DRILL_KINDS, drillAct, FAULT_KINDS, type DrillKind, type FaultKind } from "./schedule.js";

interface Flags {
  readonly seed?: number;
  readonly minutes: number;
  readonly settle: number;
  readonly faults?: (FaultKind | DrillKind)[];
  /** The path of its `reckon` command. */
  readonly firstRelease?: string;
  readonly keepLogs?: true;
}

const SHOWN_VIOLATIONS = 30;

function parseMinutes(text: string): number {
  if (/^\d*\.?\d+$/.test(text) && Number(text) > 0 && Number(text) <= 1440) return Number(text);
  throw new InvalidArgumentError("Give a number above 0 and up to 1440, such as 0.5 or 10.");
}

function parseBuild(folder: string): string {
  const main = resolve(folder, "dist/cli/main.js");
  if (existsSync(main)) return main;
  throw new InvalidArgumentError(`There is no ${main}. Run \`npm ci && npm run build\` in a copy of that release.`);
}

async function chaos(flags: Flags): Promise<void> {
  const { seed = randomInt(1_000_000), minutes, settle, faults, firstRelease: main, keepLogs } = flags;
  const logDir = mkdtempSync(join(tmpdir(), `reckon-chaos-${seed}-`));
  const schedulePath = join(logDir, "schedule.log");
  const say = (text: string): void => {
    const line = `${new Date().toISOString()} ${text}`;
    console.error(line);
    appendFileSync(schedulePath, `${line}\n`);
  };
  say(`Seed ${seed}. Logs go to ${logDir}`);
  const acts = main
    ? Array.from({ length: Math.ceil(minutes) }, (_, index) => drillAct("upgrade", seed + index))
    : actsFor(seed, minutes * 60_000, faults);
  const { violations, counts } = await runChaos({ seed, acts, settleMs: settle * 1000, logDir, main, say });

  const summary =
    `Seed ${seed}: ${counts.faults} faults, ${counts.accepted} edits (${counts.failed} more failed), ` +
    `${counts.versions} versions checked (${counts.gaps} gaps), ${violations.length} violations.`;
  const lines = violations.map(({ rule, detail }) => printable(`${rule}: ${detail}`));
  if (lines.length > 0) {
    console.log(
      `\nFaults:\n${readFileSync(schedulePath, "utf8")}\nViolations:\n${lines.slice(0, SHOWN_VIOLATIONS).join("\n")}\n`,
    );
    appendFileSync(join(logDir, "violations.log"), `${lines.join("\n")}\n`);
    process.exitCode = 1;
  }
  console.log(summary);
  if (lines.length > 0 || keepLogs)
    console.log(`The services' logs, every version and every violation are in ${logDir}`);
  else rmSync(logDir, { recursive: true });
}

await runScript(
  new Command("chaos")
    .description("Runs random edits and faults against 2 watchers, 3 workers and 2 writers, and checks the guarantees.")
    .option("--seed <number>", "decides the faults and the edits; random by default", wholeNumber(0))
    .option(
      "--minutes <number>",
      "the time under faults; converging after each act comes on top, and a drill counts for 25 s",
      parseMinutes,
      1,
    )
    .option("--settle <seconds>", "how long converging, or a step of a drill, may take", wholeNumber(1), 60)
    .addOption(new Option("--faults <kinds...>", "only these faults").choices([...FAULT_KINDS, ...DRILL_KINDS]))
    .addOption(
      new Option(
        "--first-release <dir>",
        "only upgrade from the build there and back, once for each minute; 12 cover every order",
      )
        .argParser(parseBuild)
        .conflicts("faults"),
    )
    .option("--keep-logs", "keep the logs of a clean run too")
    .action(chaos),
);
