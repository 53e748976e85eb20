import type { Command } from "commander";
import type { Forgotten } from "../libs/inspect/status/forget.js";
import { withInstallationFlags, type InstallationFlags } from "./flags.js";

interface ForgetFlags extends InstallationFlags {
  readonly json?: boolean;
}

const NOUNS: Readonly<Record<keyof Forgotten, string>> = {
  timers: "timer",
  checkpoints: "checkpoint",
  leases: "lease table",
  limits: "limit",
  effects: "effect record",
};

async function run(controller: string, flags: ForgetFlags): Promise<void> {
  const { openInstallation } = await import("./connect.js");
  const { forget } = await import("../libs/inspect/status/forget.js");
  const { counted, green, magenta, print, printJson } = await import("./history/text/lines.js");
  const bus = await openInstallation(flags);
  const removed = await forget(bus, controller).finally(() => bus.close());
  if (flags.json) return printJson({ controller, removed });
  const sorts = (Object.keys(NOUNS) as (keyof Forgotten)[]).filter((sort) => removed[sort] > 0);
  const list = sorts.map((sort) => counted(removed[sort], NOUNS[sort])).join(", ");
  print([[green("✓ "), "Forgot ", magenta(controller), `: removed ${list}. Its history stays.`]]);
}

export function addForgetCommand(program: Command): void {
  withInstallationFlags(
    program
      .command("forget")
      .description("remove the timers, checkpoints and leases of a controller that was renamed or removed")
      .argument("<controller>", "its name, as `reckon status` shows it")
      .option("--json", "print JSON"),
  ).action(run);
}
