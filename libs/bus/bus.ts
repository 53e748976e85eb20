import { setMaxListeners } from "node:events";
import { Connection, type BusAddress } from "./connection.js";
import { Stream, type StreamOptions } from "./stream.js";

export interface BusOptions extends StreamOptions {
  readonly address: BusAddress;
  /** How the connection appears in NATS's monitoring. */
  readonly clientName: string;
}

/** An installation's streams, over one connection. Opening it creates and changes nothing. */
export class Bus {
  readonly events: Stream;
  readonly decisions: Stream;
  readonly results: Stream;
  readonly timers: Stream;
  readonly state: Stream;

  static async open(options: BusOptions): Promise<Bus> {
    return new Bus(await Connection.open(options.address, options.clientName), options);
  }

  private constructor(
    readonly connection: Connection,
    readonly options: BusOptions,
  ) {
    setMaxListeners(0, connection.signal);
    this.events = new Stream(connection, "events", options);
    this.decisions = new Stream(connection, "decisions", options);
    this.results = new Stream(connection, "results", options);
    this.timers = new Stream(connection, "timers", options);
    this.state = new Stream(connection, "state", options);
  }

  /** Aborts, with the reason, when the connection ends. */
  get signal(): AbortSignal {
    return this.connection.signal;
  }

  close(reason?: unknown): void {
    this.connection.close(reason);
  }
}
