import type { Clock } from "../../platform/clock.js";
import type { Network, Wire } from "../../platform/wire.js";
import { BusError } from "../errors.js";
import type { BusEndpoint, Envelope, ReceivedMessage, Transport } from "../transport.js";
import type { Router } from "./consumer.js";
import { JetStream } from "./jetstream.js";
import { MemoryMessage, statusMessage } from "./memory-message.js";
import { matcherFor, type Matcher, type StoredMessage } from "./stored-stream.js";

export interface MemoryBusOptions {
  readonly clock: Clock;
  readonly maxPayloadBytes?: number;
  readonly onStored?: (message: StoredMessage) => void;
}

/** The server's end of one connection. */
interface Session {
  readonly wire: Wire;
  readonly hangUp: () => void;
}

interface Interest {
  readonly session: Session;
  readonly matches: Matcher;
  readonly onMessage: (message: ReceivedMessage) => void;
}

const INBOX = "_INBOX.";
const CONNECT_TIMEOUT_MS = 3000;

/** An inbox and the subjects under it go to one subscriber. */
function inboxIn(subject: string): string {
  const end = subject.indexOf(".", INBOX.length);
  return end < 0 ? subject : subject.slice(0, end);
}

/** A NATS server of one node, in memory. It passes the same contract tests as the real one. */
export class MemoryBus {
  /** A new one after each restart. */
  jetStream: JetStream;
  #running = true;
  #inboxes = 0;
  readonly #sessions = new Set<Session>();
  /** An inbox has one subscriber, so it is found at once. Other subscriptions are few. */
  readonly #byInbox = new Map<string, Interest>();
  readonly #others = new Set<Interest>();
  readonly #router: Router;

  constructor(private readonly options: MemoryBusOptions) {
    this.#router = {
      clock: options.clock,
      hasInterest: (inbox) => this.#listenerOn(inbox) !== undefined,
      send: (inbox, message) => {
        const interest = this.#listenerOn(inbox);
        interest?.session.wire.toClient(() => interest.onMessage(message));
      },
    };
    this.jetStream = this.emptyStore();
  }

  emptyStore(): JetStream {
    return new JetStream(this.#router, (message) => this.options.onStored?.(message));
  }

  /** As `kill -9` does: connections end, and only streams and durable consumers are kept. */
  kill(): void {
    const store = this.jetStream.copy();
    this.jetStream.removeConsumers(() => true);
    [this.jetStream, this.#running] = [store, false];
    for (const session of this.#sessions) {
      this.#drop(session);
      session.wire.toClient(session.hangUp);
    }
  }

  /** `store` takes the place of the server's own, as when a disk is lost or restored. */
  start(store = this.jetStream): void {
    [this.jetStream, this.#running] = [store, true];
  }

  /** As a client that is not Reckon would. While the server is down it does nothing. */
  publish(subject: string, data: Buffer): void {
    if (this.#running) this.#receive(undefined, subject, data, {});
  }

  endpoint(network: Network): BusEndpoint {
    return { description: "memory", connect: () => this.#connect(network) };
  }

  #listenerOn(inbox: string): Interest | undefined {
    return this.#byInbox.get(inboxIn(inbox));
  }

  #connect(network: Network): Promise<Transport> {
    return new Promise((resolve, reject) => {
      let onClosed!: () => void;
      const closed = new Promise<void>((settle) => (onClosed = settle));
      const hangUp = (): void => {
        cancelTimeout();
        wire.close();
        onClosed();
        reject(new BusError("Cannot connect to the bus in memory."));
      };
      const cancelTimeout = network.clock.after(CONNECT_TIMEOUT_MS, hangUp);
      const wire = network.dial({ client: hangUp, server: () => this.#drop(session) });
      const session: Session = { wire, hangUp };
      wire.toServer(() => {
        if (!this.#running) return wire.toClient(hangUp);
        this.#sessions.add(session);
        wire.toClient(() => {
          cancelTimeout();
          resolve(this.#transport(session, closed));
        });
      });
    });
  }

  #transport(session: Session, closed: Promise<void>): Transport {
    const { wire } = session;
    const atServer = (task: () => void): void => wire.toServer(() => void (this.#sessions.has(session) && task()));
    return {
      maxPayloadBytes: this.options.maxPayloadBytes ?? 1024 * 1024,
      clustered: false,
      closed,
      newInbox: () => INBOX + String(++this.#inboxes),
      publish: (subject, data, envelope) =>
        atServer(() => this.#receive(session, subject, typeof data === "string" ? data : Buffer.from(data), envelope)),
      subscribe: (subject, onMessage) => {
        let listening = true;
        const interest: Interest = {
          session,
          matches: matcherFor(subject),
          onMessage: (one) => listening && onMessage(one),
        };
        atServer(() =>
          subject.startsWith(INBOX) ? this.#byInbox.set(inboxIn(subject), interest) : this.#others.add(interest),
        );
        const drain = (): void =>
          atServer(() => void (this.#others.delete(interest) || this.#byInbox.delete(inboxIn(subject))));
        return { drain, unsubscribe: () => ((listening = false), drain()) };
      },
      ping: () => new Promise((resolve) => atServer(() => wire.toClient(resolve))),
      close: session.hangUp,
    };
  }

  #receive(from: Session | undefined, subject: string, data: string | Buffer, envelope: Envelope): void {
    const { reply, headers } = envelope;
    for (const { session, matches, onMessage } of this.#others) {
      if (session !== from && matches(subject))
        session.wire.toClient(() => onMessage(new MemoryMessage(subject, data, reply, headers)));
    }
    const answer = this.jetStream.handle(subject, data, envelope);
    if (reply === undefined || answer === null) return;
    this.#router.send(reply, answer ? new MemoryMessage(reply, JSON.stringify(answer)) : statusMessage(reply, 503));
  }

  #drop(session: Session): void {
    if (!this.#sessions.delete(session)) return;
    for (const [inbox, interest] of this.#byInbox) if (interest.session === session) this.#byInbox.delete(inbox);
    for (const interest of this.#others) if (interest.session === session) this.#others.delete(interest);
  }
}
