import { createContext, Script } from "node:vm";

/** Shorter than a lease, so that a controller stuck in a loop does not cost the worker its partitions. */
export const BLOCK_LIMIT_MS = 2000;

const scope = createContext({ task: (): void => undefined }) as { task: () => void };
const callTask = new Script("task()");

/**
 * Calls `task`, and stops it if it does not return in time. Returns whether it returned. Each call starts a watchdog
 * thread, so one call should cover many short tasks.
 */
export function withinBlockLimit(task: () => void): boolean {
  scope.task = task;
  try {
    callTask.runInContext(scope, { timeout: BLOCK_LIMIT_MS });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ERR_SCRIPT_EXECUTION_TIMEOUT") return false;
    throw error;
  }
}
