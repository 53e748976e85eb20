import { readFileSync } from "node:fs";
import {
  connect,
  createInbox,
  credsAuthenticator,
  Events,
  headers as newHeaders,
  type ConnectionOptions,
  type Msg,
  type NatsConnection,
} from "nats";
import { BusError, NotPermittedError } from "./errors.js";
import { nkeyFrom } from "./nkey.js";
import type { BusEndpoint, ReceivedMessage, Transport } from "./transport.js";

export interface BusAddress {
  /** One or more URLs, apart by commas. `user:password@` or `token@` in one is used and never shown. */
  readonly url: string;
  readonly token?: string;
  readonly user?: string;
  readonly password?: string;
  readonly credsFile?: string;
  /** Holds the seed of a user's NKey. */
  readonly nkeyFile?: string;
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
  /** The JetStream domain that has the streams. Default: that of the server which is connected to. */
  readonly domain?: string;
  /** What the subjects of answers begin with. Default: `_INBOX`. */
  readonly inboxPrefix?: string;
}

const API = "$JS.API.";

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
  const { credsFile, nkeyFile, caFile, certFile, keyFile } = address;
  const tls = caFile ?? certFile ?? servers.some(({ protocol }) => protocol === "tls:");
  return {
    servers: servers.map(({ host }) => host),
    user: secret ? name : address.user,
    pass: secret ?? address.password,
    token: name && !secret ? name : address.token,
    ...(credsFile && { authenticator: credsAuthenticator(readFileSync(credsFile)) }),
    ...(nkeyFile && { authenticator: nkeyFrom(nkeyFile) }),
    ...(tls && { tls: { caFile, certFile, keyFile } }),
  };
}

function notPermitted(operation: string, subject: string, inboxPrefix = "_INBOX"): NotPermittedError {
  const fix = subject.startsWith(`${inboxPrefix}.`)
    ? "Set NATS_INBOX_PREFIX to a prefix that it may subscribe under"
    : "Allow that in its permissions, or connect as the user that is meant for this service or command";
  const verb = operation === "publish" ? "publish" : "subscribe";
  return new NotPermittedError(`NATS does not permit this user to ${verb} to ${subject}. ${fix}.`);
}

/** What the server says of the connection. A request that it refuses gets no answer, so that ends the connection. */
function noticesOf(nats: NatsConnection, { inboxPrefix }: BusAddress): Pick<Transport, "closed" | "retiring"> {
  let retire = (): void => undefined;
  const retiring = new Promise<void>((resolve) => (retire = resolve));
  async function refusal(): Promise<Error | void> {
    for await (const { type, permissionContext: refused } of nats.status()) {
      // A server that is alone has stopped JetStream by then, and there is no other to go to.
      if (type === Events.LDM && nats.info?.cluster) retire();
      if (!refused) continue;
      // The client's own sign of the end must come second.
      setImmediate(() => void nats.close().catch(() => undefined));
      return notPermitted(refused.operation, refused.subject, inboxPrefix);
    }
    return nats.closed();
  }
  return { closed: Promise.race([refusal(), nats.closed()]), retiring };
}

function transportOver(nats: NatsConnection, address: BusAddress): Transport {
  const { domain, inboxPrefix } = address;
  const inDomain = (subject: string): string =>
    domain && subject.startsWith(API) ? `$JS.${domain}.API.${subject.slice(API.length)}` : subject;
  // Behind a leaf node, nothing tells how many servers the domain has.
  const isRemote = domain !== undefined && domain !== (nats.info as { domain?: string } | undefined)?.domain;
  return {
    get maxPayloadBytes() {
      return nats.info?.max_payload ?? 1024 * 1024;
    },
    clustered: Boolean(nats.info?.cluster) || isRemote,
    domain,
    ...noticesOf(nats, address),
    newInbox: () => createInbox(inboxPrefix),
    publish(subject, data, { reply, headers: given }) {
      if (nats.isClosed()) return;
      const headers = given && newHeaders();
      for (const name in given) headers?.append(name, given[name] ?? "");
      nats.publish(inDomain(subject), data, { reply, headers });
    },
    subscribe(subject, onMessage) {
      const subscription = nats.subscribe(subject, {
        callback: (error, message) => (error ? undefined : onMessage(message as Msg & ReceivedMessage)),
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
        return transportOver(await connect({ ...connectionOptions(address), ...options }), address);
      } catch (cause) {
        const reason = cause instanceof Error ? cause.message : String(cause);
        const fix = /auth|NATS_NKEY/i.test(reason)
          ? "Check the credentials"
          : /cert|tls/i.test(reason)
            ? "Check NATS_CA, NATS_CERT and NATS_KEY"
            : "Start it, or set --nats or NATS_URL";
        throw new BusError(`Cannot connect to NATS at ${description} (${reason}). ${fix}.`, undefined, { cause });
      }
    },
  };
}
