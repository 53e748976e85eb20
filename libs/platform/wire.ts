import type { Clock } from "./clock.js";

/** A connection to a server in memory. A message is a function that runs at the far end. Each direction keeps its order. */
export interface Wire {
  toServer(arrive: () => void): void;
  toClient(arrive: () => void): void;
  /** The client is done with it. What it has sent still arrives, and then the server's end breaks. */
  close(): void;
}

/** Each is called, at most once, when that end finds the connection broken. */
export interface WireEnds {
  client(): void;
  server(): void;
}

/** What lies between one process and a server in memory. The simulator's delays, loses and cuts. */
export interface Network {
  /** That of the client's process. */
  readonly clock: Clock;
  dial(onBroken: WireEnds): Wire;
}

/** Every message arrives in the next turn. */
export function faultlessNetwork(clock: Clock): Network {
  const send = (arrive: () => void): void => clock.soon(arrive);
  return { clock, dial: (onBroken) => ({ toServer: send, toClient: send, close: () => send(onBroken.server) }) };
}
