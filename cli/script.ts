// What `npm run bench` and `npm run chaos` share.
import { constants } from "node:os";
import { CommanderError, InvalidArgumentError, type Command } from "commander";
import { messageOf } from "../libs/platform/error-message.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { printable } from "../libs/runtime/host/logger.js";

export const wholeNumber =
  (least: number) =>
  (text: string): number => {
    if (/^\d{1,9}$/.test(text) && Number(text) >= least) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to 999999999.`);
  };

/** Runs the command and exits. However this process ends, the local stack's watchdog removes what it started. */
export async function runScript(command: Command): Promise<never> {
  for (const signal of ["SIGINT", "SIGTERM"] as const)
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  try {
    await command.exitOverride().parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : 2);
    console.error(printable(`${command.name()}: ${messageOf(error)}`));
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
  await new Promise((resolve) => process.stdout.write("", resolve));
  process.exit();
}
