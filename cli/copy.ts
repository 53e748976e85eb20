import { InvalidArgumentError, type Command } from "commander";
import { UsageError } from "../libs/platform/usage-error.js";
import { withInstallationFlags, type InstallationFlags } from "./flags.js";

interface CopyFlags extends InstallationFlags {
  readonly from: string;
  readonly replicas: number;
}

function parseReplicas(text: string): number {
  if (/^[1-5]$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a number from 1 to 5.");
}

async function run(flags: CopyFlags): Promise<void> {
  const { Bus } = await import("../libs/bus/bus.js");
  const { copyInstallation } = await import("../libs/bus/copy.js");
  const { parseServers } = await import("../libs/bus/nats.js");
  const { addressFrom } = await import("./address.js");
  const { installationFrom, keyringFrom } = await import("./connect.js");
  const { counted, green, print } = await import("./history/text/lines.js");
  try {
    parseServers(flags.from);
  } catch (error) {
    throw new UsageError(`--from ${(error as Error).message}.`);
  }
  const [address, installation] = [addressFrom(flags), installationFrom(flags)];
  const options = { installation, keyring: keyringFrom(flags), clientName: "reckon copy" };
  // The variables hold the target's credentials, which must not be shown to another server.
  const from = await Bus.open({ ...options, address: { url: flags.from } });
  try {
    const to = await Bus.open({ ...options, address });
    const messages = await copyInstallation(from, to, flags.replicas).finally(() => to.close());
    const said = messages === undefined ? "was copied before" : `is copied: ${counted(messages, "message")}`;
    print([[green("✓ "), `${installation} ${said}. Start its services on the new NATS.`]]);
  } finally {
    from.close();
  }
}

export function addCopyCommand(program: Command): void {
  withInstallationFlags(
    program
      .command("copy")
      .description("copy a stopped installation's timers and history from another NATS")
      .requiredOption("--from <url>", "the NATS that has them, with any credentials in the URL")
      .option("--replicas <count>", "copies of each stream, as in bus.replicas", parseReplicas, 1),
  ).action(run);
}
