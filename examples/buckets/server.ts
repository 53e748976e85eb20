// A storage service to try the operator against, with its buckets in memory. It listens on 127.0.0.1.
//
//   node server.ts [PORT]     (before Node 22.18: npx tsx server.ts)
//
//   PUT    /buckets/NAMESPACE/NAME               { gigabytes }: creates or resizes, and answers with the bucket
//   PUT    /buckets/NAMESPACE/NAME/credentials   { password, version }
//   DELETE /buckets/NAMESPACE/NAME
//   GET    /events                               a line of JSON for each change that the operator did not make
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { z } from "zod";

const MOST_GIGABYTES = 1024;
const sizeSchema = z.object({ gigabytes: z.int().positive().max(MOST_GIGABYTES) });
const credentialsSchema = z.object({ password: z.string().min(16), version: z.string() });

export interface Capacity {
  perSecond: number;
  /** How many calls may come at once after a quiet time. */
  burst: number;
  concurrency: number;
  /** How long each call takes. */
  latencyMs: number;
}

interface StoredBucket {
  gigabytes: number;
  credentials?: z.infer<typeof credentialsSchema>;
}

type Answer = readonly [status: number, body: object];

export class StorageServer {
  /** By `namespace/name`. */
  readonly buckets = new Map<string, StoredBucket>();
  readonly stats = { calls: 0, throttled: 0, mostAtOnce: 0 };
  readonly subscribers = new Set<ServerResponse>();
  readonly capacity: Capacity;
  url = "";
  #underWay = 0;
  #tokens = Infinity;
  #countedAtMs = 0;
  readonly #http = createServer((request, response) => {
    this.#serve(request, response).catch(() => response.destroy());
  });

  constructor(capacity: Partial<Capacity> = {}) {
    this.capacity = { perSecond: 10, burst: 3, concurrency: 4, latencyMs: 0, ...capacity };
  }

  async listen(port = 0): Promise<this> {
    await once(this.#http.listen(port, "127.0.0.1"), "listening");
    const address = this.#http.address();
    this.url = `http://127.0.0.1:${typeof address === "object" ? address?.port : port}`;
    return this;
  }

  close(): void {
    this.#http.close().closeAllConnections();
  }

  /** Tells the subscribers that a bucket has changed. */
  announce(id: string): void {
    const [namespace, name] = id.split("/");
    for (const subscriber of this.subscribers) subscriber.write(`${JSON.stringify({ namespace, name })}\n`);
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (request.url === "/events") {
      this.subscribers.add(response.on("close", () => this.subscribers.delete(response)));
      return response.flushHeaders();
    }
    const body = await text(request);
    this.stats.calls++;
    this.stats.mostAtOnce = Math.max(this.stats.mostAtOnce, this.#underWay + 1);
    if (this.#underWay >= this.capacity.concurrency || !this.#takeToken()) {
      this.stats.throttled++;
      response.writeHead(429, { "retry-after": "2" }).end(JSON.stringify({ message: "Too many requests." }));
      return;
    }
    this.#underWay++;
    await setTimeout(this.capacity.latencyMs);
    this.#underWay--;
    const [status, answer] = this.#answer(request, body);
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(answer));
  }

  #takeToken(): boolean {
    const { perSecond, burst } = this.capacity;
    const nowMs = performance.now();
    this.#tokens = Math.min(burst, this.#tokens + ((nowMs - this.#countedAtMs) * perSecond) / 1000);
    this.#countedAtMs = nowMs;
    if (this.#tokens < 1) return false;
    this.#tokens--;
    return true;
  }

  #answer({ method, url = "", headers }: IncomingMessage, body: string): Answer {
    const [, id, part = ""] = /^\/buckets\/([^/]+\/[^/]+)(\/credentials)?$/.exec(url) ?? [];
    if (id === undefined) return [404, { message: "There is no such path." }];
    try {
      const answer = this.#change(`${method}${part}`, id, body);
      if (answer[0] === 200 && headers["user-agent"] !== "buckets-operator") this.announce(id);
      return answer;
    } catch (error) {
      if (error instanceof z.ZodError) return [422, { message: z.prettifyError(error) }];
      return [400, { message: "The body is not JSON." }];
    }
  }

  #change(action: string, id: string, body: string): Answer {
    const bucket = this.buckets.get(id);
    switch (action) {
      case "PUT": {
        const { gigabytes } = sizeSchema.parse(JSON.parse(body));
        this.buckets.set(id, { ...bucket, gigabytes });
        return [200, { url: `${this.url}/buckets/${id}`, credentialsVersion: bucket?.credentials?.version }];
      }
      case "PUT/credentials":
        if (!bucket) return [404, { message: "There is no such bucket." }];
        bucket.credentials = credentialsSchema.parse(JSON.parse(body));
        return [200, {}];
      case "DELETE":
        this.buckets.delete(id);
        return [200, {}];
      default:
        return [405, { message: "That method is not allowed." }];
    }
  }
}

if (import.meta.url === pathToFileURL(process.argv[1] ?? "").href) {
  const { url } = await new StorageServer().listen(Number(process.argv[2] ?? 8090));
  console.log(`Serving buckets at ${url}`);
}
