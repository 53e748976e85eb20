import type { Timing } from "../../libs/core/keys/next-step.js";
import type { Cancel, Clock } from "../../libs/platform/clock.js";
import type { Decision, Note } from "../../libs/protocol/decision.js";
import { NoteLimiter } from "./note-limiter.js";
import { RunFolder } from "./run-folder.js";

const LARGEST_BATCH = 128;
/** Nothing waits for a record, so records gather for a moment and share a message. */
const RECORD_DELAY_MS = 50;
const MOST_UNSTORED = 4096;
const FULL_AFTER_MS = 1000;
const SWEEP_EVERY_MS = 10_000;

export interface RunRecorderOptions {
  readonly clock: Clock;
  /** Aborts when the controller stops on this worker. */
  readonly signal: AbortSignal;
  /** Resolves once they are stored, in one message. It never settles if they cannot be. */
  readonly publish: (records: Decision[], notes: Note[]) => Promise<unknown>;
  readonly onUncongested: () => void;
  readonly timing?: Timing;
}

/**
 * Keeps one controller's history that no writer needs: the records of runs without writes, and notes on events. Both
 * are thinned out where they repeat, so that no key or source uses up the history of the others.
 */
export class RunRecorder {
  readonly #publishing = new Set<Promise<void>>();
  readonly #folder: RunFolder;
  readonly #limiter = new NoteLimiter((note) => {
    this.#notes.push(note);
    this.#gathered();
  });
  #records: Decision[] = [];
  #notes: Note[] = [];
  #timer: Cancel | undefined;
  #sweep: Cancel | undefined;
  #unstored = 0;

  constructor(private readonly options: RunRecorderOptions) {
    const emit = (decision: Decision): void => {
      this.#records.push(decision);
      this.#gathered();
    };
    this.#folder = new RunFolder(emit, undefined, options.timing);
    options.signal.addEventListener("abort", () => this.#sweep?.(), { once: true });
  }

  /** So many records wait for the bus that no more runs should start. */
  get congested(): boolean {
    return this.#unstored > MOST_UNSTORED;
  }

  /** For a run's last part, if it has no writes. */
  record(decision: Decision): void {
    this.#folder.add(decision, this.options.clock.monotonicMs());
    if (this.#folder.size > 0) this.#sweepLater();
  }

  /** A part with writes is about to be sent to the writers. It may be given a count of folded runs. */
  decided(decision: Decision): void {
    const waiting = this.#records.length;
    this.#folder.interrupt(decision);
    // The run before it goes first, so that the log has the two in order.
    if (this.#records.length > waiting) this.options.clock.soon(() => this.#send());
  }

  note(note: Note): void {
    this.#limiter.add(note, this.options.clock.monotonicMs());
    if (!this.#sweep && this.#limiter.holding) this.#sweepLater();
  }

  /**
   * Resolves once the records handed in so far are stored, or DECISIONS has been full for a moment. Only a checkpoint
   * lets compaction make room, so it cannot wait for room itself. Folded runs stay out, unless this is the
   * `last` call, of a worker that is stopping.
   */
  async recorded(last = false): Promise<void> {
    if (last) {
      this.#folder.endAll();
      this.#limiter.flush();
    }
    this.#send();
    const stored = new AbortController();
    await Promise.race([Promise.all(this.#publishing), this.options.clock.pause(FULL_AFTER_MS, stored.signal)]);
    stored.abort();
  }

  #sweepLater(): void {
    const { clock, signal } = this.options;
    if (this.#sweep || signal.aborted) return;
    this.#sweep = clock.after(SWEEP_EVERY_MS, () => {
      this.#sweep = undefined;
      this.#folder.sweep(clock.monotonicMs());
      this.#limiter.flush();
      if (this.#folder.size > 0) this.#sweepLater();
    });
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
