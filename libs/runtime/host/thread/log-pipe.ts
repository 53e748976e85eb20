const [WRITTEN, READ, RUNG] = [0, 1, 2];
const HEAD_BYTES = 12;
/** A power of two, so that positions stay right when the counters wrap. */
const CAPACITY_BYTES = 256 * 1024;

/**
 * Carries a thread's log to the supervisor through shared memory. A line is in it once `write` has returned, so none is
 * lost with the thread, and it costs no system call.
 */
export class LogPipe {
  readonly #counters: Int32Array;
  readonly #ring: Buffer;
  /** The beginning of a line whose end has not been written yet. */
  #partial = Buffer.alloc(0);

  constructor(readonly buffer = new SharedArrayBuffer(HEAD_BYTES + CAPACITY_BYTES)) {
    this.#counters = new Int32Array(buffer, 0, 3);
    this.#ring = Buffer.from(buffer, HEAD_BYTES);
  }

  /** In the thread. `ring` asks the reader to come, at once if the pipe is full; this waits until it has. */
  write(line: string, ring: (full: boolean) => void): void {
    const counters = this.#counters;
    const bytes = Buffer.from(line);
    for (let done = 0; done < bytes.length;) {
      const [written, read] = [Atomics.load(counters, WRITTEN), Atomics.load(counters, READ)];
      const room = CAPACITY_BYTES - ((written - read) | 0);
      if (room === 0) {
        ring(true);
        Atomics.wait(counters, READ, read);
        continue;
      }
      const count = bytes.copy(this.#ring, written & (CAPACITY_BYTES - 1), done, Math.min(bytes.length, done + room));
      Atomics.add(counters, WRITTEN, count);
      done += count;
    }
    if (Atomics.exchange(counters, RUNG, 1) === 0) ring(false);
  }

  /** In the supervisor: the whole lines that have been written since the last call. */
  read(): string {
    const counters = this.#counters;
    Atomics.store(counters, RUNG, 0);
    const [written, read] = [Atomics.load(counters, WRITTEN), Atomics.load(counters, READ)];
    const start = read & (CAPACITY_BYTES - 1);
    const end = start + ((written - read) | 0);
    const wrapped = this.#ring.subarray(0, Math.max(0, end - CAPACITY_BYTES));
    const bytes = Buffer.concat([this.#partial, this.#ring.subarray(start, end), wrapped]);
    Atomics.store(counters, READ, written);
    Atomics.notify(counters, READ);
    const whole = bytes.lastIndexOf("\n") + 1;
    this.#partial = Buffer.from(bytes.subarray(whole));
    return bytes.toString("utf8", 0, whole);
  }
}
