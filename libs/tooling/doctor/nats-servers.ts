// What a NATS server tells of itself outside JetStream's API: its greeting, and its monitoring port.
import { once } from "node:events";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { z } from "zod";
import { hostOf } from "../../cluster/proxy-rules.js";
import { messageOf } from "../../platform/error-message.js";

const TIMEOUT_MS = 3000;

const greetingSchema = z.object({
  server_id: z.string(),
  version: z.string(),
  jetstream: z.boolean().optional(),
  domain: z.string().optional(),
  connect_urls: z.array(z.string()).optional(),
});
export type Greeting = z.infer<typeof greetingSchema>;

const storageSchema = z.object({
  server_id: z.string(),
  config: z.object({ max_storage: z.number() }),
  reserved_storage: z.number(),
});
export type ServerStorage = z.infer<typeof storageSchema>;

/** The line that a server sends first, before TLS and before any credentials. */
async function greet(server: URL): Promise<Greeting> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const socket = connect(Number(server.port || 4222), hostOf(server));
  try {
    const [line] = (await once(createInterface({ input: socket }), "line", { signal })) as [string];
    return greetingSchema.parse(JSON.parse(line.replace(/^INFO /, "")));
  } finally {
    socket.destroy();
  }
}

/** Of the servers that answer, each once. */
export async function greetings(servers: readonly URL[]): Promise<Greeting[]> {
  const all = await Promise.all(servers.map((server) => greet(server).catch(() => undefined)));
  return [...new Map(all.flatMap((one) => (one ? [[one.server_id, one] as const] : []))).values()];
}

export async function storageOf(monitors: readonly URL[]): Promise<ServerStorage[]> {
  const read = async (monitor: URL): Promise<ServerStorage> => {
    try {
      const response = await fetch(new URL("/jsz", monitor), { signal: AbortSignal.timeout(TIMEOUT_MS) });
      const storage = storageSchema.safeParse(await response.json().catch(() => undefined)).data;
      if (storage) return storage;
      throw new Error("it is not the monitoring port of a server with JetStream");
    } catch (error) {
      throw new Error(`Cannot read ${monitor.origin}/jsz: ${messageOf((error as Error).cause ?? error)}.`);
    }
  };
  return [...new Map((await Promise.all(monitors.map(read))).map((one) => [one.server_id, one])).values()];
}
