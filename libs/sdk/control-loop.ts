import type { Log } from "./context.js";

/** Looks after one aspect of a working copy. Only `respond` and `cleanup` may change the copy. */
export interface ControlFunction<Copy, Sensed = unknown> {
  /** Its name, for logs. */
  describe(): string;
  sense(copy: Copy): Sensed;
  /** Whether anything is wrong. */
  compare(sensed: Sensed): boolean;
  /** Fixes the copy. It is called only if `compare` found something wrong. */
  respond(copy: Copy, sensed: Sensed): void;
  /** Releases what the function made, and says whether it is done. Default: done. */
  cleanup?(copy: Copy): boolean;
}

/** Each method makes at most twice as many passes as there are functions, the last quiet one included. */
export interface ControlLoop<Copy> {
  /** Takes the functions in order, pass after pass, until none responds. Throws if they never come to rest. */
  run(copy: Copy, log?: Log): void;
  /** Calls every `cleanup` in order, pass after pass, until all are done. If they never are, it warns and says so. */
  cleanup(copy: Copy, log?: Log): boolean;
}

/** Infers the type that `compare` and `respond` get from what `sense` returns. */
export function controlFunction<Copy, Sensed>(definition: ControlFunction<Copy, Sensed>): ControlFunction<Copy> {
  return definition;
}

/** Drives a working copy to a fixed point in memory, so that a run can write the result once. */
export function controlLoop<Copy>(functions: readonly ControlFunction<Copy>[]): ControlLoop<Copy> {
  const mostPasses = 2 * functions.length;

  /** The names of the functions that were still busy in the last pass. */
  const repeat = (isBusy: (one: ControlFunction<Copy>) => boolean): string[] => {
    let busy = functions;
    for (let pass = 0; pass < mostPasses && busy.length > 0; pass++) busy = functions.filter(isBusy);
    return busy.map((one) => one.describe());
  };

  return {
    run(copy, log) {
      const restless = repeat((one) => {
        const sensed = one.sense(copy);
        if (!one.compare(sensed)) return false;
        log?.debug({ function: one.describe() }, "A control function responds");
        one.respond(copy, sensed);
        return true;
      });
      if (restless.length === 0) return;
      throw new Error(`No fixed point after ${mostPasses} passes. Still responding: ${restless.join(", ")}.`);
    },
    cleanup(copy, log) {
      const unfinished = repeat((one) => !(one.cleanup?.(copy) ?? true));
      if (unfinished.length > 0) log?.warn(`Clean-up is not done after ${mostPasses} passes: ${unfinished.join(", ")}`);
      return unfinished.length === 0;
    },
  };
}
