import { createServer, type Server } from "node:http";
import type { AddressInfo, Server as NetServer } from "node:net";
import { UsageError } from "../../platform/usage-error.js";

interface Metrics {
  readonly contentType: string;
  metrics(): Promise<string>;
}

/** Resolves to the port. A port that cannot be had is a usage error that names the flag. */
export function listen(server: NetServer, host: string, port: number, flag = "--port"): Promise<number> {
  return new Promise((resolve, reject) => {
    server.once("error", (cause: NodeJS.ErrnoException) => {
      const reason = cause.code === "EADDRINUSE" ? "it is in use" : cause.message;
      reject(
        new UsageError(
          `Cannot listen on ${host}:${port}: ${reason}. Choose another with ${flag}; 0 picks a free one.`,
          { cause },
        ),
      );
    });
    // Given no host, Node listens on `::`, or on 0.0.0.0 where the kernel has no IPv6.
    server.listen(port, host === "::" ? undefined : host, () => resolve((server.address() as AddressInfo).port));
  });
}

/** The status, content type and body for `/healthz`, `/readyz` or `/metrics`; `undefined` for any other path. */
export async function answerProbe(
  path: string,
  problems: readonly string[],
  metrics: Metrics,
): Promise<[number, string, string] | undefined> {
  const text = "text/plain; charset=utf-8";
  if (path === "/healthz") return [200, text, "ok\n"];
  if (path === "/readyz") return problems.length > 0 ? [503, text, `${problems.join("\n")}\n`] : [200, text, "ok\n"];
  return path === "/metrics" ? [200, metrics.contentType, await metrics.metrics()] : undefined;
}

export function createProbeServer(problems: () => readonly string[], metrics: Metrics): Server {
  return createServer((request, response) => {
    answerProbe(request.url?.split("?")[0] ?? "", problems(), metrics).then(
      ([status, type, body] = [404, "text/plain", "Try /healthz, /readyz or /metrics.\n"]) =>
        response.writeHead(status, { "content-type": type, "x-content-type-options": "nosniff" }).end(body),
      () => response.writeHead(500).end(),
    );
  });
}
