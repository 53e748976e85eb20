// No container engine is needed for the tests: what a container would run is started as a process instead.
import { freePort } from "../../libs/tooling/stack/index.js";

/** A free port for each of these. */
export async function freePortsFor(ports: number[]): Promise<Record<string, number>> {
  return Object.fromEntries(await Promise.all(ports.map(async (port) => [port, await freePort()])));
}

/**
 * Rewrites a container's argument, variable or file for this machine. Only the given mounts and ports are moved, so a
 * container that names a path which it does not mount finds nothing there.
 */
export function relocator(mounts: Record<string, string>, ports: Record<string, number>) {
  const paths = Object.keys(mounts).sort((a, b) => b.length - a.length);
  const pattern = new RegExp(`(?<![\\w/.])(?:${[...paths, ...Object.keys(ports)].join("|")})(?![\\w.-])`, "g");
  return (text: string) =>
    text.replace(pattern, (found) => String(mounts[found] ?? ports[found])).replaceAll("0.0.0.0", "127.0.0.1");
}
