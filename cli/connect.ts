import { existsSync } from "node:fs";
import { Bus } from "../libs/bus/bus.js";
import { Keyring } from "../libs/bus/keyring.js";
import { parseServers, type BusAddress } from "../libs/bus/nats.js";
import { nkeyFrom } from "../libs/bus/nkey.js";
import { requireInstallation } from "../libs/bus/provision.js";
import type { StreamOptions } from "../libs/bus/stream.js";
import { nameSchema } from "../libs/core/controller/definition.js";
import { readTextFile } from "../libs/platform/text-file.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { STREAMS } from "../libs/protocol/subjects.js";
import { readConfigFile } from "../libs/runtime/config/config-file.js";
import { DEFAULT_CONFIG, type BusFlags, type InstallationFlags } from "./flags.js";

const isToken = (text: string): boolean => /^[^\s\p{C}.*>]{1,255}$/u.test(text);

function checkedDomain(domain: string | undefined): string | undefined {
  if (domain === undefined || isToken(domain)) return domain;
  throw new UsageError(
    `NATS_JS_DOMAIN is ${JSON.stringify(domain)}. It must be the \`domain\` of the server's \`jetstream\` block: one word, without dots, * or >.`,
  );
}

function checkedInboxPrefix(prefix: string | undefined): string | undefined {
  if (prefix === undefined) return undefined;
  const isTaken = new RegExp(`^(\\$|reckon\\.[^.]+\\.(${STREAMS.join("|")})(\\.|$))`).test(prefix);
  if (!isTaken && prefix.split(".").every(isToken)) return prefix;
  const rule = isTaken
    ? "lie outside the subjects of the server and of the streams"
    : "be a subject without spaces, *, > or a dot at either end";
  throw new UsageError(`NATS_INBOX_PREFIX is ${JSON.stringify(prefix)}. It must ${rule}, such as _INBOX_shop.`);
}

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
  const [credsFile, nkeyFile] = [file("NATS_CREDS"), file("NATS_NKEY")];
  if (credsFile && nkeyFile)
    throw new UsageError("NATS_CREDS and NATS_NKEY are both set. A credentials file holds its own seed, so unset one.");
  if (nkeyFile) nkeyFrom(nkeyFile);
  return {
    url,
    token: setting("NATS_TOKEN"),
    user: setting("NATS_USER"),
    password: setting("NATS_PASSWORD"),
    credsFile,
    nkeyFile,
    caFile: file("NATS_CA"),
    certFile: file("NATS_CERT"),
    keyFile: file("NATS_KEY"),
    domain: checkedDomain(setting("NATS_JS_DOMAIN")),
    inboxPrefix: checkedInboxPrefix(setting("NATS_INBOX_PREFIX")),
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
