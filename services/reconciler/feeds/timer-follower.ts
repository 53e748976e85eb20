import type { Delivery } from "../../../libs/bus/message.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";

export interface TimerListener {
  /** The listener acknowledges the delivery, or puts it back. */
  delivered(delivery: Delivery): void;
  /** Deliveries so far can no longer be answered, and those that were put back will not come. */
  deliveriesLost(): void;
}

/** Gets each new message of TIMERS for all partitions of a worker, through one consumer, without its body. */
export class TimerFollower {
  /** By controller and partition, as their subjects begin. */
  readonly #listeners = new Map<string, TimerListener>();

  constructor(private readonly membership: Membership) {}

  /** Every message that is stored after this has resolved is delivered. */
  async start(): Promise<void> {
    const { lastSeq } = await this.membership.bus.timers.info();
    this.membership.spawn(this.#follow(lastSeq));
  }

  /** Returns the function that ends it. */
  listen(controller: string, partition: number, listener: TimerListener): () => void {
    const name = `${controller}.${partition}`;
    this.#listeners.set(name, listener);
    return () => void (this.#listeners.get(name) === listener && this.#listeners.delete(name));
  }

  async #follow(afterSeq: number): Promise<void> {
    const { timers } = this.membership.bus;
    const onRestart = (): void => this.#listeners.forEach((listener) => listener.deliveriesLost());
    for await (const batch of timers.follow({
      from: { afterSeq },
      redeliverable: true,
      headersOnly: true,
      onRestart,
    })) {
      for (const delivery of batch) {
        const listener = this.#listeners.get(delivery.subject.split(".", 2).join("."));
        if (listener) listener.delivered(delivery);
        else timers.acknowledge(delivery.reply);
      }
    }
  }
}
