import type { Task } from "../../../protocol/blame.js";

const [TURNS, THREAD_ID, HEAP_KB, GROWN_KB] = [0, 1, 2, 3];
/** Room for a controller's name, a namespace and an object's name, several times over. */
const TASK_BYTES = 2048;
const [SENT_AT_OFFSET, TASKS_OFFSET] = [16, 24];

/** The same in every thread of a process, which `performance.now()` need not be. */
const sharedNowMs = (): number => Number(process.hrtime.bigint() / 1_000_000n);

export function parseTask(text: string): Task | undefined {
  const [, controller, seq, key] = /^(\S+) (\d*) (.*)$/s.exec(text) ?? [];
  return controller ? { controller, ...(key && { key }), ...(seq && { seq: Number(seq) }) } : undefined;
}

class TaskCell {
  readonly #length: Int32Array;
  readonly #bytes: Buffer;

  constructor(buffer: SharedArrayBuffer, offset: number) {
    this.#length = new Int32Array(buffer, offset, 1);
    this.#bytes = Buffer.from(buffer, offset + 4, TASK_BYTES - 4);
  }

  /** For `parseTask`, or "" for none. It can be garbled while tasks follow each other fast. */
  get text(): string {
    return this.#bytes.toString("utf8", 0, Atomics.load(this.#length, 0));
  }

  name(task: Task | undefined): void {
    const length = task ? this.#bytes.write(`${task.controller} ${task.seq ?? ""} ${task.key ?? ""}`) : 0;
    Atomics.store(this.#length, 0, length);
  }
}

/** What a thread and its supervisor know of each other without a message, and so also while the thread is busy. */
export class Cells {
  /** The task whose code is running. */
  readonly running: TaskCell;
  /** The task that has grown the heap most of late, by `grownKb`. */
  readonly grower: TaskCell;
  readonly #numbers: Int32Array;
  readonly #sentAtMs: BigInt64Array;

  constructor(readonly buffer = new SharedArrayBuffer(TASKS_OFFSET + 2 * TASK_BYTES)) {
    this.#numbers = new Int32Array(buffer, 0, 4);
    this.#sentAtMs = new BigInt64Array(buffer, SENT_AT_OFFSET, 1);
    this.running = new TaskCell(buffer, TASKS_OFFSET);
    this.grower = new TaskCell(buffer, TASKS_OFFSET + TASK_BYTES);
  }

  /** It changes for as long as the thread's event loop turns. */
  get turns(): number {
    return Atomics.load(this.#numbers, TURNS);
  }

  turned(): void {
    Atomics.add(this.#numbers, TURNS, 1);
  }

  /** The operating system's ID for the thread, or 0 if it is not known. */
  get threadId(): number {
    return Atomics.load(this.#numbers, THREAD_ID);
  }

  set threadId(id: number) {
    Atomics.store(this.#numbers, THREAD_ID, id);
  }

  /** The time since the last confirmed heartbeat was sent. */
  get heartbeatAgeMs(): number {
    return sharedNowMs() - Number(Atomics.load(this.#sentAtMs, 0));
  }

  /** The age is asked for after the present is, so a freeze in between makes the heartbeat older and never younger. */
  confirm(heartbeat: { readonly ageMs: number }): void {
    Atomics.store(this.#sentAtMs, 0, BigInt(Math.floor(sharedNowMs() - heartbeat.ageMs)));
  }

  /** The heap in use, when it was last measured. */
  get heapKb(): number {
    return Atomics.load(this.#numbers, HEAP_KB);
  }

  set heapKb(kb: number) {
    Atomics.store(this.#numbers, HEAP_KB, kb);
  }

  get grownKb(): number {
    return Atomics.load(this.#numbers, GROWN_KB);
  }

  set grownKb(kb: number) {
    Atomics.store(this.#numbers, GROWN_KB, kb);
  }
}
