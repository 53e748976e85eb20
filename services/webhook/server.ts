import type { IncomingMessage } from "node:http";
import { createServer, type Server } from "node:https";
import { Gauge, Histogram } from "prom-client";
import { counter } from "../../libs/platform/metrics.js";
import type { ServiceContext } from "../../libs/runtime/host/service.js";
import type { Endpoint } from "../../libs/tooling/manifests/registration.js";
import { answerReview, malformed, type Answer } from "./review.js";

/** An object and its old version, of up to 3 MiB each, and the rest of the review. */
const LARGEST_REVIEW_MIB = 7;
const LARGEST_REVIEW_BYTES = LARGEST_REVIEW_MIB * 1024 * 1024;
/** Longer than the API server keeps an idle connection, so that we never close one that it is about to use. */
const KEEP_ALIVE_MS = 120_000;

/** The body, or nothing as soon as it is known to be too large. The rest is then read and dropped. */
function readBody(request: IncomingMessage): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    if (Number(request.headers["content-length"]) > LARGEST_REVIEW_BYTES) return resolve(undefined);
    request.on("data", (chunk: Buffer) => {
      bytes += chunk.length;
      if (bytes <= LARGEST_REVIEW_BYTES) return void chunks.push(chunk);
      chunks.length = 0;
      resolve(undefined);
    });
    request.on("end", () => resolve(Buffer.concat(chunks).toString()));
    request.on("error", reject);
  });
}

/** Answers reviews. It can complete no handshake until `setSecureContext` gives it a certificate. */
export function createReviewServer(
  endpoints: readonly Endpoint[],
  { log, metrics, stopping }: Pick<ServiceContext, "log" | "metrics" | "stopping">,
): Server {
  const byPath = new Map(endpoints.map((endpoint) => [endpoint.path, endpoint]));
  const shared = { labelNames: ["webhook"], registers: [metrics] };
  const prefix = "controller_runtime_webhook";
  const requests = counter(metrics, `${prefix}_requests_total`, "Reviews by HTTP status.", ["webhook", "code"]);
  const results = counter(metrics, "reckon_webhook_reviews_total", "Reviews by result.", ["webhook", "result"]);
  const latency = new Histogram({ ...shared, name: `${prefix}_latency_seconds`, help: "Time to answer a review." });
  const inFlight = new Gauge({ ...shared, name: `${prefix}_requests_in_flight`, help: "Reviews being answered." });
  for (const webhook of byPath.keys()) {
    for (const result of ["error", "timeout"]) results.inc({ webhook, result }, 0);
  }

  async function review(endpoint: Endpoint, request: IncomingMessage): Promise<Answer> {
    if (request.method !== "POST") return malformed(405, "Send an AdmissionReview with POST.");
    if (!/^application\/json\s*(;|$)/i.test(request.headers["content-type"] ?? "")) {
      return malformed(415, "Send the AdmissionReview with the content type application/json.");
    }
    const text = await readBody(request);
    if (text === undefined) return malformed(413, `The review is over the limit of ${LARGEST_REVIEW_MIB} MiB.`);
    return answerReview(endpoint, text, log);
  }

  async function route(request: IncomingMessage): Promise<Answer> {
    const endpoint = byPath.get(request.url?.split("?")[0] ?? "");
    if (!endpoint)
      return malformed(404, `No webhook has this path. There are: ${[...byPath.keys()].join(", ") || "none"}`);
    const labels = { webhook: endpoint.path };
    const observe = latency.startTimer(labels);
    inFlight.inc(labels);
    const answer = await review(endpoint, request).finally(() => inFlight.dec(labels));
    observe();
    requests.inc({ ...labels, code: answer.status });
    results.inc({ ...labels, result: answer.result });
    return answer;
  }

  const server = createServer({ requestTimeout: 30_000, keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    route(request).then(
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
