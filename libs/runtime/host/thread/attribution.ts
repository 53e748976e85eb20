import { createHook, executionAsyncResource } from "node:async_hooks";
import { Clock, systemClock } from "../../../platform/clock.js";
import { systemPlatform, type Platform } from "../../../platform/platform.js";
import type { Task } from "../../../protocol/blame.js";
import type { Cells } from "./cells.js";
import type { HeapGrowth } from "./heap-growth.js";

const TASK = Symbol("task");
type Resource = { [TASK]?: Task };

/**
 * A platform whose `attribute` names the running task in shared memory. Each promise, timer and request belongs to the
 * task that made it. An `AsyncLocalStorage` would not do, since only the thread itself can read one.
 */
export function attributingPlatform(cells: Cells, growth: HeapGrowth): Platform {
  let current: Task | undefined;
  let named: Task | undefined;
  const outer: (Task | undefined)[] = [];
  const enter = (task: Task | undefined): void => {
    current = task;
    if (task !== named) cells.running.name((named = task));
  };
  const within = <T>(task: Task | undefined, code: () => T): T => {
    const before = current;
    enter(task);
    try {
      return code();
    } finally {
      enter(before);
    }
  };

  createHook({
    init(_id, _type, _trigger, resource: Resource) {
      // Node uses some resources again, so an earlier task is overwritten.
      if (current || resource[TASK]) resource[TASK] = current;
    },
    before() {
      outer.push(current);
      enter((executionAsyncResource() as Resource)[TASK]);
      if (current && outer.length === 1) growth.resuming();
    },
    after() {
      if (current && outer.length === 1) growth.suspended(current);
      // Between callbacks the name stays, so that the time between the awaits of an endless loop counts as its own.
      current = outer.pop();
      if (current || outer.length > 0) enter(current);
    },
  }).enable();

  // A run can set off the service's own work, as by a flush. What that goes on to do is not the run's.
  class ServiceClock extends Clock {
    nowMs = (): number => systemClock.nowMs();
    monotonicMs = (): number => systemClock.monotonicMs();
    after: Clock["after"] = (delayMs, task) => within(undefined, () => systemClock.after(delayMs, task));
    soon: Clock["soon"] = (task) => within(undefined, () => systemClock.soon(task));
  }
  return { ...systemPlatform, clock: new ServiceClock(), attribute: within };
}
