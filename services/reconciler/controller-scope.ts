import { setMaxListeners } from "node:events";
import type { Bus } from "../../libs/bus/bus.js";
import { BusError, WrongSequenceError } from "../../libs/bus/errors.js";
import { onAbort } from "../../libs/platform/abort.js";
import type { Clock } from "../../libs/platform/clock.js";
import type { Membership } from "../../libs/runtime/membership/membership.js";

/** One controller cannot go on from what it holds. The message names the cause. */
export class ControllerFault extends Error {
  override readonly name = "ControllerFault";
}

/**
 * One controller's time on one worker. A failure inside it ends this controller's work alone, unless it is the bus that
 * has failed. It also ends with the membership.
 */
export class ControllerScope {
  readonly bus: Bus;
  readonly clock: Clock;
  readonly #ended = new AbortController();
  readonly #waiting = new Set<() => void>();

  constructor(readonly membership: Membership) {
    this.bus = membership.bus;
    this.clock = membership.clock;
    const { signal } = this;
    setMaxListeners(0, signal);
    const look = (): void => this.look();
    membership.on("shift", look).on("beat", look);
    signal.addEventListener("abort", () => {
      membership.off("shift", look).off("beat", look);
      look();
    });
    if (membership.signal.aborted) this.end(membership.signal.reason);
    onAbort(membership.signal, signal, () => this.end(membership.signal.reason));
  }

  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  end(reason?: unknown): void {
    this.#ended.abort(reason);
  }

  fail(error: unknown): void {
    if (error instanceof BusError && !(error instanceof WrongSequenceError)) this.membership.fail(error);
    this.end(error);
  }

  /** Lets a task run in the background. If it fails, the scope ends. */
  spawn(task: Promise<unknown>): void {
    task.catch((error: unknown) => this.fail(error));
  }

  /** Tests the conditions of `until` again. Each heartbeat does so too, and each change of members or leases. */
  look(): void {
    for (const check of this.#waiting) check();
  }

  /** Resolves when the condition holds, or when `orElse` aborts. Rejects if the scope ends. */
  until(condition: () => boolean, orElse?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        try {
          this.signal.throwIfAborted();
          if (!orElse?.aborted && !condition()) return;
          resolve();
        } catch (error) {
          reject(error);
        }
        this.#waiting.delete(check);
        orElse?.removeEventListener("abort", check);
      };
      this.#waiting.add(check);
      orElse?.addEventListener("abort", check);
      check();
    });
  }
}
