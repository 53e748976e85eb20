import { once } from "node:events";
import { request } from "node:http";
import { createServer } from "node:https";
import { onTestFinished } from "vitest";
import { createCertificateAuthority } from "../../libs/tooling/stack/index.js";

/** Ends TLS in front of a port on loopback for the current test, as an ingress does. Resolves to its own address. */
export async function startTlsProxy(port: number): Promise<string> {
  const authority = await createCertificateAuthority();
  const server = createServer(await authority.issueServer(), (incoming, outgoing) => {
    const { method, url: path } = incoming;
    const headers = { ...incoming.headers, host: "console.example", "x-forwarded-proto": "https" };
    const upstream = request({ host: "127.0.0.1", port, method, path, headers, agent: false }, (answer) =>
      answer.on("error", () => outgoing.destroy()).pipe(outgoing.writeHead(answer.statusCode, answer.headers)),
    );
    upstream.on("error", () => {
      if (outgoing.headersSent) outgoing.destroy();
      else outgoing.writeHead(502, { "content-type": "text/html" }).end("<h1>Bad Gateway</h1>");
    });
    incoming.pipe(upstream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return `https://127.0.0.1:${server.address().port}`;
}
