// What a real API server does to a built-in object besides storing it, as far as a field's name tells.
import { isBuiltIn, isFreeMap, omitsEmpty } from "../../core/writes/built-in-fields.js";
import { isEmpty } from "../../core/writes/patches.js";
import type { Kind } from "../../sdk/kind.js";
import { fieldOf, isJsonObject, jsonEqual } from "../../sdk/merge-patch.js";
import type { KubeObject } from "../../sdk/object.js";
import { quantitiesEqual } from "../../sdk/quantity.js";

type Type = Pick<Kind, "apiVersion" | "kind">;

/** The values that the server gives a field of this name where it is left out. */
const DEFAULTS = new Map<string, readonly unknown[]>(
  Object.entries({
    apiVersion: ["v1"],
    backoffLimit: [6],
    completionMode: ["NonIndexed"],
    completions: [1],
    concurrencyPolicy: ["Allow"],
    defaultMode: [420],
    dnsPolicy: ["ClusterFirst"],
    failedJobsHistoryLimit: [1],
    failureThreshold: [3],
    imagePullPolicy: ["IfNotPresent", "Always"],
    internalTrafficPolicy: ["Cluster"],
    maxSurge: ["25%", 0],
    maxUnavailable: ["25%", 1],
    parallelism: [1],
    path: ["/"],
    periodSeconds: [10],
    podManagementPolicy: ["OrderedReady"],
    progressDeadlineSeconds: [600],
    protocol: ["TCP"],
    replicas: [1],
    restartPolicy: ["Always"],
    revisionHistoryLimit: [10],
    schedulerName: ["default-scheduler"],
    scheme: ["HTTP"],
    sessionAffinity: ["None"],
    successfulJobsHistoryLimit: [3],
    successThreshold: [1],
    suspend: [false],
    terminationGracePeriodSeconds: [30],
    terminationMessagePath: ["/dev/termination-log"],
    terminationMessagePolicy: ["File"],
    timeoutSeconds: [1],
    type: ["RollingUpdate", "ClusterIP", "Opaque"],
    volumeMode: ["Filesystem"],
  }),
);
/** Maps that the server makes where they are left out, with nothing but defaults in them. */
const MADE = new Set(["resources", "rollingUpdate", "strategy", "updateStrategy"]);
/** Their zero value is not stored. */
const OMITTED = new Set(
  "hostIPC hostNetwork hostPID initialDelaySeconds minReadySeconds paused readOnly stdin stdinOnce tty".split(" "),
);
const QUANTITIES = new Set(["allocatable", "capacity", "hard", "limits", "overhead", "requests"]);

const WORKLOADS = ["Deployment", "DaemonSet", "ReplicaSet"];
const IMMUTABLE = new Map<string, readonly string[]>([
  ...WORKLOADS.map((kind): [string, string[]] => [kind, ["spec.selector"]]),
  ["StatefulSet", ["spec.selector", "spec.serviceName", "spec.podManagementPolicy"]],
  ["Job", ["spec.selector", "spec.template.spec.containers"]],
  ["Secret", ["type"]],
  ["RoleBinding", ["roleRef"]],
  ["ClusterRoleBinding", ["roleRef"]],
]);

export function isServerDefault(type: Type, name: string, value: unknown): boolean {
  if (!isBuiltIn(type)) return false;
  if (!isJsonObject(value)) return DEFAULTS.get(name)?.includes(value) ?? false;
  return MADE.has(name) && Object.entries(value).every(([inner, one]) => isServerDefault(type, inner, one));
}

function corrected(type: Type, after: unknown, before: unknown, path: readonly string[]): unknown {
  if (jsonEqual(after, before)) return before;
  if (Array.isArray(after) && Array.isArray(before)) {
    const earlier = (item: unknown, index: number): unknown =>
      fieldOf(item, "name") === undefined
        ? before[index]
        : before.find((one) => fieldOf(one, "name") === fieldOf(item, "name"));
    return after.map((item, index) => corrected(type, item, earlier(item, index), path));
  }
  const parent = path.at(-2) ?? "";
  if (!isJsonObject(after)) return QUANTITIES.has(parent) && quantitiesEqual(after, before) ? before : after;
  const hasFreeKeys = isFreeMap(type, path.at(-1) ?? "");
  const kept = Object.entries(after).flatMap(([name, value]) => {
    const [at, old] = [[...path, name], fieldOf(before, name)];
    const isZero = value === null || (!hasFreeKeys && (value === "" || (!value && OMITTED.has(name))));
    const omitted = isZero || (isEmpty(value) && omitsEmpty(type, at, value));
    return omitted && !jsonEqual(old, value) ? [] : [[name, corrected(type, value, old, at)]];
  });
  // A `rollingUpdate` goes with the strategy that it belongs to.
  const restored = Object.entries(isJsonObject(before) && !hasFreeKeys ? before : {}).filter(
    ([name, value]) =>
      !(name in after) &&
      isServerDefault(type, name, value) &&
      (name !== "rollingUpdate" || (after.type ?? "RollingUpdate") === "RollingUpdate"),
  );
  const isServicePort = type.kind === "Service" && path.join(".") === "spec.ports";
  const target = isServicePort && fieldOf(before, "targetPort") !== undefined ? [["targetPort", after.port]] : [];
  return Object.fromEntries([...target, ...kept, ...restored]);
}

/**
 * A built-in object after a write, without the differences that the server would undo: a default that the write left
 * out, an empty value, a quantity in another spelling. It adds no default that the object did not have.
 */
export function asStored(after: KubeObject, before: KubeObject | undefined): KubeObject {
  return isBuiltIn(after) ? (corrected(after, after, before, []) as KubeObject) : after;
}

/** A field that the write changes and the server does not let change, if one is known. */
export function immutableChanged(before: KubeObject, after: KubeObject): string | undefined {
  if (!isBuiltIn(after)) return undefined;
  const sealed = fieldOf(before, "immutable") === true ? ["data", "binaryData"] : [];
  const at = (object: unknown, field: string): unknown => field.split(".").reduce(fieldOf, object);
  return [...(IMMUTABLE.get(after.kind) ?? []), ...sealed].find(
    (field) => !jsonEqual(at(before, field), at(after, field)),
  );
}
