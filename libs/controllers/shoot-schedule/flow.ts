import { z } from "zod";
import { kinds, timestamp, type Context, type Log } from "../../sdk/index.js";
import { persist } from "./persist.js";
import type { Settings } from "./settings.js";
import { isChangingSeed, isDeleting, type LastError, type OperationType, type Shoot } from "./shoot.js";

/** Marks the ConfigMaps that flows have made. The controller sees no others. */
export const MADE_BY_FLOW = { "app.kubernetes.io/managed-by": "shoot-schedule" };
const LONGEST_DESCRIPTION = 4000;

export interface FlowContext {
  /** The work to do. It can differ from the operation type: a Shoot that is being deleted is always torn down. */
  readonly task: "reconcile" | "migrate" | "delete";
  readonly signal: AbortSignal;
  readonly log: Log;
  /** Shows in `status.lastOperation`. A report that cannot be stored is logged, and the flow goes on. */
  progress(percent: number, description: string): Promise<void>;
  /** Stores the ConfigMap `<shoot>.<suffix>` beside the Shoot, which owns it. */
  applyConfigMap(suffix: string, data: Readonly<Record<string, string>>): Promise<void>;
  deleteConfigMap(suffix: string): Promise<void>;
}

/** Returns nothing when the work is done, or why it cannot begin yet. An error may have `codes` and a `taskID`. */
export type Flow = (
  shoot: Shoot,
  type: OperationType,
  flow: FlowContext,
) => Promise<{ readonly postponed: string } | void> | { readonly postponed: string } | void;

export type FlowEnding =
  | { readonly type: "done" }
  | { readonly type: "postponed"; readonly why: string }
  | { readonly type: "failed"; readonly errors: readonly LastError[] };

function flowContext(shoot: Shoot, ctx: Context, signal: AbortSignal, isOver: () => boolean): FlowContext {
  const nameOf = (suffix: string): string => `${shoot.metadata.name}.${suffix}`;
  const send = async (write: () => void): Promise<void> => {
    if (isOver()) throw new Error("The flow has returned. Await everything that it starts.");
    await persist(ctx, write);
  };
  return {
    task: isDeleting(shoot) ? "delete" : isChangingSeed(shoot) ? "migrate" : "reconcile",
    signal,
    log: ctx.log,
    async progress(percent, description) {
      if (!(percent >= 0 && percent <= 100)) throw new RangeError(`Progress is from 0 to 100, and ${percent} is not.`);
      const lastOperation = { progress: Math.floor(percent), description, lastUpdateTime: timestamp(ctx.now()) };
      // Only this controller writes these fields, so someone's edit of the Shoot is no reason to refuse them.
      const options = { subresource: "status", guard: false };
      await send(() => ctx.patch(shoot, { status: { lastOperation } }, options)).catch((error: unknown) =>
        ctx.log.warn(`Progress was not stored: ${messageOf(error)}`),
      );
    },
    applyConfigMap: (suffix, data) =>
      send(() =>
        ctx.apply(
          kinds.ConfigMap,
          { metadata: { name: nameOf(suffix), labels: MADE_BY_FLOW }, data },
          { owner: shoot },
        ),
      ),
    deleteConfigMap: (suffix) =>
      send(() => {
        const owned = ctx.list(kinds.ConfigMap, { owner: shoot });
        const configMap = owned.find(({ metadata }) => metadata.name === nameOf(suffix));
        if (configMap) ctx.delete(configMap, { guard: false });
      }),
  };
}

const messageOf = (error: unknown): string => (error instanceof Error ? error.message || error.name : String(error));

const errorDetails = z
  .object({ taskID: z.string().optional().catch(undefined), codes: z.array(z.string()).optional().catch(undefined) })
  .catch({});

function lastErrorsOf(error: unknown): LastError[] {
  if (error instanceof AggregateError && error.errors.length > 0) return error.errors.flatMap(lastErrorsOf);
  return [{ description: messageOf(error).slice(0, LONGEST_DESCRIPTION), ...errorDetails.parse(error) }];
}

/** Runs the user's flow as a recorded effect. */
export function runFlow(shoot: Shoot, type: OperationType, ctx: Context<Settings>): Promise<FlowEnding> {
  return ctx.effect("flow", async (signal): Promise<FlowEnding> => {
    let over = false;
    try {
      const flow = flowContext(shoot, ctx, signal, () => over);
      const why = (await ctx.settings.flow(shoot, type, flow))?.postponed;
      return typeof why === "string" ? { type: "postponed", why } : { type: "done" };
    } catch (error) {
      ctx.log.warn({ err: error }, `The flow failed: ${messageOf(error)}`);
      return { type: "failed", errors: lastErrorsOf(error) };
    } finally {
      over = true;
    }
  });
}
