import { timestamp, type Condition } from "../../sdk/index.js";
import type { Deployment } from "./deployment.js";
import type { Registry, RegistryStatus } from "./registry.js";

export interface Findings {
  readonly found: Deployment | undefined;
  readonly hasImage: boolean;
  /** This run creates or patches the Deployment. */
  readonly writes: boolean;
}

const ERROR_MESSAGE = "An error occurred in the operator or the application. Please check other conditions and logs.";

function conditionsOf({ spec, status }: Registry, { found, hasImage, writes }: Findings): Condition[] {
  const up = (found?.status?.readyReplicas ?? 0) >= 1;
  const started =
    up ||
    (status?.conditions ?? []).some(
      ({ type, reason }) =>
        type === "ApplicationNotHealthy" || (type === "Ready" && (reason === "Reconciling" || reason === "Reconciled")),
    );

  const errors: Condition[] = [];
  if (!hasImage) {
    const value = spec?.configuration?.persistence ?? "";
    const message = `Invalid persistence option ${value} . Supported: <none> (or mem), sql, kafkasql`;
    errors.push({ type: "ConfigurationError", status: "True", reason: "InvalidPersistenceOption", message });
  }
  if (started && !up) {
    const message = "Readiness probe is failing. Please check application logs.";
    errors.push({ type: "ApplicationNotHealthy", status: "True", reason: "ReadinessProbeFailed", message });
  }

  const notReady = (reason: string, message = ""): Condition => ({ type: "Ready", status: "False", reason, message });
  if (errors.length > 0) return [notReady("Error", ERROR_MESSAGE), ...errors];
  if (!started) return [notReady("Initializing")];
  return [writes ? notReady("Reconciling") : { type: "Ready", status: "True", reason: "Reconciled", message: "" }];
}

/** The registry's whole status after this run. */
export function statusOf(registry: Registry, findings: Findings, now: Date): RegistryStatus {
  const conditions = conditionsOf(registry, findings).map((condition) => {
    const stored = registry.status?.conditions?.find(({ type }) => type === condition.type);
    const unchanged =
      stored?.status === condition.status &&
      stored.reason === condition.reason &&
      (stored.message ?? "") === condition.message;
    return { ...condition, lastTransitionTime: (unchanged && stored.lastTransitionTime) || timestamp(now) };
  });
  const name = findings.found?.metadata.name;
  const managedResources = name ? [{ kind: "Deployment", name, namespace: registry.metadata.namespace }] : undefined;
  return { ...registry.status, conditions, managedResources };
}
