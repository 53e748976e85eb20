import type { Task } from "../../../protocol/blame.js";

const [TURNS, TASK_BYTES, THREAD_ID] = [0, 1, 2];
const [SENT_AT_OFFSET, TASK_OFFSET] = [16, 24];
/** Room for a controller's name, a namespace and an object's name, several times over. */
const SIZE_BYTES = 4096;

/** The same in every thread of a process, which `performance.now()` need not be. */
const sharedNowMs = (): number => Number(process.hrtime.bigint() / 1_000_000n);

export function parseTask(text: string): Task | undefined {
  const [, controller, seq, key] = /^(\S+) (\d*) (.*)$/s.exec(text) ?? [];
  return controller ? { controller, ...(key && { key }), ...(seq && { seq: Number(seq) }) } : undefined;
}

/** What a thread and its supervisor know of each other without a message, and so also while the thread is busy. */
export class Cells {
  readonly #numbers: Int32Array;
  readonly #sentAtMs: BigInt64Array;
  readonly #task: Buffer;

  constructor(readonly buffer = new SharedArrayBuffer(SIZE_BYTES)) {
    this.#numbers = new Int32Array(buffer, 0, 3);
    this.#sentAtMs = new BigInt64Array(buffer, SENT_AT_OFFSET, 1);
    this.#task = Buffer.from(buffer, TASK_OFFSET);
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

  /** The task whose code is running, for `parseTask`, or "". It can be garbled while tasks follow each other fast. */
  get task(): string {
    return this.#task.toString("utf8", 0, Atomics.load(this.#numbers, TASK_BYTES));
  }

  name(task: Task | undefined): void {
    const bytes = task ? this.#task.write(`${task.controller} ${task.seq ?? ""} ${task.key ?? ""}`) : 0;
    Atomics.store(this.#numbers, TASK_BYTES, bytes);
  }
}
