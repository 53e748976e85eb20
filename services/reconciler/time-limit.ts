import type { Cancel, Clock } from "../../libs/platform/clock.js";

/** A deadline that stands still while it is paused. It begins paused. */
export class TimeLimit {
  #running: { readonly sinceMs: number; readonly cancel: Cancel } | undefined;

  constructor(
    private readonly clock: Clock,
    private leftMs: number,
    private readonly onPassed: () => void,
  ) {}

  resume(): void {
    this.#running ??= { sinceMs: this.clock.monotonicMs(), cancel: this.clock.after(this.leftMs, this.onPassed) };
  }

  pause(): void {
    if (!this.#running) return;
    this.#running.cancel();
    this.leftMs -= this.clock.monotonicMs() - this.#running.sinceMs;
    this.#running = undefined;
  }
}
