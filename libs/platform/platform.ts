import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { createContext, Script } from "node:vm";
import type { Task } from "../protocol/blame.js";
import { systemClock, type Clock } from "./clock.js";

/** What a service takes from its process besides its connections. The simulator gives each process one of its own. */
export interface Platform {
  readonly clock: Clock;
  readonly host: string;
  readonly pid: number;
  /** From 0 up to, but not including, 1. */
  random(): number;
  /** For IDs and tokens that no other process may have. */
  randomBytes(count: number): Buffer;
  /**
   * Calls `task`, and returns whether it returned in time. If not, it was stopped at an arbitrary statement, with no
   * `finally` run. Time for which the process was frozen counts too. Each call starts a watchdog thread, so one call
   * should cover many short tasks.
   */
  runWithin(limitMs: number, task: () => void): boolean;
  /** Calls a controller's code. If that code, or what it awaits or schedules, ends the thread, the task is blamed. */
  attribute<T>(task: Task, code: () => T): T;
}

const callTask = new Script("task()");
let scope: { task?: () => void } | undefined;

export const systemPlatform: Platform = {
  clock: systemClock,
  host: hostname(),
  pid: process.pid,
  random: Math.random,
  randomBytes,
  attribute: (_, code) => code(),
  runWithin(limitMs, task) {
    scope ??= createContext({});
    scope.task = task;
    try {
      callTask.runInContext(scope, { timeout: limitMs });
      return true;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ERR_SCRIPT_EXECUTION_TIMEOUT") return false;
      throw error;
    }
  },
};
