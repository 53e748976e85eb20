// The merge patches of a Shoot's status around one operation.
import { timestamp } from "../../sdk/index.js";
import { isObserved } from "./decision.js";
import type { Settings } from "./settings.js";
import type { LastError, OperationType, Shoot, ShootCondition, ShootStatus } from "./shoot.js";

export type StatusPatch = { readonly [Field in keyof ShootStatus]?: ShootStatus[Field] | null };

const FINAL_CODES = new Set([
  "ERR_INFRA_UNAUTHENTICATED",
  "ERR_INFRA_UNAUTHORIZED",
  "ERR_INFRA_DEPENDENCIES",
  "ERR_INFRA_QUOTA_EXCEEDED",
  "ERR_INFRA_RATE_LIMITS_EXCEEDED",
  "ERR_CONFIGURATION_PROBLEM",
  "ERR_PROBLEMATIC_WEBHOOK",
]);
const RECHECKED_CONDITIONS = ["APIServerAvailable", "ControlPlaneHealthy", "EveryNodeReady", "SystemComponentsHealthy"];
const RECHECKED_CONSTRAINTS = ["HibernationPossible", "MaintenancePreconditionsSatisfied"];

// Every worker is the same controller, so its identity is the Seed's and not a process's.
function identity({ seedName, version }: Settings): ShootStatus["gardener"] {
  return { id: seedName, name: "shoot-schedule", version };
}

export function started(shoot: Shoot, type: OperationType, settings: Settings, now: Date): StatusPatch {
  const { metadata, spec, status } = shoot;
  const last = status?.lastOperation;
  const newRetryCycle =
    !status?.retryCycleStartTime ||
    !isObserved(shoot, settings) ||
    status.gardener?.version !== settings.version ||
    (type === "Delete" && last !== undefined && last.type !== "Delete");
  const project = metadata.namespace?.replace(/^garden-/, "");
  const description = `The ${type} operation has started.`;
  return {
    lastOperation: { type, state: "Processing", progress: 0, description, lastUpdateTime: timestamp(now) },
    observedGeneration: metadata.generation,
    gardener: identity(settings),
    ...(type !== "Migrate" && type !== "Delete" && { seedName: spec?.seedName }),
    ...(!status?.uid && { uid: metadata.uid }),
    ...(!status?.technicalID && { technicalID: `shoot--${project}--${metadata.name}` }),
    ...(newRetryCycle && { retryCycleStartTime: timestamp(now) }),
  };
}

/** The list with these types waiting for their next health check; `undefined` if it has none of them to turn. */
function progressing(
  list: readonly ShootCondition[] | undefined,
  types: readonly string[],
  now: Date,
): ShootCondition[] | undefined {
  const turns = ({ type, status }: ShootCondition): boolean => types.includes(type) && status !== "False";
  if (!list?.some(turns)) return undefined;
  return list.map((one) => (turns(one) ? { ...one, status: "Progressing", lastUpdateTime: timestamp(now) } : one));
}

/**
 * `worked` is the Shoot that the flow got. Its spec is what was achieved: taking the Seed from a spec that was edited
 * meanwhile would skip a migration.
 */
export function succeeded(current: Shoot, worked: Shoot, type: OperationType, now: Date): StatusPatch {
  const description = `The ${type} operation has succeeded.`;
  const ended: StatusPatch = {
    lastOperation: { type, state: "Succeeded", progress: 100, description, lastUpdateTime: timestamp(now) },
    retryCycleStartTime: null,
    lastErrors: null,
  };
  if (type === "Delete") return ended;
  if (type === "Migrate") return { ...ended, seedName: worked.spec?.seedName };
  return {
    ...ended,
    seedName: worked.spec?.seedName,
    hibernated: worked.spec?.hibernation?.enabled === true,
    conditions: progressing(current.status?.conditions, RECHECKED_CONDITIONS, now),
    constraints: progressing(current.status?.constraints, RECHECKED_CONSTRAINTS, now),
  };
}

export function describeErrors(errors: readonly LastError[]): string {
  return errors.map(({ description }) => description).join("; ");
}

export function failed(
  current: Shoot,
  type: OperationType,
  lastErrors: readonly LastError[],
  settings: Settings,
  now: Date,
): StatusPatch {
  const cycleStartMs = Date.parse(current.status?.retryCycleStartTime ?? "");
  const retries =
    now.getTime() - cycleStartMs < settings.retryDuration &&
    !lastErrors.some(({ codes }) => codes?.some((code) => FINAL_CODES.has(code)));
  const description = describeErrors(lastErrors);
  return {
    lastErrors,
    gardener: identity(settings),
    lastOperation: { type, state: retries ? "Error" : "Failed", description, lastUpdateTime: timestamp(now) },
    ...(!retries && { retryCycleStartTime: null }),
  };
}
