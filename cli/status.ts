import type { Command } from "commander";
import { withInstallationFlags, type InstallationFlags } from "./flags.js";
import { parseCount } from "./history/flags.js";

interface StatusFlags extends InstallationFlags {
  readonly limit: number;
  readonly json?: boolean;
}

async function run(flags: StatusFlags): Promise<void> {
  const { openInstallation } = await import("./connect.js");
  const { gatherStatus } = await import("../libs/inspect/status/status.js");
  const { print, printJson } = await import("./history/text/lines.js");
  const { statusLines } = await import("./status-text.js");
  const bus = await openInstallation(flags);
  const status = await gatherStatus(bus, flags.limit).finally(() => bus.close());
  if (flags.json) printJson(status);
  else print(statusLines(status));
  process.exitCode = status.problems.length > 0 ? 1 : 0;
}

export function addStatusCommand(program: Command): void {
  withInstallationFlags(
    program
      .command("status")
      .description("show services, sources, partition owners, lag, and sleeping and failing keys")
      .option("--limit <count>", "the most failing keys and timers to list", parseCount, 10)
      .option("--json", "print JSON"),
  ).action(run);
}
