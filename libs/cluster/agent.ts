// The kept-alive connections to one API server: whom they trust, and the tunnel that they may go through.
import { existsSync, readFileSync } from "node:fs";
import { Agent as HttpAgent, request as httpRequest, type ClientRequestArgs } from "node:http";
import { Agent as HttpsAgent, request as httpsRequest } from "node:https";
import { isIP, type Socket } from "node:net";
import { unescape } from "node:querystring";
import type { Duplex } from "node:stream";
import { checkServerIdentity, createSecureContext, rootCertificates, type ConnectionOptions } from "node:tls";
import type { Proof } from "./authenticator.js";
import type { Login } from "./kubeconfig.js";
import { hostOf, portOf } from "./proxy-rules.js";

const POOL = { keepAlive: true, keepAliveMsecs: 15_000, noDelay: true };
const TUNNEL_TIMEOUT_MS = 30_000;
/** Those of Debian and Alpine, of Red Hat, of SUSE, and of macOS. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** Node's own authorities, and the system's, which kubectl uses and where a company puts its own. */
function usualAuthorities(): string[] {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const files = [SSL_CERT_FILE || SYSTEM_BUNDLES.find(existsSync), NODE_EXTRA_CA_CERTS];
  const readable = (file: string | undefined): string[] => {
    try {
      return file ? [readFileSync(file, "utf8")] : [];
    } catch {
      return [];
    }
  };
  return [...rootCertificates, ...files.flatMap(readable)];
}

function tlsOptions({ cluster }: Login, { ca, ...identity }: Proof["tls"]): ConnectionOptions {
  const name = cluster["tls-server-name"];
  // Go ends a chain at any certificate that it was given, and OpenSSL by default only at a root.
  const trust = { ca: ca ?? usualAuthorities(), allowPartialTrustChain: true };
  return {
    // As plain options, the certificates would become part of the pool's key, which is made anew for each request.
    secureContext: createSecureContext({ ...identity, ...trust }),
    rejectUnauthorized: !cluster["insecure-skip-tls-verify"],
    // An address may be checked against the certificate, but not sent as the server's name.
    ...(name && { servername: isIP(name) ? "" : name }),
    ...(name && { checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate) }),
  };
}

/** The proxy, not this machine, looks up the server's name. */
async function socksTunnel(proxy: URL, server: URL, timeout: number): Promise<Socket> {
  const { SocksClient } = await import("socks");
  const login = { userId: unescape(proxy.username), password: unescape(proxy.password) };
  const connecting = SocksClient.createConnection({
    command: "connect",
    proxy: { host: hostOf(proxy), port: portOf(proxy), type: proxy.protocol.includes("4") ? 4 : 5, ...login },
    destination: { host: hostOf(server), port: portOf(server) },
    timeout,
  });
  // The library's error carries the password, and would be logged with it.
  return (await connecting.catch(({ message }: Error) => Promise.reject(new Error(message)))).socket;
}

function httpTunnel(proxy: URL, server: URL, timeout: number, ca: Proof["tls"]["ca"]): Promise<Socket> {
  const target = `${server.hostname}:${portOf(server)}`;
  const login = Buffer.from(`${unescape(proxy.username)}:${unescape(proxy.password)}`).toString("base64");
  const [host, secure] = [hostOf(proxy), proxy.protocol === "https:"];
  return new Promise((resolve, reject) => {
    const request = (secure ? httpsRequest : httpRequest)({
      ...{ method: "CONNECT", host, port: portOf(proxy), path: target, agent: false, timeout },
      ...(secure && { servername: isIP(host) ? "" : host, ca: [...usualAuthorities(), ...(ca ? [ca] : [])] }),
      headers: {
        ...{ host: target, connection: "keep-alive" },
        ...(proxy.username && { "proxy-authorization": `Basic ${login}` }),
      },
    });
    request.on("connect", ({ statusCode, statusMessage }, socket) => {
      if (statusCode === 200) return resolve(socket.setTimeout(0));
      socket.destroy();
      const fix =
        statusCode === 407 ? "check the user and password in its URL" : "allow the server there, or bypass it";
      reject(new Error(`the proxy answered ${statusCode} ${statusMessage}; ${fix}`));
    });
    request.on("timeout", () => request.destroy(new Error("the proxy went silent")));
    request.on("error", reject).end();
  });
}

export function agentFor(login: Login, tls: Proof["tls"]): HttpAgent {
  const { server, proxy } = login;
  const secure = server.protocol === "https:";
  const agent = secure ? new HttpsAgent({ ...POOL, ...tlsOptions(login, tls) }) : new HttpAgent(POOL);
  if (!proxy) return agent;

  const connect = (agent as unknown as { createConnection(options: object): Socket }).createConnection.bind(agent);
  const createConnection = (options: ClientRequestArgs, done: (error: unknown, socket?: Duplex) => void): void => {
    const timeout = Math.min(options.timeout || Infinity, TUNNEL_TIMEOUT_MS);
    (proxy.protocol.startsWith("socks")
      ? socksTunnel(proxy, server, timeout)
      : httpTunnel(proxy, server, timeout, tls.ca)
    )
      .then((socket) => {
        socket.setNoDelay().setKeepAlive(true, POOL.keepAliveMsecs);
        // Node starts a request's timer for a socket that it has connected itself, and for no other before it is secure.
        return (secure ? connect({ ...options, socket }) : socket).setTimeout(options.timeout ?? 0);
      })
      .then((socket) => done(null, socket), done);
  };
  return Object.assign(agent, { createConnection });
}
