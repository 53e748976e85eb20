import { getHeapStatistics } from "node:v8";
import { Worker } from "node:worker_threads";
import { messageOf } from "../../../platform/error-message.js";
import { UsageError } from "../../../platform/usage-error.js";
import type { Task } from "../../../protocol/blame.js";
import { Cells, parseTask } from "./cells.js";
import { whoExhausted } from "./heap-growth.js";
import { LogPipe } from "./log-pipe.js";
import type { Briefing, FromThread, ToThread } from "./messages.js";
import { TASK_LIMIT_MS, TICK_MS, UNATTRIBUTED_LIMIT_MS, usageOf, Watchdog } from "./watchdog.js";

/** How a thread ended. Another thread can mend a `crashed` one, and no other. */
export type Ending =
  | { readonly type: "stopped" }
  | { readonly type: "failed"; readonly error: unknown }
  | {
      readonly type: "crashed";
      readonly cause: "exit" | "memory" | "blocked" | "error";
      readonly task: Task | undefined;
      /** What the code did and what to do about it, as the rest of a sentence. */
      readonly what: string;
    };

export interface ThreadListener {
  message(message: FromThread): void;
  /** Whole lines of the thread's log. */
  log(lines: string): void;
}

const LOG_DELAY_MS = 20;
/** To the watchdog, a breakpoint looks like a blocked thread. */
const DEBUGGING = [...process.execArgv, process.env.NODE_OPTIONS ?? ""].some((flags) => flags.includes("--inspect"));

/**
 * One start of a service's thread, as the supervisor sees it. Its heap has V8's own limit, as the main thread's has:
 * `--max-old-space-size`, or else a share of the container's memory.
 */
export class Thread {
  readonly cells = new Cells();
  readonly ended: Promise<Ending>;
  /** A thread in a synchronous call, such as `execSync`, lingers after its end until that call returns. */
  readonly exited: Promise<unknown>;
  readonly #logPipe = new LogPipe();
  readonly #watchdog = new Watchdog(this.cells, () => usageOf(this.cells.threadId));
  readonly #worker: Worker;
  #ticking: NodeJS.Timeout | undefined;
  #resolve: ((ending: Ending) => void) | undefined;

  constructor(
    entry: URL,
    briefing: Omit<Briefing, "cells" | "logPipe">,
    private readonly listener: ThreadListener,
  ) {
    const workerData: Briefing = { ...briefing, cells: this.cells.buffer, logPipe: this.#logPipe.buffer };
    this.ended = new Promise((resolve) => (this.#resolve = resolve));
    this.#worker = new Worker(entry, { workerData });
    this.exited = new Promise((resolve) => this.#worker.on("exit", resolve));
    this.#worker.on("message", (message: FromThread) => this.#hear(message));
    this.#worker.on("error", (error: NodeJS.ErrnoException | undefined) => {
      if (error?.code !== "ERR_WORKER_OUT_OF_MEMORY") return this.#crash("error", `threw: ${messageOf(error)}`);
      const limitKb = getHeapStatistics().heap_size_limit / 1024;
      const what = `ran out of memory, at a heap of ${Math.round(limitKb / 1024)} MiB. Hold less, or raise --max-old-space-size.`;
      this.#end({ type: "crashed", cause: "memory", task: whoExhausted(this.cells, limitKb), what });
    });
    this.#worker.on("exit", (code) => this.#crash("exit", `called process.exit(${code}). Throw an error instead.`));
  }

  get stalled(): boolean {
    return this.#watchdog.stalled;
  }

  /** Whether it is held in a synchronous call. */
  get blocked(): boolean {
    return this.stalled && usageOf(this.cells.threadId).blocked === true;
  }

  /** From now on, the thread is ended if it hangs. */
  watch(): void {
    if (DEBUGGING || !this.#resolve) return;
    this.#ticking ??= setInterval(() => {
      const verdict = this.#watchdog.tick();
      if (!verdict) return;
      const limitMs = verdict.task ? TASK_LIMIT_MS : UNATTRIBUTED_LIMIT_MS;
      const fix = "End the loop, or let a long computation await a timer now and then.";
      const what = `blocked the process for over ${limitMs / 1000}s. ${fix}`;
      this.#end({ type: "crashed", cause: "blocked", task: verdict.task, what });
    }, TICK_MS);
  }

  post(message: ToThread): void {
    this.#worker.postMessage(message);
  }

  flushLog(): void {
    const lines = this.#logPipe.read();
    if (lines) this.listener.log(lines);
  }

  #hear(message: FromThread): void {
    if (message.type === "print") process[message.to].write(message.data);
    else if (message.type === "log" && message.full) this.flushLog();
    else if (message.type === "log") setTimeout(() => this.flushLog(), LOG_DELAY_MS).unref();
    else if (message.type === "stopped") this.#end(message);
    else if (message.type === "failed")
      this.#end({ type: "failed", error: message.usage ? new UsageError(messageOf(message.error)) : message.error });
    else if (this.#resolve) this.listener.message(message);
  }

  #crash(cause: "exit" | "error", what: string): void {
    this.#end({ type: "crashed", cause, task: parseTask(this.cells.running.text), what });
  }

  #end(ending: Ending): void {
    clearInterval(this.#ticking);
    void this.#worker.terminate();
    this.flushLog();
    this.#resolve?.(ending);
    this.#resolve = undefined;
  }
}
