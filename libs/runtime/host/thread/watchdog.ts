import { readFileSync } from "node:fs";
import type { Task } from "../../../protocol/blame.js";
import { parseTask, type Cells } from "./cells.js";

/** How often the thread shows that its event loop turns, and how often the supervisor looks. */
export const TICK_MS = 250;
/** How long one task may hold the thread between two turns of the event loop. */
export const TASK_LIMIT_MS = 2000;
/** The same for code that belongs to no task: the service's own, and that of a module as it loads. */
export const UNATTRIBUTED_LIMIT_MS = 20_000;
/** The unit of CPU time in /proc. */
const JIFFY_MS = 10;

export interface Usage {
  readonly cpuMs: number;
  /** It waits in a synchronous call, and not for a processor. `undefined` where the system does not say. */
  readonly blocked?: boolean;
}

/** Linux gives the thread's own use. Elsewhere that of the whole process has to do. */
export function usageOf(threadId: number): Usage {
  try {
    const fields = readFileSync(`/proc/self/task/${threadId}/stat`, "latin1")
      .replace(/^.*\) /s, "")
      .split(" ");
    return { cpuMs: (Number(fields[11]) + Number(fields[12])) * JIFFY_MS, blocked: fields[0] === "S" };
  } catch {
    const { user, system } = process.cpuUsage();
    return { cpuMs: (user + system) / 1000 };
  }
}

/**
 * Finds what keeps a thread's event loop from turning, by sampling. A task is charged for CPU time and for blocking,
 * and at most one tick at each tick. So a frozen process or a starved machine gets nobody blamed, and nor do many tasks
 * that hold the thread one after another.
 */
export class Watchdog {
  readonly #heldMs = new Map<string, number>();
  #turns = -1;
  #cpuMs: number | undefined;

  constructor(
    private readonly cells: Cells,
    private readonly usage: () => Usage,
  ) {}

  /** Whether the event loop has missed a whole tick. */
  get stalled(): boolean {
    return this.#cpuMs !== undefined && this.cells.turns === this.#turns;
  }

  /** Call it every `TICK_MS`. It returns something once the thread has to be ended. */
  tick(): { readonly task: Task | undefined } | undefined {
    const [turns, task] = [this.cells.turns, this.cells.running.text];
    if (turns !== this.#turns) {
      [this.#turns, this.#cpuMs] = [turns, undefined];
      this.#heldMs.clear();
      return undefined;
    }
    const { cpuMs, blocked } = this.usage();
    const usedMs = Math.min(cpuMs - (this.#cpuMs ?? cpuMs), TICK_MS);
    this.#cpuMs = cpuMs;
    // Where blocking cannot be told from starving, it is charged at a tenth.
    const chargedMs = blocked ? TICK_MS : Math.max(usedMs, blocked === undefined ? TICK_MS / 10 : 0);
    const heldMs = (this.#heldMs.get(task) ?? 0) + chargedMs;
    this.#heldMs.set(task, heldMs);
    return heldMs >= (task ? TASK_LIMIT_MS : UNATTRIBUTED_LIMIT_MS) ? { task: parseTask(task) } : undefined;
  }
}
