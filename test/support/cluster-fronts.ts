// What stands between a client and an API server in other people's networks. All of it listens on loopback.
import { once } from "node:events";
import { createServer as httpServer } from "node:http";
import { createServer as httpsServer, request as httpsRequest } from "node:https";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { generate } from "selfsigned";

export interface Front {
  readonly port: number;
  /** The targets that clients asked a proxy for. */
  readonly asked: string[];
  close(): void;
}

async function listen(server, asked = [], host = "127.0.0.1"): Promise<Front> {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("error", () => undefined)));
  await once(server.listen(0, host), "listening");
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  return { port: server.address().port, asked, close };
}

const join = (socket, port, host = "127.0.0.1") => pipeline(socket, connect(port, host), socket, () => undefined);

/** A root, an intermediate, and a certificate for localhost, 127.0.0.1 and ::1 that the intermediate signed. */
export async function certificateChain() {
  const issue = (name, issuer, extensions) =>
    generate([{ name: "commonName", value: name }], {
      keyType: "ec",
      algorithm: "sha256",
      notBeforeDate: new Date(Date.now() - 3_600_000),
      ...(issuer && { ca: { key: issuer.private, cert: issuer.cert } }),
      extensions,
    });
  const signs = [
    { name: "basicConstraints", cA: true, critical: true },
    { name: "keyUsage", keyCertSign: true, critical: true },
  ];
  const altNames = [
    { type: 2, value: "localhost" },
    { type: 7, ip: "127.0.0.1" },
    { type: 7, ip: "::1" },
  ];
  const root = await issue("root", undefined, signs);
  const intermediate = await issue("intermediate", root, signs);
  const leaf = await issue("leaf", intermediate, [{ name: "subjectAltName", altNames }]);
  const serving = { cert: `${leaf.cert}\n${intermediate.cert}`, key: leaf.private };
  return { root: root.cert, intermediate: intermediate.cert, leaf: leaf.cert, serving };
}

/** Serves the API under `prefix` with its own certificate, as Rancher does. With none, it logs in as `kubectl proxy` does. */
export function startGateway(kube, { serving, prefix = "", host }): Promise<Front> {
  const forward = (incoming, outgoing) => {
    if (!incoming.url.startsWith(`${prefix}/api`)) return void outgoing.writeHead(404).end();
    const headers = { ...(!serving && { authorization: `Bearer ${kube.token}` }), ...incoming.headers };
    const options = { method: incoming.method, headers, ca: kube.caPem, servername: "localhost", agent: false };
    const upstream = httpsRequest(kube.url + incoming.url.slice(prefix.length), options, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(upstream.on("error", () => outgoing.destroy()));
  };
  return listen(serving ? httpsServer(serving, forward) : httpServer(forward), [], host);
}

/** Leads every tunnel to `port`, whatever target is asked for. */
export function startHttpProxy(port, { serving, login, host } = {}): Promise<Front> {
  const asked = [];
  const server = (serving ? httpsServer(serving) : httpServer()).on("connect", ({ url, headers }, socket) => {
    if (login && headers["proxy-authorization"] !== `Basic ${btoa(login)}`)
      return void socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    asked.push(url);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    join(socket, port, host);
  });
  return listen(server, asked, host);
}

/** The same over SOCKS 5. */
export function startSocksProxy(port): Promise<Front> {
  const asked = [];
  const server = createServer((socket) =>
    socket.once("data", () => {
      socket.write(Buffer.from([5, 0]));
      socket.once("data", (wish) => {
        const host = wish[3] === 1 ? wish.subarray(4, 8).join(".") : wish.subarray(5, -2);
        asked.push(`${host}:${wish.readUInt16BE(wish.length - 2)}`);
        socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
        join(socket, port);
      });
    }),
  );
  return listen(server, asked);
}
