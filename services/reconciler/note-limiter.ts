import type { Note } from "../../libs/protocol/decision.js";

/** Each source may use this many notes of each verdict at once, and earns them back one by one. */
const [MOST_NOTES, NOTE_EVERY_MS] = [500, 10_000];

interface Allowance {
  left: number;
  atMs: number;
  /** The latest note that was over the allowance, with the others as its `unnoted`. */
  held?: Note;
}

/** Bounds the notes on events, which a busy source that a filter drops would otherwise fill the history with. */
export class NoteLimiter {
  readonly #allowances = new Map<string, Allowance>();

  constructor(private readonly emit: (note: Note) => void) {}

  get holding(): boolean {
    return [...this.#allowances.values()].some(({ held }) => held);
  }

  /** `nowMs` is monotonic. */
  add(note: Note, nowMs: number): void {
    const id = `${note.verdict} ${note.source}`;
    const allowance = this.#allowances.get(id) ?? { left: MOST_NOTES, atMs: nowMs };
    this.#allowances.set(id, allowance);
    allowance.left = Math.min(MOST_NOTES, allowance.left + (nowMs - allowance.atMs) / NOTE_EVERY_MS);
    allowance.atMs = nowMs;
    if (allowance.left >= 1) {
      allowance.left--;
      return this.emit(note);
    }
    const { held } = allowance;
    // A takeover dispatches earlier events among the live ones, so positions need not rise.
    const unnoted = held && {
      count: (held.unnoted?.count ?? 0) + 1,
      firstSeq: Math.min(held.seq, held.unnoted?.firstSeq ?? Infinity),
      lastSeq: Math.max(held.seq, held.unnoted?.lastSeq ?? 0),
    };
    allowance.held = { ...note, unnoted };
  }

  /** Gives each source's latest note, with the count of those left out. */
  flush(): void {
    for (const allowance of this.#allowances.values()) {
      if (allowance.held) this.emit(allowance.held);
      allowance.held = undefined;
    }
  }
}
