import { mergeCondition, type Condition, type StoredCondition } from "../../sdk/index.js";

const KEPT_TYPES = new Set([
  "InternetReachableFromMaster",
  "InternetReachableFromWorker",
  "MachineValid",
  "ServicePrincipalValid",
  "ManagedUpgradeOperatorStatus",
  "DefaultIngressCertificate",
  "DefaultClusterDNS",
  "GuardRailsStatus",
]);
const KEPT_ENDINGS = /Controller(Available|Progressing|Degraded)$/;

function verdict(problems: readonly string[]): Condition {
  const type = "MachineValid";
  return problems.length === 0
    ? { type, status: "True", reason: "CheckDone", message: "All machines valid" }
    : { type, status: "False", reason: "CheckFailed", message: problems.map((line) => `${line}\n`).join("") };
}

/** The Cluster's conditions with the verdict merged in, and without the stale ones. */
export function conditionsWithVerdict(
  conditions: readonly StoredCondition[] | undefined,
  problems: readonly string[],
  now: Date,
): StoredCondition[] {
  return mergeCondition(conditions, verdict(problems), now).filter(
    ({ type }) => KEPT_TYPES.has(type) || KEPT_ENDINGS.test(type),
  );
}
