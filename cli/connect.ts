import { existsSync } from "node:fs";
import { Bus } from "../libs/bus/bus.js";
import { Keyring } from "../libs/bus/keyring.js";
import { parseServers, type BusAddress } from "../libs/bus/nats.js";
import { requireInstallation } from "../libs/bus/provision.js";
import type { StreamOptions } from "../libs/bus/stream.js";
import { nameSchema } from "../libs/core/controller/definition.js";
import { readTextFile } from "../libs/platform/text-file.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { readConfigFile } from "../libs/runtime/config/config-file.js";
import { DEFAULT_CONFIG, type BusFlags, type InstallationFlags } from "./flags.js";

export function addressFrom({ nats: url }: BusFlags): BusAddress {
  try {
    parseServers(url);
  } catch (error) {
    throw new UsageError(`--nats or NATS_URL ${(error as Error).message}.`);
  }
  const setting = (name: string): string | undefined => process.env[name] || undefined;
  const file = (name: string): string | undefined => {
    const path = setting(name);
    if (path && !existsSync(path))
      throw new UsageError(`${name} must be the path of a file, and there is none at that path.`);
    return path;
  };
  return {
    url,
    token: setting("NATS_TOKEN"),
    user: setting("NATS_USER"),
    password: setting("NATS_PASSWORD"),
    credsFile: file("NATS_CREDS"),
    caFile: file("NATS_CA"),
    certFile: file("NATS_CERT"),
    keyFile: file("NATS_KEY"),
  };
}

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
