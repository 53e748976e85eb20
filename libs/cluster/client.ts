import { request as httpRequest, type IncomingMessage, type OutgoingHttpHeaders } from "node:http";
import { request as httpsRequest } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import type { Counter, Registry } from "prom-client";
import { messageOf } from "../platform/error-message.js";
import { counter } from "../platform/metrics.js";
import { DEFAULT_SILENCE_MS, type Call, type Cluster, type TextStream } from "./cluster.js";
import { Credentials } from "./credentials.js";
import { apiError, certificateFix, hasStatus, UnreachableError } from "./errors.js";
import { untrustedLogin, type ClusterSettings } from "./kubeconfig.js";
import type { Connect } from "./fleet-secrets.js";
import { describeAction, pathOf } from "./resource.js";

const METHODS = {
  get: "GET",
  list: "GET",
  watch: "GET",
  create: "POST",
  update: "PUT",
  patch: "PATCH",
  delete: "DELETE",
} as const;

const THROTTLED_RETRIES = 10;
/** Warnings come as headers, and can be many more than Node's default has room for. */
const LARGEST_HEADERS = 1024 * 1024;

/** The server reads an apply's body as YAML, which refuses some of these characters and takes others for line ends. */
const SPECIAL_IN_YAML = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

function textOf(body: unknown): string {
  const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(body).replace(SPECIAL_IN_YAML, escape);
}

/** Each is `299 - "text"`, in UTF-8. Node joins them with commas. */
function warningsIn(header: string): string[] {
  const matches = Buffer.from(header, "latin1")
    .toString()
    .matchAll(/299 \S+ "((?:[^"\\]|\\.)*)"/g);
  return [...matches].map(([, quoted = ""]) => quoted.replace(/\\(.)/g, "$1"));
}

function readBody(response: IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    response.on("data", (chunk: Buffer) => chunks.push(chunk));
    response.on("end", () =>
      resolve((chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks)).toString()),
    );
    response.on("error", reject);
  });
}

