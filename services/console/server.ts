import { readdirSync, readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type Server } from "node:http";
import { extname } from "node:path";
import type { Registry } from "prom-client";
import { BusError } from "../../libs/bus/errors.js";
import { aborted, linkedAbort } from "../../libs/platform/abort.js";
import { messageOf } from "../../libs/platform/error-message.js";
import { UsageError } from "../../libs/platform/usage-error.js";
import { type Logger } from "../../libs/runtime/host/logger.js";
import { answerProbe } from "../../libs/runtime/host/probes.js";
import { carriesToken, namesLoopback } from "./access.js";
import { ROUTES } from "./api.js";
import type { Session } from "./session.js";

export interface ServerOptions {
  readonly token: string | undefined;
  readonly log: Logger;
  readonly metrics: Registry;
  readonly problems: () => readonly string[];
  /** `undefined` while there is no bus or no installation. `lost` aborts when the session stops answering. */
  readonly session: () => { readonly session: Session; readonly lost: AbortSignal } | undefined;
}

type Answer = readonly [status: number, type: string, body: string | Buffer];

const TYPES = new Map([
  [".html", "text/html; charset=utf-8"],
  [".css", "text/css; charset=utf-8"],
  [".js", "text/javascript; charset=utf-8"],
  [".svg", "image/svg+xml"],
]);

const HEADERS = {
  // With no Trusted Types policy allowed, the browser refuses to turn any string into markup.
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cross-origin-resource-policy": "same-origin",
  "cache-control": "no-store",
};

const PAGES = /^\/(failing|timers|objects(\/[^/]+\/[^/]+)?)?$/;

/** Reads all assets at the start, so that a request's path is never used to open a file. */
function loadAssets(): Map<string, Answer> {
  const folder = new URL("assets/", import.meta.url);
  return new Map(
    readdirSync(folder).flatMap((name) => {
      const type = TYPES.get(extname(name));
      return type ? [[`/assets/${name}`, [200, type, readFileSync(new URL(name, folder))]] as const] : [];
    }),
  );
}

const json = (status: number, value: unknown): Answer => [status, "application/json", JSON.stringify(value)];
const refusal = (status: number, error: string): Answer => json(status, { error });

async function answerApi(path: string, query: URLSearchParams, options: ServerOptions): Promise<Answer> {
  const name = path.slice("/api/".length);
  if (!Object.hasOwn(ROUTES, name)) return refusal(404, `There is no ${path}.`);
  const outage = (): Answer => refusal(503, options.problems().join(" "));
  const current = options.session();
  if (!current) return outage();
  const over = linkedAbort(current.lost);
  try {
    const answering = ROUTES[name as keyof typeof ROUTES](current.session, query).then((value) => json(200, value));
    return await Promise.race([answering, aborted(over.signal).then(outage)]);
  } catch (error) {
    if (error instanceof UsageError) return refusal(400, error.message);
    if (error instanceof BusError) return refusal(503, error.message);
    throw error;
  } finally {
    over.abort();
  }
}

export function createConsoleServer(options: ServerOptions): Server {
  const { token, log, metrics, problems } = options;
  const assets = loadAssets();

  async function answer({ url = "", method, headers }: IncomingMessage): Promise<Answer> {
    const [path = ""] = url.split("?", 1);
    if (token === undefined && !namesLoopback(headers.host))
      return refusal(403, "Open the console as localhost or 127.0.0.1. Any other name needs RECKON_CONSOLE_TOKEN.");
    if (method !== "GET" && method !== "HEAD") return refusal(405, "The console only reads. Use GET.");
    if (path.startsWith("/api/")) {
      if (token !== undefined && !carriesToken(headers.authorization, token))
        return refusal(401, "Give the console's token, as: Authorization: Bearer TOKEN");
      return answerApi(path, new URLSearchParams(url.slice(path.length)), options);
    }
    const found = assets.get(path) ?? (await answerProbe(path, problems(), metrics));
    const [, type = "", page = ""] = assets.get("/assets/index.html") ?? [];
    return found ?? [PAGES.test(path) ? 200 : 404, type, page];
  }

  return createServer((request, response) => {
    void answer(request)
      .catch((error: unknown) => {
        log.error({ err: error }, "A request failed");
        return refusal(500, `The console failed: ${messageOf(error)}`);
      })
      .then(([status, type, body]) => {
        const asks = {
          ...(status === 401 && { "www-authenticate": "Bearer" }),
          ...(status === 405 && { allow: "GET, HEAD" }),
        };
        response.writeHead(status, { ...HEADERS, ...asks, "content-type": type }).end(body);
      });
  });
}
