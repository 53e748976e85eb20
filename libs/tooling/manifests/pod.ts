import type { PodSettings } from "../../runtime/config/deploy-schema.js";
import type { Choices } from "./choices.js";
import { installationLabels } from "./labels.js";
import { metadataOf, type Manifest, type Site } from "./manifest.js";

export const RESTRICTED_CONTAINER = {
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ["ALL"] },
} as const;

export const selectorOf = ({ name }: Site, component: string): object => ({
  matchLabels: installationLabels(name, component),
});

/** The lists, joined. Nothing if they are all empty, so that no empty field is printed. */
export function joined<T>(...lists: (readonly T[] | undefined)[]): T[] | undefined {
  const all = lists.flatMap((list) => list ?? []);
  return all.length > 0 ? all : undefined;
}

export interface PodParts {
  readonly component: string;
  readonly settings: PodSettings;
  /** Whether it calls the API server of the cluster that it runs in. */
  readonly needsToken: boolean;
  readonly graceSeconds: number;
  readonly metricsPort?: number;
  readonly initContainers?: readonly object[];
  readonly containers: readonly object[];
  readonly volumes: readonly object[] | undefined;
}

/** Every Pod meets the restricted security level, and prefers other nodes and zones than its peers. */
export function podTemplate(site: Site, { userIds }: Choices, parts: PodParts): object {
  const { component, settings, metricsPort } = parts;
  const { name, labels } = metadataOf(site, component);
  const scraping = metricsPort && { "prometheus.io/scrape": "true", "prometheus.io/port": String(metricsPort) };
  return {
    metadata: {
      labels: { ...labels, ...settings.podLabels },
      annotations: scraping ? { ...scraping, ...settings.podAnnotations } : settings.podAnnotations,
    },
    spec: {
      serviceAccountName: name,
      automountServiceAccountToken: parts.needsToken,
      terminationGracePeriodSeconds: parts.graceSeconds,
      enableServiceLinks: false,
      securityContext: {
        runAsNonRoot: true,
        ...userIds,
        fsGroupChangePolicy: "OnRootMismatch",
        seccompProfile: { type: "RuntimeDefault" },
      },
      topologySpreadConstraints: ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map((topologyKey) => ({
        maxSkew: 1,
        topologyKey,
        whenUnsatisfiable: "ScheduleAnyway",
        labelSelector: selectorOf(site, component),
      })),
      imagePullSecrets: joined(settings.imagePullSecrets),
      nodeSelector: settings.nodeSelector,
      tolerations: joined(settings.tolerations),
      affinity: settings.affinity,
      priorityClassName: settings.priorityClassName,
      initContainers: parts.initContainers,
      containers: parts.containers,
      volumes: parts.volumes,
    },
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
