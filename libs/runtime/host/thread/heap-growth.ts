// Whom to blame when the heap runs out. The last allocation may be anyone's, so what counts is who made it grow.
import { getHeapStatistics } from "node:v8";
import type { Task } from "../../../protocol/blame.js";
import { parseTask, type Cells } from "./cells.js";

/** A task that has not run for this many ticks has probably ended, and let go of what it held. */
const SUSPECT_FOR_TICKS = 20;
/** A task that took less of the heap than this did not exhaust it. */
const LEAST_SHARE = 1 / 8;

const usedKb = (): number => getHeapStatistics().used_heap_size / 1024;

/** In the thread: adds up how much the heap grows in each task's callbacks, and names the task that leads. */
export class HeapGrowth {
  readonly #grownKb = new WeakMap<Task, number>();
  #leader: { readonly task: Task; readonly grownKb: number; idleTicks: number } | undefined;
  #beforeKb = 0;

  constructor(
    private readonly cells: Cells,
    private readonly measureKb = usedKb,
  ) {}

  resuming(): void {
    this.cells.heapKb = this.#beforeKb = this.measureKb();
  }

  suspended(task: Task): void {
    const grownKb = (this.#grownKb.get(task) ?? 0) + (this.cells.heapKb = this.measureKb()) - this.#beforeKb;
    this.#grownKb.set(task, grownKb);
    if (task !== this.#leader?.task && grownKb <= (this.#leader?.grownKb ?? 0)) return;
    if (task !== this.#leader?.task) this.cells.grower.name(task);
    this.#leader = { task, grownKb, idleTicks: 0 };
    this.cells.grownKb = grownKb;
  }

  tick(): void {
    this.cells.heapKb = this.measureKb();
    if (!this.#leader || ++this.#leader.idleTicks < SUSPECT_FOR_TICKS) return;
    this.#leader = undefined;
    this.cells.grownKb = 0;
  }
}

/** In the supervisor: the task that grew the heap most, across its awaits or in the one stretch that it never ended. */
export function whoExhausted({ heapKb, grownKb, grower, running }: Cells, limitKb: number): Task | undefined {
  const [task, tookKb] = grownKb > limitKb - heapKb ? [grower, grownKb] : [running, limitKb - heapKb];
  return tookKb >= LEAST_SHARE * limitKb ? parseTask(task.text) : undefined;
}
