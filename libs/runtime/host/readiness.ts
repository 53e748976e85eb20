import type { Clock } from "../../platform/clock.js";
import type { Logger } from "./logger.js";

const REMIND_MS = 30_000;

/** What keeps one service from doing its job. Each problem is logged when it appears, now and then, and when it ends. */
export class Readiness {
  readonly #problems = new Map<string, { message: string; loggedAtMs: number }>();
  #isTelling = false;

  constructor(
    private readonly log: Logger,
    private readonly clock: Clock,
    private readonly onChange?: (problems: string[]) => void,
  ) {}

  get problems(): string[] {
    return [...this.#problems.values()].map(({ message }) => message);
  }

  /** A step that is expected and usually short. It is logged only if it lasts. */
  pending(topic: string, message: string): void {
    const known = this.#problems.get(topic);
    if (!known) this.#set(topic, message, -this.clock.nowMs());
    else if (known.loggedAtMs > 0 || this.clock.nowMs() + known.loggedAtMs > 2000) this.fail(topic, message);
  }

  fail(topic: string, message: string): void {
    const known = this.#problems.get(topic);
    if (known?.message === message && this.clock.nowMs() - known.loggedAtMs < REMIND_MS) return;
    this.#set(topic, message, this.clock.nowMs());
    this.log.warn(message);
  }

  clear(topic: string): void {
    if ((this.#problems.get(topic)?.loggedAtMs ?? 0) > 0) this.log.info(`No longer waiting for ${topic}`);
    if (this.#problems.delete(topic)) this.#changed();
  }

  /** Forgets everything without a word, when a service starts again. */
  reset(keep: string): void {
    for (const topic of this.#problems.keys()) if (topic !== keep) this.#problems.delete(topic);
    this.#changed();
  }

  #set(topic: string, message: string, loggedAtMs: number): void {
    this.#problems.set(topic, { message, loggedAtMs });
    this.#changed();
  }

  /** Changes made together are told as one, or a probe could find no problem between the end of one and the next. */
  #changed(): void {
    if (this.#isTelling || !this.onChange) return;
    this.#isTelling = true;
    queueMicrotask(() => {
      this.#isTelling = false;
      this.onChange?.(this.problems);
    });
  }
}