function parseLeniently(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function acceptFor({ verb, metadataOnly }: Call): string {
  const type = verb === "list" ? "PartialObjectMetadataList" : "PartialObjectMetadata";
  return metadataOnly ? `application/json;as=${type};g=meta.k8s.io;v=v1,application/json` : "application/json";
}

/** Calls one API server over kept-alive connections. It waits out a 429 and tries new credentials after a 401. */
export class KubeClient implements Cluster {
  readonly #credentials: Credentials;
  readonly #requests: Counter | undefined;
  /** Every answer about a deprecated kind has the same. */
  #warned = { header: "", warnings: warningsIn("") };
  readonly trust: string | undefined;

  /** Throws `UsageError` if there is no usable kubeconfig. `countedAs` takes the place of its host in metrics. */
  constructor(
    readonly cluster: string,
    settings: ClusterSettings,
    metrics?: Registry,
    private readonly countedAs?: string,
  ) {
    this.trust = settings.login && JSON.stringify(settings.login.cluster);
    this.#credentials = new Credentials(cluster, settings);
    this.#requests =
      metrics &&
      counter(metrics, "rest_client_requests_total", "Requests to the API server.", ["code", "host", "method"]);
  }

  get server(): URL {
    return this.#credentials.server;
  }

  retire(): void {
    this.#credentials.retire();
  }

  async call<T>(call: Call): Promise<T> {
    return JSON.parse(await this.text(call)) as T;
  }

  async text(call: Call): Promise<string> {
    const response = await this.open(call);
    try {
      return await readBody(response);
    } catch (cause) {
      throw this.unreachable(call, cause);
    }
  }

  async stream(call: Call): Promise<TextStream> {
    const response = await this.open(call);
    // It reads the socket only as fast as the caller does.
    const chunks = response.setEncoding("utf8")[Symbol.asyncIterator]() as AsyncIterator<string, undefined>;
    response.on("error", () => undefined);
    return {
      read: () =>
        chunks.next().then(
          ({ value }) => value,
          (cause: unknown) => Promise.reject(this.unreachable(call, cause)),
        ),
      close: () => void response.destroy(),
    };
  }

  /** A successful response, with its body still to read. */
  async open(call: Call): Promise<IncomingMessage> {
    for (let attempt = 0; ; attempt++) {
      const response = await this.#send(call);
      const status = response.statusCode ?? 0;
      if (status >= 200 && status < 300) {
        const { warning: header = "" } = response.headers;
        if (header !== this.#warned.header) this.#warned = { header, warnings: warningsIn(header) };
        for (const warning of this.#warned.warnings) call.onWarning?.(warning);
        return response;
      }
      const body = parseLeniently(await readBody(response).catch(() => ""));
      const error = apiError(describeAction(call.verb, call.resource), status, body, response.headers["retry-after"]);
      // A token file that was read while it was being replaced is empty, which the server takes for no credentials.
      const rejected = status === 401 || (status === 403 && error.message.includes('"system:anonymous"'));
      if (rejected && attempt === 0) this.#credentials.reload();
      else if (hasStatus(error, 429) && attempt < THROTTLED_RETRIES) {
        await sleep(Math.min(error.retryAfterMs ?? 1000, 60_000), undefined, { signal: call.signal });
      } else throw error;
    }
  }

  unreachable(call: Call, cause: unknown): UnreachableError {
    const action = describeAction(call.verb, call.resource);
    const { proxy } = this.#credentials;
    const place = this.server.origin + (proxy ? ` through the proxy ${proxy.protocol}//${proxy.host}` : "");
    return new UnreachableError(
      `Could not ${action}: no answer from the API server at ${place} (${messageOf(cause)})${certificateFix(cause)}`,
      { cause },
    );
  }

  // Why this is not undici or HTTP/2: see "Where the time goes" in docs/performance.md.
  async #send(call: Call): Promise<IncomingMessage> {
    const { server } = this;
    const { agent, headers: proof } = await this.#credentials.get(call.signal).catch((cause: unknown) => {
      throw new UnreachableError(
        `Could not get credentials for cluster "${this.cluster}": ${messageOf(cause).trim()}`,
        { cause },
      );
    });
    const method = METHODS[call.verb];
    const query = Object.entries(call.query ?? {}).flatMap(([name, value]) =>
      value === undefined ? [] : [`${name}=${encodeURIComponent(value)}`],
    );
    // With a text for a body, Node would encode the headers as UTF-8 too, and a user's name in them twice.
    const body = call.body === undefined ? undefined : Buffer.from(textOf(call.body));
    const headers: OutgoingHttpHeaders = { accept: acceptFor(call), "user-agent": "reckon", ...proof };
    if (body !== undefined) {
      headers["content-type"] = call.contentType ?? "application/json";
      headers["content-length"] = body.length;
    }
    const count = (code: string | number): void =>
      this.#requests?.inc({ code, host: this.countedAs ?? server.host, method });

    call.beforeSend?.();
    return new Promise((resolve, reject) => {
      const request = (server.protocol === "http:" ? httpRequest : httpsRequest)({
        agent,
        method,
        headers,
        host: server.hostname.replace(/^\[|\]$/g, ""),
        port: server.port,
        path:
          server.pathname.replace(/\/$/, "") + pathOf(call.resource) + (query.length > 0 ? `?${query.join("&")}` : ""),
        signal: call.signal,
        maxHeaderSize: LARGEST_HEADERS,
        timeout: call.silenceMs ?? DEFAULT_SILENCE_MS,
      });
      let response: IncomingMessage | undefined;
      request.on("response", (arrived) => {
        count(arrived.statusCode ?? 0);
        resolve((response = arrived));
      });
      request.on("timeout", () => {
        this.#credentials.dropIdleConnections();
        (response ?? request).destroy(new Error("the connection went silent"));
      });
      request.on("error", (cause) => {
        if (response) return;
        count("<error>");
        reject(this.unreachable(call, cause));
      });
      request.end(body);
    });
  }
}

/** Clusters come and go, so their requests are counted under the fleet's name. */
export function fleetConnector(metrics?: Registry): Connect {
  return (fleet, name, kubeconfig) => new KubeClient(name, { login: untrustedLogin(kubeconfig) }, metrics, fleet);
}
