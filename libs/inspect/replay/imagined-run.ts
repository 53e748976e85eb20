import type { Plan } from "../../core/controller/plan.js";
import type { RunHost } from "../../core/run/run-context.js";
import { Run } from "../../core/run/run.js";
import { afterPatch } from "../../core/writes/patches.js";
import type { RunOutcome } from "../../protocol/decision.js";
import type { Write } from "../../protocol/write.js";
import { quietLog } from "./quiet-log.js";

export interface Imagined {
  readonly writes: readonly Write[];
  /** Absent if the run could not be taken to its end. */
  readonly outcome?: RunOutcome;
  /** Why it could not. */
  readonly unanswerable?: string;
}

type World = Pick<RunHost, "key" | "attempt" | "seed" | "startedAtMs" | "tombstone" | "view" | "rules">;

const PATIENCE_MS = 10_000;

/** A run that never happened. It stops at its first effect or flush, since nothing recorded how that would end. */
export async function imagineRun(plan: Plan, world: World): Promise<Imagined> {
  const flushed: Write[] = [];
  let unanswerable: string | undefined;
  let abort: AbortController | undefined;
  const stop = (reason: string): never => {
    unanswerable ??= reason;
    throw new Error(`This replay cannot go on: ${reason}.`);
  };
  const run = new Run(plan, {
    ...world,
    overlay: [],
    log: quietLog,
    signal: () => (abort ??= new AbortController()).signal,
    nowMs: () => world.startedAtMs,
    flush(writes) {
      if (unanswerable === undefined) flushed.push(...writes);
      queueMicrotask(() => run.abort("timeout", ""));
      return stop("it waits for the result of a flush");
    },
    recordedEffect(name) {
      run.abort("timeout", "");
      return stop(`it calls the effect "${name}"`);
    },
  });
  const timer = run.start().ended
    ? undefined
    : setTimeout(() => run.abort("timeout", ""), Math.min(PATIENCE_MS, plan.timeoutMs));
  const { outcome, writes, phase } = await run.report;
  clearTimeout(timer);
  abort?.abort();
  if (unanswerable !== undefined || outcome.type === "aborted")
    return { writes: flushed, unanswerable: unanswerable ?? "it waits for something outside `ctx`" };

  // Writes do not feed back, so without this a controller with a finalizer would never get as far as `reconcile`.
  const [patch] = writes;
  const own = world.view(plan.primary.source, "");
  const entry = phase === "add-finalizer" ? own.get(world.key) : undefined;
  const object = entry && patch?.verb === "patch" && afterPatch(entry.object, patch);
  if (!entry || !object) return { writes, outcome };
  const next = await imagineRun(plan, {
    ...world,
    view(source, what) {
      if (source.id !== plan.primary.source.id) return world.view(source, what);
      return {
        position: own.position,
        get: (key) => (key === world.key ? { object, seq: entry.seq } : own.get(key)),
        keys: () => own.keys(),
        lookup: (name, index, value) => own.lookup(name, index, value),
      };
    },
  });
  return { ...next, writes: [...writes, ...next.writes] };
}
