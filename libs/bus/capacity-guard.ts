/** The share of a stream's cap that publishers leave free. */
const RESERVE = 0.1;
/** This many publishers can each spend an allowance, unseen by the others, and stay within the reserve. */
const PUBLISHERS = 64;

export interface Fill {
  readonly bytes: number;
  /** -1 for no limit. */
  readonly maxBytes: number;
}

/**
 * Keeps one publisher clear of a stream's cap. The server's refusal is not enough: it judges a message without its
 * subject and framing, so one that nearly fits is stored, and the oldest message is evicted to make room for it.
 */
export class CapacityGuard {
  /** What may be sent before the stream is measured again. */
  #allowance = 0;
  #free = 0;
  #unconfirmed = 0;
  #measuring: Promise<void> | undefined;

  constructor(private readonly measure: () => Promise<Fill>) {}

  /** Whether the message may be sent. If so, call `settle` once it is answered. */
  async claim(bytes: number): Promise<boolean> {
    if (this.#measuring || bytes > this.#allowance) await (this.#measuring ??= this.#measure());
    return this.#take(bytes);
  }

  settle(bytes: number): void {
    this.#unconfirmed -= bytes;
  }

  #take(bytes: number): boolean {
    if (bytes > this.#free) return false;
    this.#free -= bytes;
    this.#allowance = Math.min(this.#allowance - bytes, this.#free);
    this.#unconfirmed += bytes;
    return true;
  }

  async #measure(): Promise<void> {
    const unconfirmed = this.#unconfirmed;
    try {
      const { bytes, maxBytes } = await this.measure();
      const cap = maxBytes > 0 ? maxBytes : Infinity;
      this.#free = cap * (1 - RESERVE) - bytes - unconfirmed;
      this.#allowance = Math.min(this.#free, (cap * RESERVE) / PUBLISHERS);
    } finally {
      this.#measuring = undefined;
    }
  }
}
