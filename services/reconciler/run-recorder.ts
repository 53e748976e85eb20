import type { Cancel, Clock } from "../../libs/platform/clock.js";
import type { Decision, Note } from "../../libs/protocol/decision.js";

const LARGEST_BATCH = 128;
/** Nothing waits for a record, so records gather for a moment and share a message. */
const RECORD_DELAY_MS = 50;
const MOST_UNSTORED = 4096;
const FULL_AFTER_MS = 1000;

export interface RunRecorderOptions {
  readonly clock: Clock;
  /** Aborts when the controller stops on this worker. */
  readonly signal: AbortSignal;
  /** Resolves once they are stored, in one message. It never settles if they cannot be. */
  readonly publish: (records: Decision[], notes: Note[]) => Promise<unknown>;
  readonly onUncongested: () => void;
}

/** Keeps one controller's history that no writer needs: the records of runs without writes, and notes on events. */
export class RunRecorder {
  readonly #publishing = new Set<Promise<void>>();
  #records: Decision[] = [];
  #notes: Note[] = [];
  #timer: Cancel | undefined;
  #unstored = 0;

  constructor(private readonly options: RunRecorderOptions) {}

  /** So many records wait for the bus that no more runs should start. */
  get congested(): boolean {
    return this.#unstored > MOST_UNSTORED;
  }

  /** For a run's last part, if it has no writes. */
  record(decision: Decision): void {
    this.#records.push(decision);
    this.#gathered();
  }

  /** A part with writes is being sent to the writers. */
  decided(_decision: Decision): void {}

  note(note: Note): void {
    this.#notes.push(note);
    this.#gathered();
  }

  /**
   * Resolves once the records handed in so far are stored, or DECISIONS has been full for a moment. Only a checkpoint
   * lets compaction make room, so it cannot wait for room itself. `last`: the worker is stopping.
   */
  async recorded(_last = false): Promise<void> {
    this.#send();
    const stored = new AbortController();
    await Promise.race([Promise.all(this.#publishing), this.options.clock.pause(FULL_AFTER_MS, stored.signal)]);
    stored.abort();
  }

  #gathered(): void {
    this.#unstored++;
    if (this.#records.length >= LARGEST_BATCH || this.#notes.length >= 8 * LARGEST_BATCH) this.#send();
    else this.#timer ??= this.options.clock.after(RECORD_DELAY_MS, () => this.#send());
  }

  #send(): void {
    const [records, notes] = [this.#records, this.#notes];
    this.#timer?.();
    [this.#records, this.#notes, this.#timer] = [[], [], undefined];
    if (records.length + notes.length === 0) return;
    const publishing = this.options.publish(records, notes).then(() => {
      const { congested } = this;
      this.#publishing.delete(publishing);
      this.#unstored -= records.length + notes.length;
      if (congested) this.options.onUncongested();
    });
    this.#publishing.add(publishing);
  }
}
