import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export interface SlowLink {
  readonly port: number;
  /** How long each answer is held up from now on. */
  delayMs: number;
  stop(): void;
}

/** A TCP proxy between two loopback ports that adds latency, and keeps the order of the bytes. */
export async function startSlowLink(targetPort: number): Promise<SlowLink> {
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (client) => {
    const target = connect({ host: "127.0.0.1", port: targetPort, noDelay: true });
    let sent: Promise<unknown> = Promise.resolve();
    const later = (send: () => unknown): void =>
      void (sent = Promise.all([sent, link.delayMs > 0 && sleep(link.delayMs)]).then(send));
    client.pipe(target);
    client.on("close", () => target.destroy());
    target.on("data", (chunk: Buffer) => later(() => client.write(chunk)));
    target.on("close", () => later(() => client.end()));
    for (const socket of [client, target])
      sockets.add(socket.on("error", () => undefined).on("close", () => sockets.delete(socket)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const link: SlowLink = {
    port: (server.address() as AddressInfo).port,
    delayMs: 0,
    stop() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
  return link;
}
