import type { Clock } from "../../libs/platform/clock.js";

const SLICE_MS = 20;

/** Lets other work in during a long loop over a controller's code, however long each call takes. */
export class TimeSlice {
  #endsAtMs: number;

  constructor(private readonly clock: Clock) {
    this.#endsAtMs = clock.monotonicMs() + SLICE_MS;
  }

  get isOver(): boolean {
    return this.clock.monotonicMs() > this.#endsAtMs;
  }

  async renew(): Promise<void> {
    await this.clock.nextTurn();
    this.#endsAtMs = this.clock.monotonicMs() + SLICE_MS;
  }
}
