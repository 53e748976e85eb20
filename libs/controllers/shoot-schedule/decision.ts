import { parseDuration } from "../../sdk/index.js";
import type { Settings } from "./settings.js";
import {
  hasEndedMigration,
  isChangingSeed,
  isDeleting,
  OPERATION,
  requestedRun,
  type OperationType,
  type Shoot,
} from "./shoot.js";
import { contains, effectiveWindow, nextWindowMs, restOfWindowMs, type Window } from "./window.js";

const TRUE_SPELLINGS = new Set<string | undefined>(["1", "t", "T", "true", "True", "TRUE"]);
/** The longest that a window may be, so a run this recent was in the running window and not in yesterday's. */
const SAME_WINDOW_MS = 6 * 3_600_000;

export interface Decision {
  readonly operationType: OperationType;
  readonly shouldReconcileNow: boolean;
  readonly shouldOnlySyncClusterResource: boolean;
  readonly enqueueAfterMs: number;
  readonly requeueAfterMs?: number;
}

function operationTypeOf(shoot: Shoot): OperationType {
  const [last, asked] = [shoot.status?.lastOperation, shoot.metadata.annotations?.[OPERATION]];
  if (isChangingSeed(shoot)) return "Migrate";
  if (hasEndedMigration(shoot)) return "Restore";
  if (asked === "migrate") return "Migrate";
  if (isDeleting(shoot)) return "Delete";
  if (asked === "restore") return "Restore";
  if (!last) return "Create";
  const resumes = last.type === "Create" || last.type === "Migrate" || last.type === "Restore";
  return resumes && last.state !== "Succeeded" ? last.type : "Reconcile";
}

export function isObserved(shoot: Shoot, { servedAsCrd }: Settings): boolean {
  if (servedAsCrd && requestedRun(shoot)) return false;
  return (shoot.metadata.generation ?? 0) === (shoot.status?.observedGeneration ?? 0);
}

function isDue(shoot: Shoot, window: Window, nowMs: number): boolean {
  const lastMs = Date.parse(shoot.status?.lastOperation?.lastUpdateTime ?? "");
  return contains(window, nowMs) && !(contains(window, lastMs) && nowMs - lastMs <= SAME_WINDOW_MS);
}

/** Whether to work on the Shoot now, and when to look at it next. */
export function decide(shoot: Shoot, settings: Settings, now: Date, random: () => number): Decision {
  const { metadata, spec, status } = shoot;
  const operationType = operationTypeOf(shoot);
  const overridable = settings.respectSyncPeriodOverwrite || metadata.namespace === "garden";
  const overrides = overridable ? metadata.annotations : undefined;
  const observedState = isObserved(shoot, settings) ? status?.lastOperation?.state : undefined;
  const atOnce = { operationType, shouldReconcileNow: true, shouldOnlySyncClusterResource: false, enqueueAfterMs: 0 };

  const ignored = TRUE_SPELLINGS.has(overrides?.["shoot.gardener.cloud/ignore"]);
  const failed = observedState === "Failed" && status?.gardener?.version === settings.version;
  if (ignored || failed) return { ...atOnce, shouldReconcileNow: false, shouldOnlySyncClusterResource: true };

  const confined = settings.reconcileInMaintenanceOnly || spec?.maintenance?.confineSpecUpdateRollout === true;
  if (!confined) {
    const ownPeriodMs = parseDuration(overrides?.["shoot.gardener.cloud/sync-period"] ?? "") ?? 0;
    return { ...atOnce, requeueAfterMs: Math.max(settings.syncPeriod, ownPeriodMs) };
  }

  const [window, nowMs] = [effectiveWindow(spec?.maintenance?.timeWindow), now.getTime()];
  const requeueAfterMs = nextWindowMs(window, nowMs, random);
  if (operationType !== "Reconcile" || observedState !== "Succeeded") return { ...atOnce, requeueAfterMs };
  if (isDue(shoot, window, nowMs)) {
    return { ...atOnce, enqueueAfterMs: restOfWindowMs(window, nowMs, random), requeueAfterMs };
  }
  return { ...atOnce, shouldReconcileNow: false, enqueueAfterMs: requeueAfterMs, requeueAfterMs };
}
