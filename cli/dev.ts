import { resolve } from "node:path";
import { Option, type Command } from "commander";
import { DEFAULT_CONFIG, parsePort } from "./flags.js";

interface DevFlags {
  readonly config: string;
  readonly apply?: readonly string[];
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly port: number;
  readonly verbose?: boolean;
}

async function run({ config, apply = [], kubeconfig, context, port, verbose = false }: DevFlags): Promise<void> {
  const { develop } = await import("../libs/tooling/dev/dev.js");
  const cluster =
    kubeconfig || context ? { kubeconfig: kubeconfig ? resolve(kubeconfig) : undefined, context } : undefined;
  await develop({ config, cluster, manifests: apply, port, verbose });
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
    .option("--port <port>", "the console's port; 0 picks a free one", parsePort, 8085)
    .option("--verbose", "show every log record, debug ones too")
    .action(run);
}
