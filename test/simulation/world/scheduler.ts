import { DelayQueue } from "../../../libs/core/keys/delay-queue.js";
import type { Cancel } from "../../../libs/platform/clock.js";

/** The real event loop gets a turn after this many tasks, so that signals and stray rejections are heard. */
const TASKS_PER_TURN = 5000;
const settled = Promise.resolve();

/** Virtual time. It runs one task at a time, in order of their times, and jumps to the next. */
export class Scheduler {
  /** Since the run began. No process's clock shows exactly this. */
  nowMs = 0;
  tasksRun = 0;
  readonly #tasks = new DelayQueue<{ run: (() => void) | undefined }>();

  /** Tasks for the same time keep their order. */
  at(timeMs: number, run: () => void): Cancel {
    const task: { run: (() => void) | undefined } = { run };
    this.#tasks.add(Math.max(timeMs, this.nowMs), task);
    return () => (task.run = undefined);
  }

  sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.at(this.nowMs + delayMs, resolve));
  }

  /** Runs tasks until `isOver`. Every promise that a task can settle has settled before the next one starts. */
  run(isOver: () => boolean): Promise<void> {
    return new Promise((resolve, reject) => {
      // A tick that is queued from a microtask runs once there are no microtasks left, and costs no system call.
      const afterMicrotasks = (): void => process.nextTick(step);
      const step = (): void => {
        if (isOver()) return resolve();
        let due = this.#tasks.takeDue(Infinity);
        while (due && !due.value.run) due = this.#tasks.takeDue(Infinity);
        if (!due) return reject(new Error("The simulation waits for something that is not on virtual time."));
        this.nowMs = due.dueAtMs;
        try {
          due.value.run?.();
        } catch (error) {
          return reject(error);
        }
        if (++this.tasksRun % TASKS_PER_TURN === 0) setImmediate(step);
        else void settled.then(afterMicrotasks);
      };
      void settled.then(afterMicrotasks);
    });
  }
}
