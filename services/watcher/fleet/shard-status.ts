import type { Clock } from "../../../libs/platform/clock.js";
import { messageOf } from "../../../libs/platform/error-message.js";
import type { ShardState } from "../../../libs/protocol/roster.js";
import type { WatchStatus } from "../source-status.js";

/** A watch that breaks is usually open again sooner. Every change of state runs keys, so that is not told. */
const STALE_AFTER_MS = 3000;
/** How long a new holder has to catch up before it says that it has not. */
const SETTLE_WITHIN_MS = 15_000;
/** A cluster is not trusted, and its messages go into the roster. */
const LONGEST_PROBLEM = 600;

export const shortened = (problem: string): string => problem.slice(0, LONGEST_PROBLEM);

export const asStale = (known: ShardState): ShardState =>
  known.state === "current" ? { ...known, state: "stale" } : known;

/** How one shard is doing, for its cluster's entry in the roster. */
export class ShardStatus implements WatchStatus {
  heardAtMs = 0;
  /** A position in EVENTS by which it was first up to date under this holder. */
  upToDateAt: number | undefined;
  #known: ShardState;
  #isAbsent = false;
  #problem: string | undefined;
  /** When it counts as stale, unless it is up to date by then. */
  #staleAtMs: number;

  constructor(
    stored: ShardState,
    private readonly clock: Clock,
    private readonly on: { readonly change: () => void; readonly trouble: () => void },
  ) {
    this.#known = stored;
    this.#staleAtMs = clock.monotonicMs() + SETTLE_WITHIN_MS;
  }

  /** Whether `state` is this holder's own finding. */
  get isSettled(): boolean {
    return this.upToDateAt !== undefined || this.#isOverdue;
  }

  get state(): ShardState {
    return this.#isOverdue ? { ...asStale(this.#known), problem: this.#problem } : this.#known;
  }

  get #isOverdue(): boolean {
    return this.clock.monotonicMs() >= this.#staleAtMs;
  }

  discovered(kind: ShardState["kind"]): void {
    this.#known = { ...this.#known, kind };
  }

  leased(): void {
    this.heard();
  }

  listing(): void {
    this.#isAbsent = false;
  }

  heard(): void {
    this.heardAtMs = this.clock.monotonicMs();
  }

  setUpToDate(position: number | undefined): void {
    if (position === undefined) {
      if (this.#staleAtMs === Infinity) this.#staleAtMs = this.clock.monotonicMs() + STALE_AFTER_MS;
      return;
    }
    this.#known = { state: this.#isAbsent ? "absent" : "current", kind: this.#known.kind };
    [this.#staleAtMs, this.#problem] = [Infinity, undefined];
    this.upToDateAt ??= position;
    this.on.change();
  }

  absent(): void {
    this.#isAbsent = true;
  }

  failed(error: unknown): void {
    this.#problem ??= shortened(messageOf(error));
    const graceMs = this.#known.state === "unlisted" ? 0 : STALE_AFTER_MS;
    this.#staleAtMs = Math.min(this.#staleAtMs, this.clock.monotonicMs() + graceMs);
    this.on.trouble();
  }

  shouldStandDown(): boolean {
    return false;
  }

  standBy(): void {
    this.#isAbsent = false;
  }
}
