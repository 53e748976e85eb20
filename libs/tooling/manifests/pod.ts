import { installationLabels } from "./labels.js";
import { metadataOf, type Manifest, type Site } from "./manifest.js";

/** `node` in the Node images. A number lets the kubelet see that it is not root. */
const USER_ID = 1000;

export const RESTRICTED_CONTAINER = {
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ["ALL"] },
} as const;

export const selectorOf = ({ name }: Site, component: string): object => ({
  matchLabels: installationLabels(name, component),
});

/** What every Pod has: the restricted security level, and a preference for other nodes and zones than its peers. */
export function podDefaults(site: Site, component: string): object {
  return {
    enableServiceLinks: false,
    securityContext: {
      runAsNonRoot: true,
      runAsUser: USER_ID,
      runAsGroup: USER_ID,
      fsGroup: USER_ID,
      fsGroupChangePolicy: "OnRootMismatch",
      seccompProfile: { type: "RuntimeDefault" },
    },
    topologySpreadConstraints: ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map((topologyKey) => ({
      maxSkew: 1,
      topologyKey,
      whenUnsatisfiable: "ScheduleAnyway",
      labelSelector: selectorOf(site, component),
    })),
  };
}

export function probes(port: string, paths: { startup: string; live: string; ready: string }): object {
  const probe = (path: string, periodSeconds: number, failureThreshold: number): object => ({
    httpGet: { path, port },
    periodSeconds,
    timeoutSeconds: 5,
    failureThreshold,
  });
  return {
    startupProbe: probe(paths.startup, 2, 300),
    livenessProbe: probe(paths.live, 10, 6),
    readinessProbe: probe(paths.ready, 5, 3),
  };
}

export function disruptionBudget(site: Site, component: string): Manifest {
  return {
    apiVersion: "policy/v1",
    kind: "PodDisruptionBudget",
    metadata: metadataOf(site, component),
    spec: { maxUnavailable: 1, unhealthyPodEvictionPolicy: "AlwaysAllow", selector: selectorOf(site, component) },
  };
}

export function fromSecret(variable: string, name: string, key: string, optional?: true): object {
  return { name: variable, valueFrom: { secretKeyRef: { name, key, optional } } };
}
