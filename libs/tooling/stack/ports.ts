import { randomInt } from "node:crypto";
import { createServer } from "node:net";

export const LOOPBACK = "127.0.0.1";

// Below the range that Linux and macOS use for outgoing connections, so that none of those takes the port of a server
// which is down for a restart.
const FIRST_PORT = 15_000;
const LAST_PORT = 32_000;
const REMEMBERED_PORTS = 2_000;

const handedOut: number[] = [];

function isFree(port: number): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const server = createServer();
    server.on("error", (error: NodeJS.ErrnoException) =>
      error.code === "EADDRINUSE" ? resolve(false) : reject(error),
    );
    server.listen(port, LOOPBACK, () => server.close(() => resolve(true)));
  });
}

/** A loopback port that is free now, and that this process was not given recently. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(FIRST_PORT, LAST_PORT);
    if (handedOut.includes(port)) continue;
    if (handedOut.push(port) > REMEMBERED_PORTS) handedOut.shift();
    if (await isFree(port)) return port;
  }
}

/** Runs `start`, which picks its own ports, again if another program took one between the choice and the bind. */
export async function retryIfPortTaken<T>(start: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await start();
    } catch (error) {
      if (attempt === 5 || !/address already in use/i.test(String(error))) throw error;
    }
  }
}
