import { once } from "node:events";
import { type AddressInfo, type Socket, connect, createServer } from "node:net";
import { LOOPBACK } from "./ports.js";

type Direction = "toServer" | "toClient";

export interface PauseOptions {
  connections?: "existing" | "new" | "all";
  direction?: Direction | "both";
}

export interface LocalProxy {
  readonly port: number;
  readonly connectionCount: number;
  /** Goes silent without closing. Nothing is lost: bytes and closes are held until `resume`. */
  pause(options?: PauseOptions): void;
  /** Ends every pause and a refusal. */
  resume(): void;
  /** Resets the open connections. New ones still pass. */
  cut(): void;
  /** Resets the open connections, and every new one until `resume`. */
  refuse(): void;
  stop(): Promise<void>;
}

interface Valve {
  hold(): void;
  release(): void;
}

/** Carries one direction of a connection. */
function createValve(from: Socket, to: Socket): Valve {
  let held = false;
  let ending: "open" | "ended" | "broken" = "open";
  function update(): void {
    if (held || to.writableNeedDrain) from.pause();
    else from.resume();
    if (held) return;
    if (ending === "broken") to.destroy();
    else if (ending === "ended") to.end();
  }
  from.on("data", (chunk) => to.writable && !to.write(chunk) && from.pause());
  from.on("end", () => ((ending = "ended"), update()));
  from.on("error", () => ((ending = "broken"), update()));
  to.on("drain", update).on("close", update);
  return { hold: () => ((held = true), update()), release: () => ((held = false), update()) };
}

/** A TCP proxy between two loopback ports, for making network faults. TLS passes through it untouched. */
export async function startProxy(targetPort: number): Promise<LocalProxy> {
  const links = new Set<Record<Direction, Valve> & { sockets: Socket[] }>();
  const heldWhenNew = new Set<Direction>();
  let refusing = false;

  const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    if (refusing) return reset(client);
    const target = connect({ host: LOOPBACK, port: targetPort, allowHalfOpen: true, noDelay: true });
    const sockets = [client, target];
    const link = { sockets, toServer: createValve(client, target), toClient: createValve(target, client) };
    for (const direction of heldWhenNew) link[direction].hold();
    links.add(link);
    for (const socket of sockets) socket.on("close", () => client.destroyed && target.destroyed && links.delete(link));
  });
  await once(server.listen(0, LOOPBACK), "listening");

  function cut(): void {
    for (const link of links) link.sockets.forEach(reset);
    links.clear();
  }

  return {
    port: (server.address() as AddressInfo).port,
    get connectionCount() {
      return links.size;
    },
    cut,
    pause({ connections = "all", direction = "both" } = {}) {
      for (const way of direction === "both" ? (["toServer", "toClient"] as const) : [direction]) {
        if (connections !== "existing") heldWhenNew.add(way);
        if (connections !== "new") for (const link of links) link[way].hold();
      }
    },
    resume() {
      refusing = false;
      heldWhenNew.clear();
      for (const link of links) {
        link.toServer.release();
        link.toClient.release();
      }
    },
    refuse() {
      refusing = true;
      cut();
    },
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      cut();
      await closed;
    },
  };
}

function reset(socket: Socket): void {
  socket.on("error", () => {});
  // Only an established connection that is not shutting down can be reset.
  if (socket.connecting || socket.destroyed || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}
