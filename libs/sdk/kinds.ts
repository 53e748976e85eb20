import type * as k8s from "@kubernetes/client-node";
import { defineKind, type Kind, type ObjectOf } from "./kind.js";
import type { KubeObject } from "./object.js";

/** The client's models rename `from`, `default` and a few more with a leading underscore; JSON has the real names. */
type Wire<T> = T extends Date
  ? string
  : T extends readonly (infer Item)[]
    ? readonly Wire<Item>[]
    : T extends object
      ? { readonly [Field in keyof T as Field extends `_${infer Name}` ? Name : Field]: Wire<T[Field]> }
      : T;

type BuiltIn<Model> = KubeObject & Wire<Omit<Model, keyof KubeObject>>;

function builtIn<Model>(
  apiVersion: string,
  kind: string,
  plural: string,
  ...traits: ("namespaced" | "status")[]
): Kind<BuiltIn<Model>> {
  const [namespaced, statusSubresource] = [traits.includes("namespaced"), traits.includes("status")];
  return defineKind<BuiltIn<Model>>({ apiVersion, kind, plural, namespaced, statusSubresource, external: true });
}

const BUILT_INS = {
  ConfigMap: builtIn<k8s.V1ConfigMap>("v1", "ConfigMap", "configmaps", "namespaced"),
  Endpoints: builtIn<k8s.V1Endpoints>("v1", "Endpoints", "endpoints", "namespaced"),
  Event: builtIn<k8s.CoreV1Event>("v1", "Event", "events", "namespaced"),
  LimitRange: builtIn<k8s.V1LimitRange>("v1", "LimitRange", "limitranges", "namespaced"),
  Namespace: builtIn<k8s.V1Namespace>("v1", "Namespace", "namespaces", "status"),
  Node: builtIn<k8s.V1Node>("v1", "Node", "nodes", "status"),
  PersistentVolume: builtIn<k8s.V1PersistentVolume>("v1", "PersistentVolume", "persistentvolumes", "status"),
  PersistentVolumeClaim: builtIn<k8s.V1PersistentVolumeClaim>(
    "v1",
    "PersistentVolumeClaim",
    "persistentvolumeclaims",
    "namespaced",
    "status",
  ),
  Pod: builtIn<k8s.V1Pod>("v1", "Pod", "pods", "namespaced", "status"),
  ResourceQuota: builtIn<k8s.V1ResourceQuota>("v1", "ResourceQuota", "resourcequotas", "namespaced", "status"),
  Secret: builtIn<k8s.V1Secret>("v1", "Secret", "secrets", "namespaced"),
  Service: builtIn<k8s.V1Service>("v1", "Service", "services", "namespaced", "status"),
  ServiceAccount: builtIn<k8s.V1ServiceAccount>("v1", "ServiceAccount", "serviceaccounts", "namespaced"),
  DaemonSet: builtIn<k8s.V1DaemonSet>("apps/v1", "DaemonSet", "daemonsets", "namespaced", "status"),
  Deployment: builtIn<k8s.V1Deployment>("apps/v1", "Deployment", "deployments", "namespaced", "status"),
  ReplicaSet: builtIn<k8s.V1ReplicaSet>("apps/v1", "ReplicaSet", "replicasets", "namespaced", "status"),
  StatefulSet: builtIn<k8s.V1StatefulSet>("apps/v1", "StatefulSet", "statefulsets", "namespaced", "status"),
  HorizontalPodAutoscaler: builtIn<k8s.V2HorizontalPodAutoscaler>(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    "horizontalpodautoscalers",
    "namespaced",
    "status",
  ),
  CronJob: builtIn<k8s.V1CronJob>("batch/v1", "CronJob", "cronjobs", "namespaced", "status"),
  Job: builtIn<k8s.V1Job>("batch/v1", "Job", "jobs", "namespaced", "status"),
  Lease: builtIn<k8s.V1Lease>("coordination.k8s.io/v1", "Lease", "leases", "namespaced"),
  EndpointSlice: builtIn<k8s.V1EndpointSlice>("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", "namespaced"),
  Ingress: builtIn<k8s.V1Ingress>("networking.k8s.io/v1", "Ingress", "ingresses", "namespaced", "status"),
  NetworkPolicy: builtIn<k8s.V1NetworkPolicy>("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", "namespaced"),
  PodDisruptionBudget: builtIn<k8s.V1PodDisruptionBudget>(
    "policy/v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    "namespaced",
    "status",
  ),
  ClusterRole: builtIn<k8s.V1ClusterRole>("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"),
  ClusterRoleBinding: builtIn<k8s.V1ClusterRoleBinding>(
    "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding",
    "clusterrolebindings",
  ),
  Role: builtIn<k8s.V1Role>("rbac.authorization.k8s.io/v1", "Role", "roles", "namespaced"),
  RoleBinding: builtIn<k8s.V1RoleBinding>("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", "namespaced"),
  PriorityClass: builtIn<k8s.V1PriorityClass>("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
  CSIDriver: builtIn<k8s.V1CSIDriver>("storage.k8s.io/v1", "CSIDriver", "csidrivers"),
  CSINode: builtIn<k8s.V1CSINode>("storage.k8s.io/v1", "CSINode", "csinodes"),
  StorageClass: builtIn<k8s.V1StorageClass>("storage.k8s.io/v1", "StorageClass", "storageclasses"),
  CustomResourceDefinition: builtIn<k8s.V1CustomResourceDefinition>(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    "status",
  ),
};

/** Each is listed under its own name. */
type BuiltIns = { readonly [Name in keyof typeof BUILT_INS]: Kind<ObjectOf<(typeof BUILT_INS)[Name]>, Name> };

/** The common built-in kinds. Describe any other with `defineKind`. */
export const kinds: BuiltIns = Object.freeze(BUILT_INS);
