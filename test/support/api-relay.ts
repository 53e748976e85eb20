import { once } from "node:events";
import { createServer } from "node:http";
import { request } from "node:https";
import { buffer } from "node:stream/consumers";
import { constants, gunzipSync } from "node:zlib";
import { onTestFinished } from "vitest";
import type { LocalKube } from "../../libs/tooling/stack/index.js";

const textOf = (body: Buffer) =>
  String(body[0] === 0x1f ? gunzipSync(body, { finishFlush: constants.Z_SYNC_FLUSH }) : body);

/**
 * An HTTP relay to the real API server. It lists the calls that pass, and can hold one back before the server gets it,
 * or hold back the server's response. It makes up no answer, unless `intercept` gives one and returns something truthy.
 * Calls are made with `token`, by default the admin's.
 */
export async function startApiRelay(kube: LocalKube, intercept?: (incoming, outgoing) => unknown, token?: string) {
  const calls: { line: string; status?: number; atMs: number; response(): string }[] = [];
  const holds = new Set<{ match: RegExp; at: string; arrive(): void; released: Promise<void> }>();

  const flowing = new Set<{ line: string; response; outgoing }>();

  async function pass(line: string, at: string) {
    const hold = [...holds].find((one) => one.at === at && one.match.test(line));
    if (!hold) return;
    holds.delete(hold);
    hold.arrive();
    await hold.released;
  }

  async function relay(incoming, outgoing) {
    const chunks: Buffer[] = [];
    const line = `${incoming.method} ${incoming.url}`;
    const call = { line, status: undefined, atMs: Date.now(), response: () => textOf(Buffer.concat(chunks)) };
    calls.push(call);
    if (intercept?.(incoming, outgoing)) return;
    const body = await buffer(incoming);
    await pass(call.line, "request");
    const headers = { ...incoming.headers, host: "localhost", authorization: `Bearer ${token ?? kube.token}` };
    const forwarded = request(kube.url + incoming.url, { method: incoming.method, headers, ca: kube.caPem });
    const [response] = await once(forwarded.on("error", () => outgoing.destroy()).end(body), "response");
    call.status = response.statusCode;
    response.on("error", () => outgoing.destroy());
    await pass(call.line, "response");
    outgoing.on("close", () => response.destroy());
    outgoing.writeHead(response.statusCode, response.headers).write("", "latin1");
    response.on("data", (chunk) => chunks.push(chunk)).pipe(outgoing);
    const flow = { line: call.line, response, outgoing };
    flowing.add(flow);
    outgoing.on("close", () => flowing.delete(flow));
  }

  const server = createServer((incoming, outgoing) => relay(incoming, outgoing).catch(() => outgoing.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());

  return {
    env: { KUBECONFIG: kube.kubeconfigFor({ server: `http://127.0.0.1:${server.address().port}` }) },
    /** The calls so far whose `METHOD /path?query` matches. `response()` is the body that has passed so far. */
    calls: (match: RegExp) => calls.filter(({ line }) => match.test(line)),
    /** Holds back the rest of the matching responses that are under way, such as a watch, until the result is called. */
    stall(match: RegExp) {
      const stalled = [...flowing].filter(({ line }) => match.test(line));
      if (stalled.length === 0) throw new Error(`No response to ${match} is under way.`);
      for (const { response } of stalled) response.unpipe();
      return () => stalled.forEach(({ response, outgoing }) => response.pipe(outgoing));
    },
    /** Holds the next matching call. */
    hold(match: RegExp, at: "request" | "response") {
      let arrive, release;
      const arrived = new Promise<void>((resolve) => (arrive = resolve));
      holds.add({ match, at, arrive, released: new Promise((resolve) => (release = resolve)) });
      return { arrived, release };
    },
  };
}

export const WRITES = /^(POST|PUT|PATCH|DELETE) /;
export const LISTS = /^GET \S+\?limit=/;
