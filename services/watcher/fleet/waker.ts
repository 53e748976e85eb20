/** Lets a loop sleep until something may have changed. A wake that comes while the loop works is not lost. */
export class Waker {
  #isDue = false;
  #resume: (() => void) | undefined;

  readonly wake = (): void => {
    this.#isDue = true;
    this.#resume?.();
  };

  async next(signal: AbortSignal): Promise<void> {
    if (!this.#isDue && !signal.aborted) {
      signal.addEventListener("abort", this.wake);
      await new Promise<void>((resolve) => (this.#resume = resolve));
      signal.removeEventListener("abort", this.wake);
    }
    this.#isDue = false;
  }
}
