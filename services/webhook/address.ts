import { isIPv6 } from "node:net";
import { UsageError } from "../../libs/platform/usage-error.js";
import type { ServiceRef, WebhookAddress } from "../../libs/tooling/manifests/registration.js";

export interface AddressOptions {
  readonly host: string;
  readonly url?: string;
  readonly service?: ServiceRef;
}

const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");
const localHost = (host: string): string => (["0.0.0.0", "::"].includes(host) ? "127.0.0.1" : host);
const isLoopback = (host: string): boolean => /^(localhost|127(\.\d+){3}|::1)$/.test(host);

export function localUrl(host: string, port: number): string {
  return `https://${isIPv6(localHost(host)) ? `[${host}]` : localHost(host)}:${port}`;
}

/** The names that a generated certificate is valid for. */
export function hostsOf({ host, url, service }: AddressOptions): string[] {
  const given = [url && hostOf(new URL(url)), service && `${service.name}.${service.namespace}.svc`];
  return [...new Set([...given.flatMap((name) => name ?? []), localHost(host), "localhost", "127.0.0.1"])];
}

export interface CallingCluster {
  readonly name: string;
  readonly server: URL;
  /** It has a kubeconfig of its own, so it is not the one that this process runs in. */
  readonly remote: boolean;
}

/** Throws `UsageError` rather than register an address that the cluster cannot reach, which would block its writes. */
export function addressFor(
  cluster: CallingCluster,
  { host, url, service }: AddressOptions,
  port: number,
): WebhookAddress {
  if (service && !(url && cluster.remote)) return { service };
  if (url) return { url };
  if (isLoopback(hostOf(cluster.server)) || !isLoopback(localHost(host))) return { url: localUrl(host, port) };
  throw new UsageError(
    `The API server of cluster "${cluster.name}" is at ${cluster.server.origin}, and cannot call this machine's loopback address. ` +
      "Say where it reaches the webhook with --url or --service, or use --no-register.",
  );
}
