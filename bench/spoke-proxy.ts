import { once } from "node:events";
import { Agent, createServer, request, type Server } from "node:https";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import type { KeyPair, LocalKube } from "../libs/tooling/stack/index.js";
import { LOOPBACK } from "../libs/tooling/stack/ports.js";

export const CLUSTER_LABEL = "cluster";

/** Makes one API server look like a cluster of its own: lists and watches show only the objects labelled with its name. */
export class SpokeProxy {
  readonly #server: Server;
  readonly #agent: Agent;
  readonly #sockets = new Set<Socket>();
  readonly #answers = new Set<IncomingMessage>();
  #port = 0;
  #isSilent = false;

  constructor(
    readonly name: string,
    private readonly kube: LocalKube,
    certificate: KeyPair,
  ) {
    this.#agent = new Agent({ keepAlive: true, ca: kube.caPem });
    this.#server = createServer({ ...certificate, keepAliveTimeout: 90_000 }, (asked, reply) =>
      this.#relay(asked, reply),
    );
    this.#server.on("connection", (socket: Socket) => {
      this.#sockets.add(socket.once("close", () => this.#sockets.delete(socket)));
    });
  }

  get url(): string {
    return `https://${LOOPBACK}:${this.#port}`;
  }

  get connections(): number {
    return this.#sockets.size;
  }

  /** Starts it, or ends a refusal or a silence. */
  async answer(): Promise<void> {
    await this.refuse();
    this.#isSilent = false;
    await once(this.#server.listen(this.#port, LOOPBACK), "listening");
    this.#port = (this.#server.address() as AddressInfo).port;
  }

  /** Closes its port. */
  async refuse(): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    for (const socket of this.#sockets) socket.destroy();
    this.#agent.destroy();
    await closed;
  }

  /** Keeps and accepts connections, and answers nothing. */
  fallSilent(): void {
    this.#isSilent = true;
    for (const answer of this.#answers) answer.unpipe();
  }

  #relay(asked: IncomingMessage, reply: ServerResponse): void {
    if (this.#isSilent) return;
    const { method, headers } = asked;
    const url = new URL(asked.url ?? "", this.kube.url);
    if (method === "GET") url.searchParams.set("labelSelector", `${CLUSTER_LABEL}=${this.name}`);
    const sent = request(url, { method, headers, agent: this.#agent }, (answer) => {
      this.#answers.add(answer.once("close", () => this.#answers.delete(answer)));
      reply.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
      answer.pipe(reply);
    });
    asked.pipe(sent.on("error", () => reply.destroy()));
    reply.once("close", () => reply.writableFinished || sent.destroy());
  }
}
