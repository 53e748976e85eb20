import { requeueAfter, timestamp, type Context, type Outcome } from "../../sdk/index.js";
import { decide, type Decision } from "./decision.js";
import { runFlow } from "./flow.js";
import { persist } from "./persist.js";
import type { Settings } from "./settings.js";
import {
  isChangingSeed,
  isDeleting,
  OPERATION,
  requestedRun,
  responsibleSeed,
  Shoot,
  type OperationType,
} from "./shoot.js";
import { describeErrors, failed, started, succeeded, type StatusPatch } from "./status.js";

type Ctx = Context<Settings>;

const FINALIZER = "gardener";
const POSTPONEMENT = "15s";

const RECONCILING = { start: "Reconciling", success: "Reconciled", error: "ReconcileError" };
const EVENT_REASONS: Readonly<Record<OperationType, typeof RECONCILING>> = {
  Create: RECONCILING,
  Reconcile: RECONCILING,
  Restore: RECONCILING,
  Delete: { start: "Deleting", success: "Deleted", error: "DeleteError" },
  Migrate: { start: "PrepareMigration", success: "MigrationPrepared", error: "MigrationPreparationFailed" },
};

const decideNow = (shoot: Shoot, ctx: Ctx): Decision => decide(shoot, ctx.settings, ctx.now(), () => ctx.random());

const requeueBy = ({ requeueAfterMs }: Decision): Outcome =>
  requeueAfterMs === undefined ? undefined : requeueAfter(requeueAfterMs);

/** The same Shoot with every edit since, unless it is gone. */
function latest({ metadata }: Shoot, ctx: Ctx): Shoot | undefined {
  const current = ctx.get(Shoot, metadata.name, metadata.namespace);
  return current?.metadata.uid === metadata.uid ? current : undefined;
}

function writeStatus(shoot: Shoot, ctx: Ctx, patchOf: (current: Shoot) => StatusPatch): Promise<void> {
  return persist(ctx, () => {
    const current = latest(shoot, ctx);
    if (!current) return;
    const status = patchOf(current);
    // Of these fields, only the two lists are shared with other writers.
    const guard = Boolean(status.conditions ?? status.constraints);
    ctx.patch(current, { status }, { subresource: "status", guard });
  });
}

async function finish(shoot: Shoot, type: OperationType, ctx: Ctx): Promise<Outcome> {
  await writeStatus(shoot, ctx, (current) => succeeded(current, shoot, type, ctx.now()));
  const updated = latest(shoot, ctx);
  if (!updated || type === "Migrate") return;
  if (type !== "Delete") return requeueBy(decideNow(updated, ctx));
  // A conflict here is cheap: the next run finds the deletion succeeded, and skips the flow.
  ctx.patch(updated, { metadata: { finalizers: updated.metadata.finalizers?.filter((name) => name !== FINALIZER) } });
}

async function operate(shoot: Shoot, type: OperationType, ctx: Ctx): Promise<Outcome> {
  const reasons = EVENT_REASONS[type];
  ctx.event(shoot, { type: "Normal", reason: reasons.start, message: `The ${type} operation has started` });
  const worked = ((await ctx.flush()).at(-1) as Shoot | undefined) ?? shoot;

  const ending = await runFlow(worked, type, ctx);
  switch (ending.type) {
    case "postponed":
      await writeStatus(worked, ctx, () => ({
        lastOperation: { description: ending.why, lastUpdateTime: timestamp(ctx.now()) },
      }));
      return requeueAfter(POSTPONEMENT);
    case "done":
      ctx.event(worked, { type: "Normal", reason: reasons.success, message: `The ${type} operation has succeeded` });
      return finish(worked, type, ctx);
    case "failed": {
      const message = describeErrors(ending.errors);
      ctx.event(worked, { type: "Warning", reason: reasons.error, message });
      await writeStatus(worked, ctx, (current) => failed(current, type, ending.errors, ctx.settings, ctx.now()));
      throw new Error(message);
    }
  }
}

export function reconcile(shoot: Shoot, ctx: Ctx): Outcome | Promise<Outcome> {
  const { settings } = ctx;
  if (responsibleSeed(shoot) !== settings.seedName) return;

  const { finalizers = [] } = shoot.metadata;
  if (isDeleting(shoot)) {
    if (!finalizers.includes(FINALIZER)) return;
    const last = shoot.status?.lastOperation;
    const nothingToTearDown = !shoot.status?.uid || (last?.type === "Delete" && last.state === "Succeeded");
    if (nothingToTearDown) return finish(shoot, "Delete", ctx);
  } else if (!finalizers.includes(FINALIZER) && !isChangingSeed(shoot)) {
    ctx.patch(shoot, { metadata: { finalizers: [...finalizers, FINALIZER] } });
  }

  const decision = decideNow(shoot, ctx);
  const { operationType, shouldReconcileNow } = decision;
  if (shouldReconcileNow) {
    ctx.patch(shoot, { status: started(shoot, operationType, settings, ctx.now()) }, { subresource: "status" });
  }
  // Only after the start is stored, so that a failure between the two writes does not lose the request.
  if (settings.servedAsCrd && requestedRun(shoot))
    ctx.patch(shoot, { metadata: { annotations: { [OPERATION]: null } } });
  return shouldReconcileNow ? operate(shoot, operationType, ctx) : requeueBy(decision);
}
