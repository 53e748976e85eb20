#!/usr/bin/env node
import { CommanderError } from "commander";
import { UsageError } from "../libs/platform/usage-error.js";
import { createProgram } from "./program.js";

/** Errors of these kinds are faults in Reckon itself, so their stack is worth seeing. */
const BUGS = ["TypeError", "ReferenceError"];

async function report(error: unknown): Promise<number> {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  const { printable } = await import("../libs/runtime/host/logger.js");
  const { messageOf } = await import("../libs/platform/error-message.js");
  console.error(
    printable(`reckon: ${error instanceof Error && BUGS.includes(error.name) ? error.stack : messageOf(error)}`),
  );
  return error instanceof UsageError ? 2 : 1;
}

// A reader such as `head` may close the pipe early. A verdict that has been reached still stands.
const exit = process.exit.bind(process);
process.stdout.on("error", (error: NodeJS.ErrnoException) => exit(error.code === "EPIPE" ? process.exitCode : 1));

try {
  await createProgram().parseAsync();
} catch (error) {
  process.exitCode = await report(error);
}
// A controller's module may hold timers or sockets open, so the process ends here, once its output is written.
await Promise.all(
  [process.stdout, process.stderr].map((output) => new Promise((resolve) => output.write("", resolve))),
);
process.exit();
