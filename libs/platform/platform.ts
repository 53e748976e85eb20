import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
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
  /** Calls a controller's code. If that code, or what it awaits or schedules, ends the thread, the task is blamed. */
  attribute<T>(task: Task, code: () => T): T;
}

export const systemPlatform: Platform = {
  clock: systemClock,
  host: hostname(),
  pid: process.pid,
  random: Math.random,
  randomBytes,
  attribute: (_, code) => code(),
};
