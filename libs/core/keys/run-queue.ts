import type { Cause } from "../../protocol/decision.js";
import type { KeyMachine } from "./key-machine.js";

/** One run that a key is owed, or is making. */
export interface Work<Run = never> {
  readonly machine: KeyMachine<Run>;
  readonly key: string;
  /** The first ones are kept, and always the latest. */
  readonly causes: [Cause, ...Cause[]];
  readonly queuedAtMs: number;
  readonly backlog: boolean;
  /** The driver's own handle on the run, once it has begun. */
  run?: Run;
  /** The run's ID, if it goes on although its partition changes hands. */
  outlasts?: string;
}

/** While both lanes wait, every fourth run is backlog, so fresh changes cannot starve it. */
const BACKLOG_TURN = 4;

/** First in, first out, in constant time. Taking from the front of a large Set or Array is not. */
class Lane<Run> {
  #items: (Work<Run> | undefined)[] = [];
  #head = 0;

  push(work: Work<Run>): void {
    this.#items.push(work);
  }

  /** The first work that can start. What lies before it is dropped; its machine pushes it again if need be. */
  peek(): Work<Run> | undefined {
    for (let work = this.#items[this.#head]; work; work = this.#items[this.#head]) {
      if (work.machine.canStart(work)) return work;
      this.#items[this.#head++] = undefined;
      if (this.#head * 2 < this.#items.length) continue;
      this.#items = this.#items.slice(this.#head);
      this.#head = 0;
    }
    return undefined;
  }
}

/** The order in which one controller's keys run. Whether a key may run is for its machine alone to say. */
export class RunQueue<Run = never> {
  readonly #fresh = new Lane<Run>();
  readonly #backlog = new Lane<Run>();
  #turn = 0;

  /** `onPush` says that `take` has something to give. */
  constructor(private readonly onPush?: () => void) {}

  get isEmpty(): boolean {
    return !this.#fresh.peek() && !this.#backlog.peek();
  }

  push(work: Work<Run>): void {
    (work.backlog ? this.#backlog : this.#fresh).push(work);
    this.onPush?.();
  }

  /** Starts the next run. Its key counts as running until the machine's `finish` is called. */
  take(): Work<Run> | undefined {
    const [fresh, backlog] = [this.#fresh.peek(), this.#backlog.peek()];
    const work = ++this.#turn % BACKLOG_TURN === 0 ? (backlog ?? fresh) : (fresh ?? backlog);
    work?.machine.start(work);
    return work;
  }
}
