// Who may read. Without a token that is only this machine; with one, whoever has it.
import { createHash, timingSafeEqual } from "node:crypto";
import { BlockList, isIP } from "node:net";
import { UsageError } from "../../libs/platform/usage-error.js";

const SHORTEST_TOKEN = 16;
const MAKE_ONE = "Make one with: openssl rand -hex 24";

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family === 0 ? host.toLowerCase() === "localhost" : LOOPBACK.check(host, family === 4 ? "ipv4" : "ipv6");
}

/** Checks the console's token, which is required unless `host` is loopback. Throws `UsageError`, never quoting it. */
export function tokenFor(host: string, setting: string | undefined): string | undefined {
  const token = setting?.trim() || undefined;
  if (token === undefined && !isLoopback(host)) {
    throw new UsageError(
      `--host ${host} lets other machines read every object, so it needs a token in RECKON_CONSOLE_TOKEN. ${MAKE_ONE}`,
    );
  }
  if (token !== undefined && (token.length < SHORTEST_TOKEN || /[^!-~]/.test(token))) {
    throw new UsageError(
      `RECKON_CONSOLE_TOKEN must be at least ${SHORTEST_TOKEN} printable ASCII characters, with no space. ${MAKE_ONE}`,
    );
  }
  return token;
}

/**
 * Whether the Host header names loopback. This stops DNS rebinding, where a web page points its own domain at 127.0.0.1
 * and only that header shows it. Any port is accepted, so that tunnels work.
 */
export function namesLoopback(hostHeader: string | undefined): boolean {
  const [, bracketed, plain] = /^(?:\[([^\]]+)\]|([^:]+))(?::\d+)?$/.exec(hostHeader ?? "") ?? [];
  return isLoopback(bracketed ?? plain ?? "");
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/**
 * The page passes on a link's fragment as it is, since it cannot tell whether `%41` is an escape or a part of the token.
 * So the token counts as it is, percent-encoded, and with the four characters that a browser escapes in a fragment.
 */
export function carriesToken(authorization: string | undefined, token: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  const same = (a: string, b: string): boolean => timingSafeEqual(digest(a), digest(b));
  const given = /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1] ?? "";
  return same(given, token) || same(decoded(given), token) || same(given, token.replace(/["<>`]/g, encodeURIComponent));
}
