import { InvalidArgumentError, type Command } from "commander";
import type { DoctorReport } from "../libs/tooling/doctor/doctor.js";
import type { State } from "../libs/tooling/doctor/finding.js";
import { DEFAULT_CONFIG, withBusFlags, type BusFlags } from "./flags.js";
import type { Line, Span } from "./history/text/lines.js";

interface DoctorFlags extends BusFlags {
  readonly config: string;
  readonly namespace?: string;
  readonly natsMonitor?: URL[];
  readonly json?: boolean;
}

const STYLES: Record<State, Span["style"]> = { ok: "green", warning: "yellow", failed: "red", unknown: "magenta" };
const MARGIN = 9;

function parseNamespace(text: string): string {
  if (/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError("Use up to 63 lower-case letters, digits and dashes.");
}

function parseMonitors(text: string): URL[] {
  return text.split(",").map((part) => {
    const url = URL.canParse(part) ? new URL(part) : undefined;
    if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
    throw new InvalidArgumentError("Write each like http://127.0.0.1:8222, apart by commas.");
  });
}

function reportLines({ findings }: DoctorReport): Line[] {
  const hasSeveral = new Set(findings.flatMap(({ cluster }) => cluster ?? [])).size > 1;
  const lines = findings.flatMap(({ state, check, cluster, message, fix }): Line[] => [
    [
      { style: STYLES[state], text: state.padEnd(MARGIN) },
      { style: "bold", text: `${check}${hasSeveral && cluster ? ` (cluster ${cluster})` : ""}: ` },
      message,
    ],
    ...(fix ? [[" ".repeat(MARGIN), `Fix: ${fix}`]] : []),
  ]);
  const counts = Object.keys(STYLES).map((state) => `${findings.filter((one) => one.state === state).length} ${state}`);
  return [...lines, [], [counts.join(", ")]];
}

async function run(flags: DoctorFlags): Promise<void> {
  // What a module prints while it loads must not end up in the report.
  console.log = console.info = console.debug = console.error;
  const { addressFrom } = await import("./address.js");
  const { keyringFrom } = await import("./connect.js");
  const { loadConfig } = await import("../libs/runtime/config/config.js");
  const { diagnose } = await import("../libs/tooling/doctor/doctor.js");
  const { print, printJson } = await import("./history/text/lines.js");
  const { namespace, natsMonitor: monitors = [] } = flags;
  const options = { address: addressFrom(flags), keyring: keyringFrom(flags), namespace, monitors };
  const report = await diagnose(await loadConfig(flags.config), options);
  process.exitCode = report.passed ? 0 : 1;
  if (flags.json) printJson(report);
  else print(reportLines(report));
}

export function addDoctorCommand(program: Command): void {
  withBusFlags(
    program
      .command("doctor")
      .description("check the configuration against its clusters and NATS, and name each fix")
      .option("-c, --config <file>", "the configuration file", DEFAULT_CONFIG)
      .option(
        "-n, --namespace <name>",
        "check the installation there (default: your own user's rights)",
        parseNamespace,
      ),
  )
    .option("--nats-monitor <url>", "the NATS servers' monitoring ports, which tell their free storage", parseMonitors)
    .option("--json", "print JSON")
    .action(run);
}
