import type { Cause } from "../../protocol/decision.js";

export interface Work {
  readonly key: string;
  /** Never empty. The first ones are kept, and always the latest. */
  readonly causes: Cause[];
  readonly queuedAtMs: number;
  backlog: boolean;
}

const MOST_CAUSES = 16;
/** While both lanes wait, every fourth run is backlog, so fresh changes cannot starve it. */
const BACKLOG_TURN = 4;

/** First in, first out, in constant time. Taking from the front of a large Set or Array is not. */
class Lane {
  #items: (Work | undefined)[] = [];
  #head = 0;

  push(work: Work): void {
    this.#items.push(work);
  }

  shift(): Work | undefined {
    const work = this.#items[this.#head];
    if (!work) return undefined;
    this.#items[this.#head++] = undefined;
    if (this.#head * 2 >= this.#items.length) {
      this.#items = this.#items.slice(this.#head);
      this.#head = 0;
    }
    return work;
  }
}

/**
 * The keys that wait to run, with controller-runtime's rules: a key is queued once however often it is added, is never
 * handed out while it runs, and runs once more if it was added meanwhile.
 */
export class WorkQueue {
  readonly #waiting = new Map<string, Work>();
  readonly #running = new Map<string, Work>();
  // Lanes may hold items that have since been promoted or removed; `take` skips those.
  readonly #fresh = new Lane();
  readonly #backlog = new Lane();
  #turn = 0;

  get waiting(): number {
    return this.#waiting.size;
  }

  get running(): number {
    return this.#running.size;
  }

  isRunning(key: string): boolean {
    return this.#running.has(key);
  }

  /** The work that waits for this key, if any. */
  peek(key: string): Work | undefined {
    return this.#waiting.get(key);
  }

  add(key: string, cause: Cause, backlog: boolean, nowMs: number): void {
    let work = this.#waiting.get(key);
    if (work) {
      work.causes[Math.min(work.causes.length, MOST_CAUSES - 1)] = cause;
      if (backlog || !work.backlog) return;
      work.backlog = false;
    } else this.#waiting.set(key, (work = { key, causes: [cause], queuedAtMs: nowMs, backlog }));
    if (!this.#running.has(key)) this.#line(work);
  }

  take(): Work | undefined {
    const backlogFirst = ++this.#turn % BACKLOG_TURN === 0;
    const work = backlogFirst
      ? (this.#next(this.#backlog) ?? this.#next(this.#fresh))
      : (this.#next(this.#fresh) ?? this.#next(this.#backlog));
    if (!work) return undefined;
    this.#waiting.delete(work.key);
    this.#running.set(work.key, work);
    return work;
  }

  done(key: string): void {
    this.#running.delete(key);
    const again = this.#waiting.get(key);
    if (again) this.#line(again);
  }

  /** Forgets a waiting key. */
  remove(key: string): void {
    this.#waiting.delete(key);
  }

  #line(work: Work): void {
    (work.backlog ? this.#backlog : this.#fresh).push(work);
  }

  #next(lane: Lane): Work | undefined {
    for (let work = lane.shift(); work; work = lane.shift()) {
      if (this.#waiting.get(work.key) === work) return work;
    }
    return undefined;
  }
}
