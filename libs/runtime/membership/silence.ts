import { HEARTBEAT_MS } from "../../protocol/state.js";

/** Two of our own heartbeats that lie further apart than this have a gap between them. */
const GAP_MS = 2.5 * HEARTBEAT_MS;
/** A member that was silent across more gaps than this is excused no longer, or a slow process would never evict. */
const EXCUSED_GAPS = 3;

/**
 * Measures the silence of other members, up to our own latest heartbeat. The bus stamped both, and we have read all
 * that lies between them, so neither this process's clock nor its lag can get a living member evicted. A gap in our
 * own heartbeats may have been one in everyone's, so the count starts again after it.
 */
export class Silence {
  #latestMs: number | undefined;
  #gapEndsMs: number[] = [];

  /** A process that was on the bus before may be the first one back after an outage. */
  constructor(private readonly rejoined: boolean) {}

  /** Call it for each of our own heartbeats, with the time at which the bus stored it. */
  beat(atMs: number): void {
    const afterGap = this.#latestMs === undefined ? this.rejoined : atMs - this.#latestMs > GAP_MS;
    if (afterGap) this.#gapEndsMs = [atMs, ...this.#gapEndsMs.slice(0, EXCUSED_GAPS)];
    this.#latestMs = atMs;
  }

  /** For a member whose last heartbeat was stored at `atMs`. */
  sinceMs(atMs: number): number {
    const excused = atMs >= (this.#gapEndsMs[EXCUSED_GAPS] ?? 0);
    return (this.#latestMs ?? 0) - (excused ? Math.max(atMs, this.#gapEndsMs[0] ?? 0) : atMs);
  }
}
