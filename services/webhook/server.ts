import type { IncomingMessage } from "node:http";
import { createServer, type Server } from "node:https";
import { Gauge, Histogram } from "prom-client";
import { counter } from "../../libs/platform/metrics.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import { malformed, type Answer } from "./review.js";
import type { Route } from "./routes.js";

/** Longer than the API server keeps an idle connection, so that we never close one that it is about to use. */
const KEEP_ALIVE_MS = 120_000;

/** The body, or nothing as soon as it is known to be too large. The rest is then read and dropped. */
function readBody(request: IncomingMessage, largestBytes: number): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    if (Number(request.headers["content-length"]) > largestBytes) return resolve(undefined);
    request.on("data", (chunk: Buffer) => {
      bytes += chunk.length;
      if (bytes <= largestBytes) return void chunks.push(chunk);
      chunks.length = 0;
      resolve(undefined);
    });
    request.on("end", () => resolve(Buffer.concat(chunks).toString()));
    request.on("error", reject);
  });
}

/** Answers reviews. It can complete no handshake until `setSecureContext` gives it a certificate. */
export function createReviewServer(
  routes: ReadonlyMap<string, Route>,
  { log, metrics, stopping }: Pick<ServiceContext, "log" | "metrics" | "stopping">,
): Server {
  const shared = { labelNames: ["webhook"], registers: [metrics] };
  const prefix = "controller_runtime_webhook";
  const requests = counter(metrics, `${prefix}_requests_total`, "Reviews by HTTP status.", ["webhook", "code"]);
  const results = counter(metrics, "reckon_webhook_reviews_total", "Reviews by result.", ["webhook", "result"]);
  const latency = new Histogram({ ...shared, name: `${prefix}_latency_seconds`, help: "Time to answer a review." });
  const inFlight = new Gauge({ ...shared, name: `${prefix}_requests_in_flight`, help: "Reviews being answered." });
  for (const webhook of routes.keys()) {
    for (const result of ["error", "timeout"]) results.inc({ webhook, result }, 0);
  }

  async function review(route: Route, request: IncomingMessage): Promise<Answer> {
    if (request.method !== "POST") return route.malformed(405, `Send ${route.takes} with POST.`);
    if (!/^application\/json\s*(;|$)/i.test(request.headers["content-type"] ?? "")) {
      return route.malformed(415, `Send ${route.takes} with the content type application/json.`);
    }
    const text = await readBody(request, route.largestMib * 1024 * 1024);
    if (text === undefined) return route.malformed(413, `The review is over the limit of ${route.largestMib} MiB.`);
    return route.answer(text);
  }

  async function respond(request: IncomingMessage): Promise<Answer> {
    const path = request.url?.split("?")[0] ?? "";
    const route = routes.get(path);
    if (!route)
      return malformed(404, `No webhook has this path. There are: ${[...routes.keys()].join(", ") || "none"}`);
    const labels = { webhook: path };
    const observe = latency.startTimer(labels);
    inFlight.inc(labels);
    const answer = await review(route, request).finally(() => inFlight.dec(labels));
    observe();
    requests.inc({ ...labels, code: answer.status });
    results.inc({ ...labels, result: answer.result });
    return answer;
  }

  const server = createServer({ requestTimeout: 30_000, keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    respond(request).then(
      ({ status, body }) => {
        if (stopping.aborted) response.setHeader("connection", "close");
        if (status === 405) response.setHeader("allow", "POST");
        response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
      },
      (err: unknown) => {
        log.debug({ err }, "A request broke off");
        response.destroy();
      },
    );
  });
  server.on("tlsClientError", (err) => log.debug({ err }, "A TLS handshake failed"));
  return server;
}
