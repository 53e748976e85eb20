import { readFileSync } from "node:fs";
import { Command } from "commander";
import { addConsoleCommand } from "./console.js";
import { addCopyCommand } from "./copy.js";
import { addDevCommand } from "./dev.js";
import { addDoctorCommand } from "./doctor.js";
import { addForgetCommand } from "./forget.js";
import { addHistoryCommands } from "./history/commands.js";
import { addImportCommand } from "./import.js";
import { addInitCommand } from "./init.js";
import { addKeygenCommand } from "./keygen.js";
import { addManifestsCommand } from "./manifests.js";
import { addPipelineCommands } from "./pipeline.js";
import { addStatusCommand } from "./status.js";
import { addWebhookCommand } from "./webhook.js";

/** Each command imports its implementation only when it runs. An action sets `process.exitCode` or throws. */
export function createProgram(): Command {
  const manifest = new URL(import.meta.url.endsWith(".ts") ? "../package.json" : "../../package.json", import.meta.url);
  const { version } = JSON.parse(readFileSync(manifest, "utf8")) as { version: string };
  const program = new Command("reckon")
    .description("Kubernetes controllers on an event log")
    .version(version)
    .exitOverride();
  addInitCommand(program);
  addImportCommand(program);
  addDevCommand(program);
  addPipelineCommands(program);
  addWebhookCommand(program);
  addManifestsCommand(program);
  addDoctorCommand(program);
  addCopyCommand(program);
  addHistoryCommands(program);
  addStatusCommand(program);
  addForgetCommand(program);
  addConsoleCommand(program);
  addKeygenCommand(program);
  return program;
}
