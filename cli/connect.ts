import { existsSync } from "node:fs";
import { Bus } from "../libs/bus/bus.js";
import { Keyring } from "../libs/bus/keyring.js";
import { requireInstallation } from "../libs/bus/provision.js";
import type { StreamOptions } from "../libs/bus/stream.js";
import { nameSchema } from "../libs/core/controller/definition.js";
import { readTextFile } from "../libs/platform/text-file.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { readConfigFile } from "../libs/runtime/config/config-file.js";
import { addressFrom } from "./address.js";
import { DEFAULT_CONFIG, type BusFlags, type InstallationFlags } from "./flags.js";

export function keyringFrom({ keyFile }: Pick<BusFlags, "keyFile">): Keyring {
  const text = keyFile ? readTextFile(keyFile, "Make one with: reckon keygen > FILE") : process.env.RECKON_KEY;
  try {
    return new Keyring(text);
  } catch (error) {
    throw new UsageError(`${keyFile || "RECKON_KEY"}: ${(error as Error).message}`);
  }
}

/** `--name`, else the name in the configuration file if there is one, else the default. */
export function installationFrom({ name, config }: InstallationFlags): string {
  if (name === undefined) {
    return config || existsSync(DEFAULT_CONFIG) ? readConfigFile(config ?? DEFAULT_CONFIG).values.name : "reckon";
  }
  const { error } = nameSchema.safeParse(name);
  if (error) throw new UsageError(`--name ${error.issues[0]?.message}.`);
  return name;
}

/** Connects to an existing installation. The caller closes the bus. */
export async function openInstallation(
  flags: InstallationFlags,
  onUnreadable?: StreamOptions["onUnreadable"],
): Promise<Bus> {
  const options = { address: addressFrom(flags), keyring: keyringFrom(flags), installation: installationFrom(flags) };
  const bus = await Bus.open({ ...options, clientName: "reckon command", onUnreadable });
  await requireInstallation(bus).catch((error: unknown) => {
    bus.close();
    throw error;
  });
  return bus;
}
