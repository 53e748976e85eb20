// Which proxy leads to an API server. The rules are those of Go's HTTP client, and so of kubectl.
import { BlockList, isIP } from "node:net";
import { UsageError } from "../platform/usage-error.js";

const LOOPBACK = ["127.0.0.0/8", "::1"];

/** The name or address, without the brackets of IPv6. */
export const hostOf = ({ hostname }: URL): string => hostname.replace(/^\[|\]$/g, "");
export const portOf = ({ port, protocol }: URL): number =>
  Number(port || { "http:": 80, "https:": 443 }[protocol] || 1080);

/** `origin` names the setting. Throws a `UsageError` that does not quote the text, which may hold a password. */
export function parseProxy(text: string, origin: string): URL {
  const address = text.includes("://") ? text : `http://${text}`;
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.hostname && /^(https?|socks(4a?|5h?)?):$/.test(url.protocol)) return url;
  throw new UsageError(
    `${origin} is not a proxy's URL. Write it like http://host:3128 or socks5://host:1080, ` +
      "with special characters in a password percent-encoded.",
  );
}

const familyOf = (address: string): "ipv4" | "ipv6" => (isIP(address) === 4 ? "ipv4" : "ipv6");

function inRange(host: string, network: string, bits: string | undefined): boolean {
  const width = isIP(network) === 4 ? 32 : 128;
  if (!isIP(host) || Number(bits) > width) return false;
  const range = new BlockList();
  range.addSubnet(network, Number(bits ?? width), familyOf(network));
  // A range of IPv6 addresses such as ::/0 would otherwise take in those of IPv4.
  return (bits === undefined || width === 32 || isIP(host) === 6) && range.check(host, familyOf(host));
}

/** Whether one item of NO_PROXY covers the server. */
function exempts(item: string, server: URL): boolean {
  const host = hostOf(server);
  if (item === "*") return true;
  const [, network = "", bits] = /^([^/]+)(?:\/(\d+))?$/.exec(item) ?? [];
  if (isIP(network)) return inRange(host, network, bits);
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+))(?::(\d*))?$/.exec(item) ?? [];
  const name = bracketed ?? plain;
  if (!name || (port && Number(port) !== portOf(server))) return false;
  if (isIP(name)) return inRange(host, name, undefined);
  // A leading `.` or `*.` means the names below a domain, and not the domain itself.
  return !isIP(host) && (host === name || host.endsWith(name.replace(/^(\*?\.)?/, ".")));
}

export function proxyFromEnvironment(server: URL, env: NodeJS.ProcessEnv): URL | undefined {
  const setting = (name: string): string => env[name] || env[name.toLowerCase()] || "";
  const variable = server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  if (!setting(variable) || server.hostname === "localhost") return undefined;
  const exemptions = [...LOOPBACK, ...setting("NO_PROXY").toLowerCase().split(",")];
  return exemptions.some((item) => exempts(item.trim(), server)) ? undefined : parseProxy(setting(variable), variable);
}
