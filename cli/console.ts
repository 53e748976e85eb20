import { Option, type Command } from "commander";
import { logLevelOption, parsePort, withInstallationFlags, type InstallationFlags } from "./flags.js";

interface ConsoleFlags extends InstallationFlags {
  readonly from?: string;
  readonly port: number;
  readonly host: string;
  readonly logLevel: string;
}

async function run(flags: ConsoleFlags): Promise<void> {
  const { tokenFor } = await import("../services/console/access.js");
  const token = tokenFor(flags.host, process.env.RECKON_CONSOLE_TOKEN);
  const { addressFrom } = await import("./address.js");
  const { installationFrom, keyringFrom } = await import("./connect.js");
  const { openHistoryFile } = await import("../libs/inspect/history/open-file.js");
  const { createLogger } = await import("../libs/runtime/host/logger.js");
  const { runConsole } = await import("../services/console/console.js");
  const keyring = keyringFrom(flags);
  const from =
    flags.from === undefined
      ? { address: addressFrom(flags), keyring, installation: installationFrom(flags) }
      : (await openHistoryFile(flags.from, keyring)).log;
  const log = (await createLogger(flags.logLevel)).child({ service: "console" });
  await runConsole({ from, host: flags.host, port: flags.port, token, log });
}

export function addConsoleCommand(program: Command): void {
  withInstallationFlags(program.command("console").description("serve the web console, which only reads"))
    .option("--from <file>", "show a file from `reckon export`; needs no NATS")
    .option("--port <port>", "serves the console, /healthz, /readyz and /metrics; 0 picks a free one", parsePort, 8085)
    .addOption(
      new Option("--host <address>", "the address to listen on; beyond loopback, set RECKON_CONSOLE_TOKEN").default(
        "127.0.0.1",
      ),
    )
    .addOption(logLevelOption())
    .action(run);
}
