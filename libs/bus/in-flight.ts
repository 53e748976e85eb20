// NATS drops a connection once 64 MiB wait to be sent to it. So a connection asks for no more than this at a time,
// whether or not its thread is reading: 16 MiB for all scans, 22 MiB for single messages, and 2 MiB for each follower.

/** Larger values are stored in pieces, whatever the server allows. */
export const LARGEST_MESSAGE_BYTES = 1024 * 1024;
/** What a consumer asks for at a time. */
export const PULL_BYTES = 2 * LARGEST_MESSAGE_BYTES;

/** A counting semaphore that serves in order. */
export class Slots {
  readonly #waiting = new Set<() => void>();

  constructor(private free: number) {}

  tryTake(): boolean {
    if (this.free === 0) return false;
    this.free--;
    return true;
  }

  async take(): Promise<void> {
    if (!this.tryTake()) await new Promise<void>((resolve) => this.#waiting.add(resolve));
  }

  release(): void {
    const [next] = this.#waiting;
    if (!next) return void this.free++;
    this.#waiting.delete(next);
    next();
  }
}

/** A slot is held only while the server is being waited for, and never while a reader is. So readers can nest, or stall. */
export class InFlight {
  readonly scanPulls = new Slots(8);
  /** Scans between the creation of their consumer and the end of its first pull. NATS limits a stream's consumers. */
  readonly scanStarts = new Slots(32);
  readonly logReads = new Slots(8);
  /** Apart from those of the logs, so that a lease can be read while history is read in bulk. */
  readonly stateReads = new Slots(8);
}
