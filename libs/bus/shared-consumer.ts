import { LEASE_MS } from "../protocol/state.js";
import { subjects } from "../protocol/subjects.js";
import { NS_PER_MS } from "./consume.js";
import { hasCode, JETSTREAM_CODES } from "./errors.js";
import { Delivery, isDelivery } from "./message.js";
import type { Stream } from "./stream.js";

/** A request for up to `batch` messages, which waits that long for them. */
export interface Pull {
  readonly batch: number;
  readonly expiresMs: number;
}

/** A frozen writer swallows deliveries until its last pull expires, so a pull of many is short. */
export const SHORT_PULL: Pull = { batch: 64, expiresMs: 1000 };

const PULL_EXPIRED = 408;

interface ConsumerInfo {
  readonly num_pending: number;
  readonly num_ack_pending: number;
  readonly ack_floor: { readonly stream_seq: number };
}

/** The durable consumer through which all writers share one revision's decisions. */
export class SharedConsumer {
  readonly name: string;
  #inbox: string | undefined;

  constructor(
    private readonly decisions: Stream,
    private readonly controller: string,
    private readonly revision: string,
  ) {
    this.name = `writers_${controller}_${revision}`;
  }

  static async namesOn({ connection, name }: Stream): Promise<string[]> {
    const { consumers } = await connection.api<{ consumers: string[] | null }>(`CONSUMER.NAMES.${name}`);
    return (consumers ?? []).filter((consumer) => consumer.startsWith("writers_"));
  }

  static async delete({ connection, name }: Stream, consumer: string): Promise<void> {
    await connection.api(`CONSUMER.DELETE.${name}.${consumer}`);
  }

  async exists(): Promise<boolean> {
    return (await this.#info()) !== undefined;
  }

  /** It begins with new messages, so a worker calls this too, before its first decision. */
  async ensure(): Promise<void> {
    if (await this.exists()) return;
    const { connection, name, prefix } = this.decisions;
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

  /**
   * Hands over the messages that `pull` asks for. `onAlive` is called for each of them and for each pull that expires,
   * and `onRefused` when the server turns a pull down or calls it off, as for a deleted consumer or a new leader.
   */
  listen(onDelivery: (delivery: Delivery) => void, onAlive: () => void, onRefused?: () => void): { stop(): void } {
    const { connection, prefix } = this.decisions;
    this.#inbox = connection.transport.newInbox();
    const subscription = connection.transport.subscribe(this.#inbox, (message) => {
      if (isDelivery(message) || message.headers?.code === PULL_EXPIRED) onAlive();
      else onRefused?.();
      if (isDelivery(message)) onDelivery(new Delivery(message, prefix.length));
    });
    // Draining, unlike unsubscribing, still hands over what the server had already sent.
    return { stop: () => subscription.drain() };
  }

  /** Whether writers may yet answer the decision at this position. They publish results before they acknowledge. */
  async mayAnswer(seq: number): Promise<boolean> {
    const info = await this.#info();
    return info !== undefined && info.num_pending + info.num_ack_pending > 0 && info.ack_floor.stream_seq < seq;
  }

  /** Call it after `listen`. The workers' concurrency bounds what can be under way, so it needs no backpressure. */
  pull({ batch, expiresMs }: Pull = SHORT_PULL): void {
    const { connection, name } = this.decisions;
    const request = JSON.stringify({ batch, expires: expiresMs * NS_PER_MS });
    connection.send(`$JS.API.CONSUMER.MSG.NEXT.${name}.${this.name}`, request, this.#inbox);
  }

  /** Restarts a message's acknowledgement deadline. */
  keep({ reply }: Delivery): void {
    this.decisions.connection.send(reply, "+WPI");
  }

  async #info(): Promise<ConsumerInfo | undefined> {
    const { connection, name } = this.decisions;
    try {
      return await connection.api<ConsumerInfo>(`CONSUMER.INFO.${name}.${this.name}`);
    } catch (error) {
      if (hasCode(error, JETSTREAM_CODES.consumerNotFound)) return undefined;
      throw error;
    }
  }
}
