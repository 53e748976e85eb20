/** Cancels a timer. Calling it again, or after the timer has fired, does nothing. */
export type Cancel = () => void;

/** One process's time and timers. The services use no other, so that the simulator can run them on virtual time. */
export abstract class Clock {
  /** The time of day. It can differ between machines, and can jump. */
  abstract nowMs(): number;
  /** For measuring how long something took. It never jumps. */
  abstract monotonicMs(): number;
  abstract after(delayMs: number, task: () => void): Cancel;
  /** Calls the task once the input that is waiting has been read. */
  abstract soon(task: () => void): void;

  /** A process that was frozen for many periods gets one call, not one for each. */
  every(periodMs: number, task: () => void): Cancel {
    const tick = (): void => {
      cancel = this.after(periodMs, tick);
      task();
    };
    let cancel = this.after(periodMs, tick);
    return () => cancel();
  }

  /** Waits for the delay, or less if the signal aborts. It never rejects. */
  pause(delayMs: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const end = (): void => {
        cancel();
        signal?.removeEventListener("abort", end);
        resolve();
      };
      const cancel = this.after(delayMs, end);
      signal?.addEventListener("abort", end);
    });
  }

  /** Lets heartbeats and other work in, during a long loop. */
  nextTurn(): Promise<void> {
    return new Promise((resolve) => this.soon(resolve));
  }
}

/** Node fires a timer with a longer delay at once. */
const LONGEST_DELAY_MS = 2 ** 31 - 1;

class SystemClock extends Clock {
  nowMs(): number {
    return Date.now();
  }

  monotonicMs(): number {
    return performance.now();
  }

  after(delayMs: number, task: () => void): Cancel {
    const timer = setTimeout(task, Math.min(Math.max(delayMs, 0), LONGEST_DELAY_MS));
    return () => clearTimeout(timer);
  }

  soon(task: () => void): void {
    setImmediate(task);
  }
}

export const systemClock: Clock = new SystemClock();
