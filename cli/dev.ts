import { resolve } from "node:path";
import { InvalidArgumentError, Option, type Command } from "commander";
import { DEFAULT_CONFIG, parsePort } from "./flags.js";

interface DevFlags {
  readonly config: string;
  readonly apply?: readonly string[];
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly fleetSize: number;
  readonly port: number;
  readonly verbose?: boolean;
}

/** Each takes some hundreds of megabytes. */
const MOST_CLUSTERS = 8;

function parseFleetSize(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= MOST_CLUSTERS) return Number(text);
  throw new InvalidArgumentError(`Give a number from 0 to ${MOST_CLUSTERS}.`);
}

async function run(flags: DevFlags): Promise<void> {
  const { config, apply = [], kubeconfig, context, fleetSize, port, verbose = false } = flags;
  const { develop } = await import("../libs/tooling/dev/dev.js");
  const cluster =
    kubeconfig || context ? { kubeconfig: kubeconfig ? resolve(kubeconfig) : undefined, context } : undefined;
  await develop({ config, cluster, manifests: apply, fleetSize, port, verbose });
}

export function addDevCommand(program: Command): void {
  program
    .command("dev")
    .description("run everything on a local cluster, with the console, and reload on save")
    .option("-c, --config <file>", "the configuration file", DEFAULT_CONFIG)
    .addOption(
      new Option("--apply <path...>", "files or folders of objects to apply, and again when they are saved").conflicts([
        "kubeconfig",
        "context",
      ]),
    )
    .option("--kubeconfig <file>", "use this file's cluster, and not a local one")
    .option("--context <name>", "use this context's cluster, and not a local one")
    .option(
      "--fleet-size <count>",
      `how many local clusters each fleet gets, up to ${MOST_CLUSTERS}`,
      parseFleetSize,
      2,
    )
    .option("--port <port>", "the console's port; 0 picks a free one", parsePort, 8085)
    .option("--verbose", "show every log record, debug ones too")
    .action(run);
}
