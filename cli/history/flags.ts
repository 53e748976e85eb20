import { InvalidArgumentError, type Command } from "commander";
import { withInstallationFlags, type InstallationFlags } from "../flags.js";

export interface ObjectFlags {
  readonly namespace?: string;
  readonly cluster?: string;
}

export interface LogFlags extends InstallationFlags {
  readonly from?: string;
  readonly since?: string;
  readonly until?: string;
  readonly json?: boolean;
}

export interface ViewFlags extends LogFlags, ObjectFlags {
  readonly full?: boolean;
}

export function parseCount(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a whole number of 1 or more.");
}

export function withObjectFlags(command: Command): Command {
  return command
    .option("-n, --namespace <name>", "the object's namespace (default: default, else the only one that has it)")
    .option("--cluster <name>", "the object's cluster, if several have it");
}

export function withLogFlags(command: Command): Command {
  return withInstallationFlags(
    command
      .option("--since <time>", "from this time: a duration such as 90m or 2d, or a date")
      .option("--until <time>", "up to this time")
      .option("--from <file>", "read a file that `reckon export` wrote, and not the bus")
      .option("--json", "print JSON"),
  );
}

export function withViewFlags(command: Command): Command {
  return withLogFlags(withObjectFlags(command).option("--full", "shorten nothing, and show the bodies of writes"));
}
