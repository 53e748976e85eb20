import { setMaxListeners } from "node:events";
import { systemPlatform, type Platform } from "../platform/platform.js";
import { Connection } from "./connection.js";
import { natsEndpoint, type BusAddress } from "./nats.js";
import { Stream, type StreamOptions } from "./stream.js";
import type { BusEndpoint } from "./transport.js";

export interface BusOptions extends StreamOptions {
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

  /** On NATS, for commands and tools. A service connects to the endpoint that it was given. */
  static open(options: BusOptions & { readonly address: BusAddress }): Promise<Bus> {
    return Bus.connect(natsEndpoint(options.address), systemPlatform, options);
  }

  static async connect(endpoint: BusEndpoint, platform: Platform, options: BusOptions): Promise<Bus> {
    return new Bus(new Connection(await endpoint.connect(options.clientName), platform), options);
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

  get platform(): Platform {
    return this.connection.platform;
  }

  close(reason?: unknown): void {
    this.connection.close(reason);
  }
}
