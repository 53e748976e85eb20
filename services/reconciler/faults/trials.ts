import type { Trial } from "../../../libs/protocol/blame.js";
import type { Membership } from "../../../libs/runtime/membership/membership.js";

/** How long a trial has the process to itself, unless its code ends sooner. */
const [HEAD_START_MS, ALONE_MS] = [20, 1000];
/** So many trials in a row start one by one. The rest of a long backlog starts in groups. */
const ONE_BY_ONE = 64;

interface Waiting {
  readonly trial: Trial;
  readonly admit: () => void;
}

/**
 * Finds the key that kills a whole process, which leaves no word of who did it. The keys that a dead worker owed a run
 * start one at a time, each after a heartbeat that names it is stored. If this worker dies too, its successor reads that.
 */
export class Trials {
  readonly underWay = new Set<Trial>();
  readonly #waiting: Waiting[] = [];
  #started = 0;
  #admitting = false;
  #onEnd: (() => void) | undefined;

  constructor(private readonly membership: Membership) {}

  /** A worker has died, and its keys are about to be tried. */
  expect(): void {
    this.#started = 0;
  }

  /** Calls `admit` when the key may run. Call `end` once its code has ended, or if it does not run after all. */
  begin(trial: Trial, admit: () => void): void {
    this.#waiting.push({ trial, admit });
    if (!this.#admitting) this.membership.spawn(this.#admitAll());
  }

  end(trial: Trial): void {
    if (!this.underWay.delete(trial)) return;
    this.#onEnd?.();
    if (this.#waiting.length === 0) this.membership.announce();
  }

  async #admitAll(): Promise<void> {
    const { membership } = this;
    this.#admitting = true;
    while (this.#waiting.length > 0) {
      const firstAlone = this.#waiting.findIndex(({ trial }) => trial.alone);
      const together = this.#started++ < ONE_BY_ONE ? 1 : firstAlone < 0 ? this.#waiting.length : firstAlone;
      const group = this.#waiting.splice(0, Math.max(1, together));
      for (const { trial } of group) this.underWay.add(trial);
      await membership.announced();
      const ended = new AbortController();
      this.#onEnd = () => void (group.some(({ trial }) => this.underWay.has(trial)) || ended.abort());
      for (const { admit } of group) admit();
      await membership.clock.pause(group[0]?.trial.alone ? ALONE_MS : HEAD_START_MS, ended.signal);
    }
    this.#admitting = false;
  }
}
