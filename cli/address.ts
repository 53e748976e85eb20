// The thread that supervises a worker loads this, so it imports nothing that reads the configuration.
import { existsSync } from "node:fs";
import { parseServers, type BusAddress } from "../libs/bus/nats.js";
import { nkeyFrom } from "../libs/bus/nkey.js";
import { UsageError } from "../libs/platform/usage-error.js";
import { STREAMS } from "../libs/protocol/subjects.js";
import type { BusFlags } from "./flags.js";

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
