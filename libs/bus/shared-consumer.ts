import { LEASE_MS } from "../protocol/state.js";
import { subjects } from "../protocol/subjects.js";
import { NS_PER_MS } from "./consume.js";
import { hasCode, JETSTREAM_CODES } from "./errors.js";
import { Delivery, isDelivery } from "./message.js";
import type { Stream } from "./stream.js";

/** A frozen writer swallows deliveries until its last pull expires, so pulls are short. */
const PULL_EXPIRES_MS = 1000;
const PULL_BATCH = 64;

/** The durable consumer through which all writers share one revision's decisions. */
export class SharedConsumer {
  readonly name: string;
  readonly #inbox: string;
  #sincePull = 0;

  constructor(
    private readonly decisions: Stream,
    private readonly controller: string,
    private readonly revision: string,
  ) {
    this.name = `writers_${controller}_${revision}`;
    this.#inbox = decisions.connection.transport.newInbox();
  }

  static async namesOn({ connection, name }: Stream): Promise<string[]> {
    const { consumers } = await connection.api<{ consumers: string[] | null }>(`CONSUMER.NAMES.${name}`);
    return (consumers ?? []).filter((consumer) => consumer.startsWith("writers_"));
  }

  static async delete({ connection, name }: Stream, consumer: string): Promise<void> {
    await connection.api(`CONSUMER.DELETE.${name}.${consumer}`);
  }

  /** It begins with new messages, so a worker calls this too, before its first decision. */
  async ensure(): Promise<void> {
    const { connection, name, prefix } = this.decisions;
    try {
      await connection.api(`CONSUMER.INFO.${name}.${this.name}`);
    } catch (error) {
      if (!hasCode(error, JETSTREAM_CODES.consumerNotFound)) throw error;
      await connection.api(`CONSUMER.DURABLE.CREATE.${name}.${this.name}`, {
        stream_name: name,
        config: {
          durable_name: this.name,
          filter_subject: prefix + subjects.decisions(this.controller, this.revision, "write"),
          deliver_policy: "new",
          ack_policy: "explicit",
          ack_wait: LEASE_MS * NS_PER_MS,
          max_ack_pending: -1,
          max_waiting: 4096,
        },
      });
    }
  }

  /**
   * Hands over messages for as long as `pull` keeps being called. `onAlive` is called for every answer of the server.
   * The workers' concurrency bounds what can be under way, so there is no backpressure here.
   */
  listen(onDelivery: (delivery: Delivery) => void, onAlive: () => void): { stop(): void } {
    const { connection, prefix } = this.decisions;
    const subscription = connection.transport.subscribe(this.#inbox, (message) => {
      if (isDelivery(message) || message.headers?.code === 408) onAlive();
      if (!isDelivery(message)) return;
      if (++this.#sincePull >= PULL_BATCH / 2) this.pull();
      onDelivery(new Delivery(message, prefix.length));
    });
    this.pull();
    // Draining, unlike unsubscribing, still hands over what the server had already sent.
    return { stop: () => subscription.drain() };
  }

  /** Whether writers may yet answer the decision at this position. They publish results before they acknowledge. */
  async mayAnswer(seq: number): Promise<boolean> {
    const { connection, name } = this.decisions;
    try {
      const info = await connection.api<{
        num_pending: number;
        num_ack_pending: number;
        ack_floor: { stream_seq: number };
      }>(`CONSUMER.INFO.${name}.${this.name}`);
      return info.num_pending + info.num_ack_pending > 0 && info.ack_floor.stream_seq < seq;
    } catch (error) {
      if (hasCode(error, JETSTREAM_CODES.consumerNotFound)) return false;
      throw error;
    }
  }

  /** Call it at least once a second. */
  pull(): void {
    const { connection, name } = this.decisions;
    this.#sincePull = 0;
    const request = JSON.stringify({ batch: PULL_BATCH, expires: PULL_EXPIRES_MS * NS_PER_MS });
    connection.send(`$JS.API.CONSUMER.MSG.NEXT.${name}.${this.name}`, request, this.#inbox);
  }

  /** Restarts a message's acknowledgement deadline. */
  keep({ reply }: Delivery): void {
    this.decisions.connection.send(reply, "+WPI");
  }
}
