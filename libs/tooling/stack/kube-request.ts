import { Agent, request } from "node:https";

export interface KubeResponse<T = unknown> {
  status: number;
  /** Parsed when it is JSON, otherwise the text. */
  body: T;
}

/** A string body is sent as it is, anything else as JSON. A PATCH is a merge patch unless `contentType` says otherwise. */
export type KubeRequest = <T = unknown>(
  method: string,
  path: string,
  body?: unknown,
  contentType?: string,
) => Promise<KubeResponse<T>>;

const SILENCE_LIMIT_MS = 70_000;

export function connectToKube(url: string, caPem: string, token: string): { request: KubeRequest; close(): void } {
  const agent = new Agent({ keepAlive: true, maxSockets: 64, ca: caPem, timeout: SILENCE_LIMIT_MS });
  const send = <T>(method: string, path: string, body?: unknown, contentType?: string): Promise<KubeResponse<T>> =>
    new Promise<{ status: number; text: string; isJson: boolean }>((resolve, reject) => {
      const payload = typeof body === "string" || body === undefined ? body : JSON.stringify(body);
      const headers = {
        authorization: `Bearer ${token}`,
        ...(payload !== undefined && {
          "content-type": contentType ?? (method === "PATCH" ? "application/merge-patch+json" : "application/json"),
          "content-length": Buffer.byteLength(payload),
        }),
      };
      const outgoing = request(url, { method, path, agent, headers }, (response) => {
        const chunks: Buffer[] = [];
        response.on("data", (chunk: Buffer) => chunks.push(chunk)).on("error", reject);
        response.on("end", () =>
          resolve({
            status: response.statusCode ?? 0,
            text: Buffer.concat(chunks).toString(),
            isJson: /^application\/json(?!;stream)/.test(response.headers["content-type"] ?? ""),
          }),
        );
      });
      outgoing.on("timeout", () => outgoing.destroy(new Error(`${method} ${path} got no answer`)));
      outgoing.on("error", reject).end(payload);
    }).then(({ status, text, isJson }) => ({ status, body: (isJson ? parseOrKeep(text) : text) as T }));
  return { request: send, close: () => agent.destroy() };
}

/** A watch is labelled as JSON but holds one document per line. */
function parseOrKeep(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
