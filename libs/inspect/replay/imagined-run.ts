import { primaryFor, type Plan } from "../../core/controller/plan.js";
import type { RunHost } from "../../core/run/run-host.js";
import { Run } from "../../core/run/run.js";
import { afterPatch } from "../../core/writes/patches.js";
import type { RunOutcome } from "../../protocol/decision.js";
import { keyOf } from "../../protocol/key.js";
import type { Result } from "../../protocol/result.js";
import type { Write } from "../../protocol/write.js";
import { quietLog } from "./quiet-log.js";

export interface Imagined {
  readonly writes: readonly Write[];
  /** As in a run's record. */
  readonly hidden?: readonly string[];
  /** Absent if the run could not be taken to its end. */
  readonly outcome?: RunOutcome;
  /** Why it could not. */
  readonly unanswerable?: string;
}

type World = Pick<
  RunHost,
  "key" | "attempt" | "seed" | "startedAtMs" | "tombstone" | "view" | "isAbsent" | "need" | "rules"
>;

const PATIENCE_MS = 10_000;

/** Stands for the result of a run's last writes, where nothing recorded it. */
export function assumedApplied(writes: readonly Write[]): Result {
  return { run: "", part: 0, key: "", status: "applied", writes: writes.map(() => ({ status: "applied" })) };
}

/** A run that never happened. It stops at its first effect, fetch or flush, since nothing recorded how that would end. */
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
    fetch({ target }) {
      run.abort("timeout", "");
      return stop(`it fetches ${target.kind} ${keyOf(target)}`);
    },
    flush(writes, mode) {
      if (unanswerable === undefined) flushed.push(...writes);
      if (mode === "closing") return Promise.resolve(assumedApplied(writes));
      queueMicrotask(() => run.abort("timeout", ""));
      return stop("it waits for the result of a flush");
    },
    recordedEffect({ name }) {
      run.abort("timeout", "");
      return stop(`it calls the effect "${name}"`);
    },
  });
  const timer = run.start().ended
    ? undefined
    : setTimeout(() => run.abort("timeout", ""), Math.min(PATIENCE_MS, plan.timeoutMs));
  const { outcome, writes: last, phase, hidden } = await run.report;
  clearTimeout(timer);
  abort?.abort();
  if (unanswerable !== undefined || outcome.type === "aborted")
    return { writes: flushed, hidden, unanswerable: unanswerable ?? "it waits for something outside `ctx`" };

  // Writes do not feed back, so without this a controller with a finalizer would never get as far as `reconcile`.
  const writes = [...flushed, ...last];
  const [patch] = writes;
  const { source: primary } = primaryFor(plan, world.key);
  const own = world.view(primary, "");
  const entry = phase === "add-finalizer" ? own.get(world.key) : undefined;
  const object = entry && patch?.verb === "patch" && afterPatch(entry.object, patch);
  if (!entry || !object) return { writes, hidden, outcome };
  const next = await imagineRun(plan, {
    ...world,
    view(source, what) {
      if (source.id !== primary.id) return world.view(source, what);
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
