// Flags that several commands share. This file loads nothing heavy, so that `reckon --help` is quick.
import { InvalidArgumentError, Option, type Command } from "commander";

export const DEFAULT_CONFIG = "reckon.yaml";

export interface BusFlags {
  readonly nats: string;
  readonly keyFile?: string;
}

/** For commands that look at a running installation, and need no controller code. */
export interface InstallationFlags extends BusFlags {
  readonly name?: string;
  readonly config?: string;
}

export interface ServiceFlags extends BusFlags {
  readonly config: string;
  readonly port: number;
  readonly host: string;
  readonly logLevel: string;
}

export function parsePort(text: string): number {
  if (/^\d{1,5}$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError("Give a number from 0 to 65535; 0 picks a free port.");
}

export function withBusFlags(command: Command): Command {
  return command
    .addOption(
      new Option("--nats <url>", "the NATS servers, apart by commas").env("NATS_URL").default("nats://127.0.0.1:4222"),
    )
    .addOption(
      new Option("--key-file <file>", "keys for Secrets, newest first; or set RECKON_KEY").env("RECKON_KEY_FILE"),
    );
}

export function withInstallationFlags(command: Command): Command {
  return withBusFlags(command)
    .option("-c, --config <file>", `the configuration file (default: ${DEFAULT_CONFIG}, if it exists)`)
    .option("--name <name>", "the installation (default: that of the configuration, else reckon)");
}

export function logLevelOption(): Option {
  return new Option("--log-level <level>", "the least severe level to log")
    .choices(["debug", "info", "warn", "error"])
    .env("RECKON_LOG_LEVEL")
    .default("info");
}

export function withServiceFlags(command: Command, defaultPort: number): Command {
  return withBusFlags(command.option("-c, --config <file>", "the configuration file", DEFAULT_CONFIG))
    .option("--port <port>", "serves /healthz, /readyz and /metrics; 0 picks a free one", parsePort, defaultPort)
    .addOption(
      new Option("--host <address>", "the address to listen on").default(
        process.env.KUBERNETES_SERVICE_HOST ? "::" : "127.0.0.1",
        "loopback; in a Pod, all of IPv6 and IPv4",
      ),
    )
    .addOption(logLevelOption());
}
