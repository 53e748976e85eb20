// The client of the storage service. It lives outside of runs: `setup` makes it, and effects call it.
import { once } from "node:events";
import { get } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { type ObjectKey, RetryError, type SetupContext, TerminalError } from "kube-reckon";
import { z } from "zod";

const RECONNECT_MS = 1000;
const bucketSchema = z.object({ url: z.string(), credentialsVersion: z.string().optional() });
const eventSchema = z.object({ namespace: z.string(), name: z.string() });

type Setup = SetupContext<{ readonly url: string }>;

/** Each call is safe to repeat, since an effect runs at least once. */
export interface Storage {
  put(id: string, size: { gigabytes: number }, signal: AbortSignal): Promise<z.infer<typeof bucketSchema>>;
  setCredentials(id: string, credentials: { password: string; version: string }, signal: AbortSignal): Promise<void>;
  remove(id: string, signal: AbortSignal): Promise<void>;
}

export function connect({ settings, metrics }: Setup): Storage {
  const requests = metrics.counter({
    name: "storage_requests_total",
    help: "Calls to the storage service, by the status of the answer.",
    labelNames: ["code"],
  });

  async function call(method: string, path: string, body: object | undefined, signal: AbortSignal): Promise<unknown> {
    const request = { method, headers: { "user-agent": "buckets-operator" }, body: JSON.stringify(body), signal };
    const response = await fetch(`${settings.url}/buckets/${path}`, request);
    requests.inc({ code: response.status });
    const text = await response.text();
    if (response.ok) return JSON.parse(text);
    const message = `The storage service answered ${response.status}: ${text}`;
    if (response.status === 422) throw new TerminalError(message);
    const seconds = Number(response.headers.get("retry-after"));
    throw new RetryError(message, { after: seconds > 0 ? seconds * 1000 : undefined });
  }

  return {
    put: async (id, size, signal) => bucketSchema.parse(await call("PUT", id, size, signal)),
    setCredentials: async (id, body, signal) => void (await call("PUT", `${id}/credentials`, body, signal)),
    remove: async (id, signal) => void (await call("DELETE", id, undefined, signal)),
  };
}

/** The buckets that change from outside, until the stream ends. `fetch` would give up on a stream that is quiet. */
async function* changes({ settings, signal }: Setup): AsyncGenerator<ObjectKey> {
  const request = get(`${settings.url}/events`, { signal });
  const [input] = await once(request, "response");
  request.on("error", (error) => input.destroy(error));
  try {
    for await (const line of createInterface({ input })) yield eventSchema.parse(JSON.parse(line));
  } finally {
    request.destroy();
  }
}

/** Runs the key of each bucket that changes, until the worker stops. `resync` finds what a broken stream has missed. */
export async function followChanges(setup: Setup): Promise<void> {
  const { enqueue, log, signal } = setup;
  while (!signal.aborted) {
    try {
      for await (const key of changes(setup)) await enqueue(key);
    } catch (error) {
      if (!signal.aborted) log.warn({ error: String(error) }, "The storage service's event stream broke");
    }
    await setTimeout(RECONNECT_MS, undefined, { signal }).catch(() => undefined);
  }
}
