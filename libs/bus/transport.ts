export interface WireMessage {
  readonly subject: string;
  readonly reply?: string;
  readonly data: Uint8Array;
  /** `code` is the status of a message that the server itself made, and else 0. `get` gives "" for an absent header. */
  readonly headers?: { readonly code: number; get(name: string): string };
}

export interface ReceivedMessage extends WireMessage {
  /** The bytes of its subject, reply, headers and data, which is what the server counts against a pull. */
  size(): number;
  /** Its data, as text. */
  string(): string;
}

export interface Envelope {
  readonly reply?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

export interface Subscription {
  unsubscribe(): void;
  /** Ends it after handing over what the server has already sent. */
  drain(): void;
}

/**
 * One connection to a server that answers JetStream's subjects. Everything else in this folder is written against it,
 * so the simulator runs the same timeouts, consumers and checks for gaps as production does.
 *
 * Messages keep their order in each direction. A connection does not hear its own publishes, and never reconnects.
 */
export interface Transport {
  readonly maxPayloadBytes: number;
  /** Whether the server is one node of several. */
  readonly clustered: boolean;
  /** The JetStream domain that its requests go to, if one was chosen. */
  readonly domain?: string;
  /** Settles, with the cause if there is one, when the connection ends. A subject that the server refuses ends it. */
  readonly closed: Promise<Error | void>;
  /** Resolves when a node of a cluster says that it is in lame-duck mode. */
  readonly retiring?: Promise<void>;
  /** A subject that nothing else uses. */
  newInbox(): string;
  /** After the end of the connection it does nothing. */
  publish(subject: string, data: string | Uint8Array, envelope: Envelope): void;
  subscribe(subject: string, onMessage: (message: ReceivedMessage) => void): Subscription;
  /** Resolves once the server at the other end has answered, whatever the state of JetStream. */
  ping(): Promise<void>;
  close(): void;
}

/** Where a bus is. There are two kinds: `nats.ts`, and `memory/` for the simulator. */
export interface BusEndpoint {
  /** For logs. It holds no credentials. */
  readonly description: string;
  /** Throws `BusError`. `clientName` is how the connection appears in the server's monitoring. */
  connect(clientName: string): Promise<Transport>;
}
