import { readFileSync } from "node:fs";
import {
  connect,
  createInbox,
  credsAuthenticator,
  headers as newHeaders,
  type ConnectionOptions,
  type Msg,
  type NatsConnection,
} from "nats";
import { BusError } from "./errors.js";
import type { BusEndpoint, ReceivedMessage, Transport } from "./transport.js";

export interface BusAddress {
  /** One or more URLs, apart by commas. `user:password@` or `token@` in one is used and never shown. */
  readonly url: string;
  readonly token?: string;
  readonly user?: string;
  readonly password?: string;
  readonly credsFile?: string;
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
}

/** Throws a RangeError that does not quote the URL, which may hold a password. */
export function parseServers(url: string): URL[] {
  return url.split(",").map((part) => {
    const text = part.includes("://") ? part.trim() : `nats://${part.trim()}`;
    const parsed = URL.canParse(text) ? new URL(text) : undefined;
    if (
      parsed?.hostname &&
      ["nats:", "tls:"].includes(parsed.protocol) &&
      !/[^/]/.test(parsed.pathname + parsed.search + parsed.hash)
    )
      return parsed;
    throw new RangeError(
      "is not a NATS URL. Write it like nats://host:4222, with special characters in a password percent-encoded",
    );
  });
}

/** The servers, without credentials. */
function describeAddress({ url }: BusAddress): string {
  return parseServers(url)
    .map(({ protocol, host }) => `${protocol}//${host}`)
    .join();
}

function connectionOptions(address: BusAddress): ConnectionOptions {
  const servers = parseServers(address.url);
  const inUrl = servers.find(({ username }) => username);
  const [name, secret] = [inUrl?.username, inUrl?.password].map((part) =>
    part ? decodeURIComponent(part) : undefined,
  );
  const { credsFile, caFile, certFile, keyFile } = address;
  const tls = caFile ?? certFile ?? servers.some(({ protocol }) => protocol === "tls:");
  return {
    servers: servers.map(({ host }) => host),
    user: secret ? name : address.user,
    pass: secret ?? address.password,
    token: name && !secret ? name : address.token,
    ...(credsFile && { authenticator: credsAuthenticator(readFileSync(credsFile)) }),
    ...(tls && { tls: { caFile, certFile, keyFile } }),
  };
}

function transportOver(nats: NatsConnection): Transport {
  return {
    get maxPayloadBytes() {
      return nats.info?.max_payload ?? 1024 * 1024;
    },
    clustered: Boolean(nats.info?.cluster),
    closed: nats.closed(),
    newInbox: () => createInbox(),
    publish(subject, data, { reply, headers: given }) {
      if (nats.isClosed()) return;
      const headers = given && newHeaders();
      for (const name in given) headers?.append(name, given[name] ?? "");
      nats.publish(subject, data, { reply, headers });
    },
    subscribe(subject, onMessage, onRefused) {
      const subscription = nats.subscribe(subject, {
        callback: (error, message) => (error ? onRefused?.(error) : onMessage(message as Msg & ReceivedMessage)),
      });
      return {
        unsubscribe: () => subscription.unsubscribe(),
        drain: () => void subscription.drain().catch(() => undefined),
      };
    },
    ping: () => nats.flush().catch(() => undefined),
    // The client sends what it has buffered in a microtask; a last acknowledgement should still go out.
    close: () => void setImmediate(() => void nats.close().catch(() => undefined)),
  };
}

export function natsEndpoint(address: BusAddress): BusEndpoint {
  const description = describeAddress(address);
  return {
    description,
    async connect(name) {
      try {
        // Without echo, a watcher can listen for others' publishes to its subjects at no cost for its own.
        const options = { name, reconnect: false, noEcho: true, timeout: 3000, pingInterval: 20_000 };
        return transportOver(await connect({ ...connectionOptions(address), ...options }));
      } catch (cause) {
        const reason = cause instanceof Error ? cause.message : String(cause);
        const fix = /auth/i.test(reason)
          ? "Check the credentials"
          : /cert|tls/i.test(reason)
            ? "Check NATS_CA, NATS_CERT and NATS_KEY"
            : "Start it, or set --nats or NATS_URL";
        throw new BusError(`Cannot connect to NATS at ${description} (${reason}). ${fix}.`, undefined, { cause });
      }
    },
  };
}
